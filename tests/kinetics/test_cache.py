import math

import numpy as np
import pytest
from petab_files import write_problem

import posterity as po
from posterity.archive import cache

ARRAYS = {"tape": np.arange(12, dtype=np.int32).reshape(4, 3), "names": np.array(["k"])}


@pytest.fixture
def entry(monkeypatch, tmp_path):
    monkeypatch.setenv("POSTERITY_CACHE", str(tmp_path))
    cache.store(cache.key("a model"), ARRAYS)
    (path,) = tmp_path.iterdir()
    np.testing.assert_equal(cache.load(path.stem), ARRAYS)
    return path


def test_damage_in_any_byte_is_noticed(entry):
    whole = entry.read_bytes()
    for place in range(len(whole)):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << place % 8
        entry.write_bytes(damaged)
        assert cache.load(entry.stem) is None


def test_any_other_length_is_noticed(entry):
    whole = entry.read_bytes()
    for damaged in [*(whole[:length] for length in range(len(whole))), whole + b"\0", whole * 2]:
        entry.write_bytes(damaged)
        assert cache.load(entry.stem) is None


def test_a_sound_entry_under_another_name_is_not_used(entry):
    other = entry.rename(entry.with_stem(cache.key("another model")))
    assert cache.load(other.stem) is None


def test_a_problem_is_rebuilt_over_arrays_whose_headers_lie(monkeypatch, tmp_path):
    monkeypatch.setenv("POSTERITY_CACHE", str(tmp_path / "cache"))
    path = write_problem(tmp_path)
    po.load(path).predict([[0.5]])
    entries = {file: file.read_bytes() for file in (tmp_path / "cache").iterdir()}
    for file, whole in entries.items():
        file.write_bytes(whole.replace(b"'<i4'", b"'<i2'").replace(b"'|u1'", b"'|b1'"))
        assert file.read_bytes() != whole
    np.testing.assert_allclose(po.load(path).predict([[0.5]]), [[math.exp(-0.5), 1 / math.e]], 1e-6)
    (program,) = (file for file, whole in entries.items() if b"Schedule" in whole)
    assert cache.load(program.stem) is not None
