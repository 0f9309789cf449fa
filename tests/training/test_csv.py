import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from backcheck.impl import InputError
from backcheck.impl.data import image_csv, read_csv

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
CLEAN = "7,0,128,255\n3,9,8,0\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("csv") / "sample.csv"

    def read(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        images, labels = read_csv(path)
        assert (images.dtype, labels.dtype) == (np.uint8, np.int64)
        return np.c_[labels, images].tolist()

    return read


@seeded
@given(
    table=arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, min_side=2)),
    start=st.sampled_from(["", "\ufeff", "\n", "My digits\n\n"]),
    header=st.booleans(),
    delimiter=st.sampled_from([",", ";", "\t", ", "]),
    cell=st.sampled_from(["{}", '"{}"', "{:.1f}", "{:.18e}"]),
    end=st.sampled_from(["\n", "\r\n", "\r", "\n\n", " \n"]),
)
def test_round_trip(read, table, start, header, delimiter, cell, end):
    rows = [[cell.format(value) for value in row] for row in table.tolist()]
    if header:
        rows.insert(0, ["Label", *(f"pixel{i}" for i in range(table.shape[1] - 1))])
    assert read(start + end.join(map(delimiter.join, rows))) == table.tolist()


@seeded
@given(st.integers(0, len(CLEAN)), st.integers(0, 3), st.text(',;"\n\0 .-e9x', max_size=4))
def test_damage_gives_a_table_or_a_message(read, at, removed, inserted):
    try:
        table = read(CLEAN[:at] + inserted + CLEAN[at + removed :])
    except InputError as error:
        assert "sample.csv: " in str(error) and "\n" not in str(error)
    else:
        assert 1 <= len(table) <= 2 + inserted.count("\n")


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\n7;0;128;255\n;;;\n3;9;8;0\n;;;\n",
        "7,0,128,255,,\n3,9,8,0,,\n",
        "7,0;0,0;128,0;255,0\n3,0;9,0;8,0;0,0\n",
        "label,1x1,1x2,1x3\n" + CLEAN,
        "label,0,1,2\n" + CLEAN,
        "# label,a,b,c\n" + CLEAN,
        "pixel1,pixel2,pixel3,class\n0,128,255,7\n9,8,0,3\n",
        "label,pixel1,pixel10,pixel2\n7,0,255,128\n3,9,0,8\n",
    ],
)
def test_as_spreadsheets_and_libraries_save_it(read, text):
    assert read(text) == [[7, 0, 128, 255], [3, 9, 8, 0]]


def test_numbered_columns_are_a_header(read):
    assert read(",".join(map(str, range(785))) + "\n" + "1," * 784 + "1") == [[1] * 785]


def test_lines_are_counted_across_blocks(read, monkeypatch):
    monkeypatch.setattr(image_csv, "BLOCK_CHARACTERS", 20)
    assert len(read(CLEAN * 9)) == 18
    with pytest.raises(InputError, match="line 19 has 2 columns"):
        read(CLEAN * 9 + "1,2\n" * 9)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        ("label,pixel0\n", "no rows"),
        ("7 0 128\n", "no rows"),
        ("7\n3\n", "line 1 has one column"),
        (CLEAN + "\n1,2,3\n", "line 4 has 3 columns, but line 1 has 4"),
        ("7,O,128,255\n" + CLEAN, "line 1, column 2: 'O'"),
        (CLEAN + "1,,2,3", "line 3, column 2: ''"),
        (CLEAN + "1,2,256,3", "line 3, column 3: '256'"),
        (CLEAN + "1,2,0.5,3", "'0.5' is not a whole number from 0 to 255"),
        (CLEAN + "1,2,nan,3", "'nan'"),
        (CLEAN + "-1,2,2,3", "column 1: '-1'"),
        (CLEAN + "99999999999,2,2,3", "from 0 to 9999"),
        ("pixel0,pixel1,pixel2,pixel3\n" + CLEAN, "no labels"),
        ("label,a,b,c,d\n" + CLEAN, "line 2 has 4 columns, but the header has 5"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        pytest.param("1," * 2**22, "characters long", id="endless-line"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_the_size_limit(read, monkeypatch):
    monkeypatch.setattr(image_csv, "MAX_ARRAY_BYTES", 5)
    with pytest.raises(InputError, match="over the limit of 5 pixels"):
        read(CLEAN)
