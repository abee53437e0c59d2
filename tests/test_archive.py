import json
import zipfile
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from posterity import InputError, archive, priors

plain = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
trees = st.recursive(
    plain,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@dataclass
class Mine:
    values: np.ndarray


@given(trees)
def test_plain_values_come_back(tmp_path_factory, tree):
    path = tmp_path_factory.getbasetemp() / "tree.zip"
    archive.save(path, "tree", tree)
    assert archive.load(path, "tree") == tree


def test_a_users_class_is_built_only_when_passed(tmp_path):
    archive.save(tmp_path / "mine", "thing", Mine(np.arange(3)))
    with pytest.raises(InputError, match="your own Mine"):
        archive.load(tmp_path / "mine", "thing")
    assert archive.load(tmp_path / "mine", "thing", [Mine]).values.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"format": archive.FORMAT + 1}, "upgrade Posterity"),
        ({"kind": "posterior"}, "holds a saved posterior"),
        ({"value": {"library": "os", "name": "getcwd"}}, "damaged"),
        ({"value": {"part": "prior.normal", "fields": {}}}, "damaged.*Normal.bounds"),
        ({"value": {"array": "0.npy", "jax": False}}, "damaged"),
    ],
)
def test_odd_files_are_refused(header, message, tmp_path):
    with zipfile.ZipFile(tmp_path / "odd", "w") as file:
        sound = {"format": archive.FORMAT, "kind": "thing", "value": None}
        file.writestr(archive.HEADER, json.dumps(sound | header))
    with pytest.raises(InputError, match=f"odd: .*{message}"):
        archive.load(tmp_path / "odd", "thing")


def test_a_cut_or_missing_file_is_named(tmp_path):
    archive.save(tmp_path / "cut", "thing", [priors.Normal(0, 1), np.arange(100)])
    (tmp_path / "cut").write_bytes((tmp_path / "cut").read_bytes()[:-40])
    with pytest.raises(InputError, match="cut: damaged"):
        archive.load(tmp_path / "cut", "thing")
    with pytest.raises(InputError, match="gone: No such file"):
        archive.load(tmp_path / "gone", "thing")


def test_a_failed_save_leaves_the_old_file(tmp_path):
    archive.save(tmp_path / "kept", "thing", 1)
    with pytest.raises(ValueError, match="allow_pickle"):
        archive.save(tmp_path / "kept", "thing", np.array([object()]))
    assert archive.load(tmp_path / "kept", "thing") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["kept"]
