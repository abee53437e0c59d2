"""A saved file is believed for neither its sizes nor its types."""

import io
import json
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
from numpy.lib import format as npy

import posterity as po
from posterity import archive
from posterity.results import Pool

ARRAY = {"array": "0.npy", "jax": False}


def write(path, value, array=None, kind="posterior", packing=zipfile.ZIP_DEFLATED):
    text = value if isinstance(value, str) else json.dumps(value)
    with zipfile.ZipFile(path, "w", packing) as file:
        file.writestr(archive.HEADER, f'{{"format": 1, "kind": "{kind}", "value": {text}}}')
        if array is not None:
            file.writestr("0.npy", array)


def npy_bytes(shape, held, descr="<f8"):
    content = io.BytesIO()
    npy.write_array_header_1_0(content, {"descr": descr, "fortran_order": False, "shape": shape})
    return content.getvalue() + bytes(held)


def understated(path):
    """Both of the zip's records say that the long header is short."""
    write(path, " " * 2**26 + "1")
    content = bytearray(path.read_bytes())
    for offset in (22, content.rindex(b"PK\x01\x02") + 24):
        struct.pack_into("<I", content, offset, 100)
    path.write_bytes(content)


OVERSIZED = {
    "one array many times": lambda path: write(path, [ARRAY] * 300, npy_bytes((2**17,), 2**20)),
    "a shape without bytes": lambda path: write(path, ARRAY, npy_bytes((10**6, 10**6), 64)),
    "empty rows without end": lambda path: write(path, ARRAY, npy_bytes((10**14, 0), 0)),
    "empty texts without end": lambda path: write(path, ARRAY, npy_bytes((10**14,), 0, "|S0")),
    "packed zeros": lambda path: write(path, ARRAY, npy_bytes((2**23,), 2**26)),
    "a packed header": lambda path: write(path, "[" + "[]," * 2**23 + "[]]"),
    "an understated header": understated,
    "another packing": lambda path: write(path, None, packing=zipfile.ZIP_BZIP2),
    "deep lists": lambda path: write(path, "[" * 10**5 + "]" * 10**5),
    "deep tuples": lambda path: write(path, '{"tuple": [' * 400 + "]}" * 400),
}


@pytest.mark.parametrize("case", OVERSIZED)
def test_a_small_file_cannot_ask_for_much_memory(case, tmp_path):
    OVERSIZED[case](tmp_path / "small")
    tracemalloc.start()
    try:
        with pytest.raises(po.InputError, match="small: damaged"):
            archive.load(tmp_path / "small", "posterior")
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


def test_whatever_is_saved_opens_however_well_it_would_pack(tmp_path):
    archive.save(tmp_path / "plain", "thing", ["a" * 2**23, np.zeros(2**20), np.zeros((50, 0))])
    text, zeros, empty = archive.load(tmp_path / "plain", "thing")
    assert (len(text), zeros.shape, empty.shape) == (2**23, (2**20,), (50, 0))


@pytest.mark.parametrize(
    "value", [7, None, [], {"part": "estimator.fitted"}, {"part": "score.log", "fields": {}}]
)
@pytest.mark.parametrize("load", [po.load_posterior, po.load_estimator])
def test_a_file_must_hold_what_it_says(load, value, tmp_path):
    write(tmp_path / "odd", value, kind=load.__name__.removeprefix("load_"))
    with pytest.raises(po.InputError, match=r"odd: damaged, or not a saved \w+ \(it holds a"):
        load(tmp_path / "odd")


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("distribution", 7),
        ("names", "mu"),
        ("names", (1,)),
        ("prior", po.priors.Normal(0, 1)),
        ("verdict", "passed"),
        ("log_evidence", "high"),
        ("run", []),
    ],
)
def test_a_field_must_hold_what_it_declares(field, value, tmp_path):
    posterior = po.Posterior(Pool(np.ones((3, 1))), ("mu",))
    object.__setattr__(posterior, field, value)
    posterior.save(tmp_path / "odd")
    with pytest.raises(po.InputError, match=f"odd: damaged.*Posterior.{field} is a"):
        po.load_posterior(tmp_path / "odd")


def test_a_list_serves_for_a_tuple_and_an_array_for_a_number(tmp_path):
    po.Posterior(Pool(np.ones((3, 1))), ["mu"], log_evidence=np.array(2.0)).save(tmp_path / "fine")
    assert po.load_posterior(tmp_path / "fine").log_evidence == 2


@pytest.mark.parametrize(
    ("library", "name"),
    [("jax.nn", "__builtins__"), ("jax.nn", "initializers"), ("equinox.nn", "__loader__")],
)
def test_a_library_gives_only_its_listed_layers_and_activations(library, name, tmp_path):
    write(tmp_path / "odd", {"library": library, "name": name})
    with pytest.raises(po.InputError, match=f"odd: .*{name}"):
        archive.load(tmp_path / "odd", "posterior")
