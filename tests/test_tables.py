import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vtwm.errors import InputError
from vtwm.importers import tables
from vtwm.importers.tables import read_table

CLEAN = "t,fz,note\n0,1.5,a\n0.1,-2,b\n0.2,30,c\n"
VARIANTS = {
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "german": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "capitals": CLEAN.replace("t,fz", "T,Fz"),
    "title": "Trial 3, by Ana\n\n" + CLEAN,
    "padded title": "Trial 3,,\n,,\n" + CLEAN,
    "settings above": "Sample rate,1000\nGain,2\nOffset,0\nRange,5\n" + CLEAN,
    "comma in a german title": "Rig 2, left, finger\nt;fz\n0,0;1,5\n0,1;-2,0\n0,2;30,0\n",
    "units in the names": CLEAN.replace("t,fz", "t (s),fz [N]"),
    "row of units": CLEAN.replace("note\n", "note\nSeconds,newtons,°C\n"),
    "comma and tab": CLEAN.replace(",", ",\t"),
    "row commented out": CLEAN.replace("b\n", "b\n#0.15,999,glitch\n"),
    "date above": "2027-01-02,1000,Hz\n" + CLEAN,
    "three decimals": "t;fz;version\n0;1,500;1.2\n0,1;-2,000;1.2\n0,2;30,000;1.2\n",
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "comments": "# logger 2\n" + CLEAN + "# stopped\n",
    "savetxt": "# " + CLEAN,
    "header again": CLEAN.replace("b\n", "b\nt,fz,note\n"),
    "quotes": '"t","fz","note"\n"0","1.5","a, and\nmore"\n"0.1","-2",b\n"0.2","30",c',
    "spellings": "t,fz,note\n0.,+1.5e0,a\n.1,−2\n0.2,3E+1,c",
}


def table_of(tmp_path, text, columns=()):
    (tmp_path / "log.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_table(tmp_path / "log.csv", columns)


@pytest.mark.parametrize("columns", [(), ["fz"]])
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_table_as_people_save_it_gives_the_clean_numbers(tmp_path, variant, columns):
    table = table_of(tmp_path, VARIANTS[variant], columns)
    assert (table.numbers("t").tolist(), table.numbers("fz").tolist()) == ([0, 0.1, 0.2], [1.5, -2, 30])


@given(
    st.lists(
        st.tuples(st.floats(allow_nan=False, allow_infinity=False), st.text('ab ,;"', max_size=4)), min_size=1
    ),
    st.sampled_from(",;\t|"),
)
def test_what_pythons_csv_module_writes_is_read_exactly(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("x", "note"), *rows])
    table = read_table(path)
    assert table.numbers("x").tolist() == [number for number, _ in rows]
    assert table.text("note") == [note.strip() for _, note in rows]
    assert table.lines.tolist() == list(range(2, len(rows) + 2))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title\n\nt,fz\n0,1\n\n1,oops\n", "line 6: fz 'oops' is not a finite number"),
        ("t,fz\n0,1\n1,2\n2\n", "line 4: fz '' is not a finite number"),
        ("fz,t\n0,1\n#DIV/0!,2\n", "line 3: fz '#DIV/0!' is not a finite number"),
        ("t,fz\n0,1e999\n", "line 2: fz '1e999' is not a finite number"),
        ('t,fz\n0,"1,234"\n', "could mean thousands or decimals"),
        ("t;fz\n0;990\n1;1.000\n", "line 3: fz '1.000' could mean thousands"),
        ("t;fz\n0,5;2.000\n0,6;1.000\n0,7;5\n", "line 2: fz '2.000' could mean thousands"),
        ("t;fz\n0.5;2,000\n0.6;1,000\n0.7;5\n", "line 2: fz '2,000' could mean thousands"),
        ("t,fz,fy\n0,12.5,0\n1,12.5,0\n2,1", "line 4: the last row is cut short"),
        ("t;fz\n0;1,5\n1;2.5\n", "has a comma among decimal points"),
        ("t,fz\n0,1\n1,2\n2,3,5\n", "line 4: 3 values under 2 column names"),
        ("t,fz,Fz\n0,1,2\n", "more than one column 'fz'"),
        ("t,fy\n0,1\n", "no column 'fz'; it has: t, fy"),
        ("0,1\n1,2\n", "needs a line of column names"),
        ("", "needs a line of column names"),
        ("t,fz\n0,1\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_table_is_explained(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"log\.csv.*{message}"):
        table_of(tmp_path, text).numbers("fz")


@pytest.mark.parametrize(
    "cells", ["1,234.5;12;2,000", "1.234,5;12;2.000", "1\xa0234,5;12;2 000", "1'234.5;12;2'000"]
)
def test_thousands_marks_are_read_where_a_cell_shows_what_they_are(tmp_path, cells):
    table = table_of(tmp_path, "t;fz\n" + "".join(f"0;{cell}\n" for cell in cells.split(";")))
    assert table.numbers("fz").tolist() == [1234.5, 12, 2000]


@pytest.mark.parametrize("others", [("1", "2"), ("a", "b"), ("1", "b"), ("#1", "#2")])
@pytest.mark.parametrize("name", ["#3", "#crushed", "#3 slipped", "#", "####"])
@pytest.mark.parametrize("columns", [(), ["peak"]])
def test_a_name_that_begins_with_a_hash_is_a_row(tmp_path, others, name, columns):
    text = f"trial,peak,note\n{name},12\n{others[0]},1,ok\n#lunch\n# new pads, thicker\n{others[1]},2,ok\n"
    table = table_of(tmp_path, text, columns)
    assert (table.text("trial"), table.numbers("peak").tolist()) == ([name, *others], [12, 1, 2])
    assert table.commented_out == []


@pytest.mark.parametrize(
    "text",
    [
        "x,fz\n0.5,1\n#1,9\n",
        "Time (ms),fz\n0,1\n#50,9\n",
        "day,fz\n2027-01-02,1\n#2027-01-03,9\n",
        "pad,fz\nleft,1\n#left,9\n",
        "trial,fz\n1,1\n# 2,9\n",
    ],
)
def test_a_row_that_is_commented_out_is_left_out_and_listed(tmp_path, text):
    table = table_of(tmp_path, text)
    assert (table.numbers("fz").tolist(), table.commented_out) == ([1], [3])


@pytest.mark.parametrize("cell", ["NaN", "", "#DIV/0!", "about 0"])
def test_a_damaged_first_row_is_no_title_of_a_table_without_a_header(tmp_path, cell):
    (path := tmp_path / "log.csv").write_text(f"Rate,10\n{cell},1,1\n0.1,2,2\n0.2,3,3\n0.3,4,4\n")
    table = read_table(path, names=["t", "fx", "fz"])
    assert table.numbers("fz").tolist() == [1, 2, 3, 4]
    with pytest.raises(InputError, match="line 2: t"):
        table.numbers("t")


def test_a_row_of_units_joins_the_names(tmp_path):
    table = table_of(tmp_path, "Trial 3, by Ana\nt,fz,note\nms,[mN],-\n0,1,a\n")
    assert (table.columns, table.lines.tolist()) == (["t (ms)", "fz (mN)", "note"], [4])


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(tables.MAX_BYTES + 1)
    with pytest.raises(InputError, match="over the limit"):
        read_table(tmp_path / "huge.csv")
