import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from posterity.errors import InputError
from posterity.petab import tables
from posterity.petab.tables import Columns, read_petab_table, write_petab_table
from posterity.text import cell

COLUMNS = Columns(("id", "value"), ("noteText",), ("oldColumn",))
CLEAN = "id\tvalue\tnoteText\na\t1.5\tcafé\nb\t-2\t\n"
CELLS = [{"id": "a", "value": "1.5", "noteText": "café"}, {"id": "b", "value": "-2"}]


def read(folder, content):
    path = Path(folder) / "table.tsv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_petab_table([path], COLUMNS)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        CLEAN.rstrip(),
        "\n\t\t\n" + CLEAN.replace("\nb", "\n\t\t\n  \nb") + "\t\n\n",
        CLEAN.replace("\t", " \t ").replace("\n", "\xa0\n"),
        CLEAN.replace("\n", "\t\t\n"),
        '"id"\t"value"\t"noteText"\n"a"\t "1.5" \t"café"\n"b"\t"-2"\t""\n',
        CLEAN.replace("noteText", "Note text").replace("id", "ID"),
        "\tid\tvalue\tnoteText\n0\ta\t1.5\tcafé\n\tb\t-2\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, content):
    assert [row.cells for row in read(tmp_path, content).rows] == CELLS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("\t", ","), "line 1: the columns are separated by commas"),
        (CLEAN.replace("\t", ";"), "separated by semicolons"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.encode("cp1252"), "line 2: not UTF-8"),
        ("", "the file is empty"),
        ("My data\n" + CLEAN, "first line must be the header"),
        (CLEAN.replace("noteText", "value"), "two columns 'value'"),
        (CLEAN.replace("a\t1.5", "a\t\t1.5"), "line 2: a cell has no column name"),
        (CLEAN.replace("café", '"5 inch'), "line 2: a quotation mark is not closed"),
        (CLEAN.replace("noteText", "oldColumn"), "line 2, column oldColumn: .*another version"),
        (CLEAN.replace("café", "x" * 200_000), "line 2: field larger than field limit"),
        ("id\tvalue" + "\t" * 10_000, "more columns than the limit"),
    ],
    ids=range(12),
)
def test_faults_name_the_file_and_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=f"table.tsv.*{message}"):
        read(tmp_path, content)


def test_limits_on_size(tmp_path):
    with (tmp_path / "huge.tsv").open("wb") as file:
        file.truncate(tables.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="larger than the limit of 64 MiB"):
        read_petab_table([tmp_path / "huge.tsv"], COLUMNS)
    with pytest.raises(InputError, match="more rows than the limit"):
        read(tmp_path, CLEAN + "a\t1\n" * tables.MAX_ROWS)
    with pytest.raises(InputError, match="more cells than the limit"):
        read(tmp_path, CLEAN + "\t" * tables.MAX_CELLS)


@pytest.mark.parametrize("text", ["-0.001", "-1E-03", "-.001", "−1e-3", "-1.e-003"])
def test_spellings_of_a_number(tmp_path, text):
    assert read(tmp_path, f"id\tvalue\na\t{text}").rows[0].number("value") == -0.001


@pytest.mark.parametrize("text", ["1,5", "1,000", "1 000", "5%", "<0.1", "nan", "NA"])
def test_an_ambiguous_number_is_not_guessed(tmp_path, text):
    with pytest.raises(InputError, match=r"line 3, column value: .* is not a number"):
        read(tmp_path, f"id\tvalue\n\na\t{text}").rows[0].number("value")


def test_spellings_of_truth(tmp_path):
    rows = read(tmp_path, "id\tvalue\n" + "".join(f"a\t{t}\n" for t in ("TRUE", "1.0", "False", 0)))
    assert [row.truth("value") for row in rows.rows] == [True, True, False, False]


def test_na_is_empty_unless_something_has_that_name(tmp_path):
    (row,) = read(tmp_path, "id\tvalue\nNA\t1").rows
    assert (row.optional("id"), row.optional("id", {"NA"})) == ("", "NA")


texts = st.text(st.characters(codec="utf-8"), min_size=1)


@given(st.lists(st.tuples(texts.filter(lambda t: t == t.strip()), st.floats(allow_nan=False))))
def test_what_is_written_is_read_back(pairs):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.tsv"
        write_petab_table(path, ["id", "value"], [{"id": text, "value": x} for text, x in pairs])
        rows = read_petab_table([path], COLUMNS).rows
    for row, (text, x) in zip(rows, pairs, strict=True):
        assert row.number("value") == x
        assert row.text("id") in (cell(text), " ".join(text.split()))


@given(st.lists(st.sampled_from([*'\t\t\n\r"a1 ,;\0', "\ufeff"]), max_size=30))
def test_any_content_is_read_or_refused_by_name(pieces):
    with tempfile.TemporaryDirectory() as folder:
        try:
            rows = read(folder, "id\tvalue\n" + "".join(pieces)).rows
        except InputError as error:
            assert "table.tsv, line" in str(error)
        else:
            assert all(row.cells and set(row.cells) <= {"id", "value"} for row in rows)
