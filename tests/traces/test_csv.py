import numpy as np
import pytest

from leaksim import LeaksimError
from leaksim.traces.read import open_traces

TRACES = np.random.default_rng(2).normal(size=(11, 8)).round(4)
TIMES = np.arange(-2, 6) * 1e-8

SPELLINGS = {
    "clean": lambda text: text.encode(),
    "crlf and bom": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16 with tabs": lambda text: text.replace(",", "\t").encode("utf-16"),
    "semicolons": lambda text: text.replace(",", ";").encode(),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ",").encode(),
    "quoted decimal commas": lambda text: "".join(
        ",".join(f'"{cell.replace(".", ",")}"' for cell in line.split(",")) + "\n"
        for line in text.splitlines()
    ).encode(),
    "titles": lambda text: f"Lab 3, 5 µs\nRecord Length,8\nInterval,1e-8,1e-8\n\n{text}\nEnd\n".encode(
        "cp1252"
    ),
    "spare cells": lambda text: text.replace("\n", ",,\n\n").replace(",", ", ").encode(),
    "minus signs": lambda text: text.replace("-", "\u2212").encode(),
}


def lines(rows, *headers):
    return "".join(f"{line}\n" for line in (*headers, *(",".join(map(str, row)) for row in rows)))


def named(stem, count):
    return ",".join(f"{stem}{n}" for n in range(count))


LAYOUTS = {
    "rows": lines(TRACES),
    "rows with names": lines(TRACES, named("s", 8)),
    "rows under a count": lines(TRACES, named("", 8)),
    "rows under times": lines([TIMES, *TRACES]),
    "rows with inputs": lines(
        [[n % 2, f"{n:032x}", *row] for n, row in enumerate(TRACES)], f"fixed,text,{named('s', 8)}"
    ),
    "columns": lines(np.c_[TIMES, TRACES.T]),
    "columns with units": lines(np.c_[TIMES, TRACES.T], f"Time,{named('Channel ', 11)}", "(s)" + ",(V)" * 11),
    "columns in reverse": lines(
        np.c_[TIMES, TRACES.T][:, ::-1], ",".join(f"ch{10 - n}" for n in range(11)) + ",t"
    ),
    "columns without times": lines(TRACES.T, named("trace_", 11)),
}


def traces_of(path, **mapping):
    with open_traces(path, mapping) as file:
        return file.read("traces")


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_spelling_of_any_layout(tmp_path, layout, spelling):
    (tmp_path / "t.csv").write_bytes(SPELLINGS[spelling](LAYOUTS[layout]))
    assert np.array_equal(traces_of(tmp_path / "t.csv"), TRACES)


def test_other_columns_become_arrays(tmp_path):
    (tmp_path / "t.csv").write_text(LAYOUTS["rows with inputs"])
    with open_traces(tmp_path / "t.csv") as file:
        assert file.read("fixed").tolist() == [n % 2 for n in range(11)]
        assert file.read("text")[10] == "0" * 31 + "a"


FILES = {
    "values": lambda row: lines(row[:, None]),
    "one row": lambda row: lines([row]),
    "times": lambda row: lines(np.c_[TIMES, row], "Segments,1,SegmentSize,8", "Time,Ampl"),
    "settings beside": lambda row: lines(
        [
            [*(("Record Length", 8) if n == 0 else ("", "")), "", TIMES[n], value, ""]
            for n, value in enumerate(row)
        ]
    ),
    "counted": lambda row: lines(
        [[n, v] for n, v in enumerate(row)], "X,CH1,Start,Increment", "Sequence,Volt,0,1e-8"
    ),
}


@pytest.mark.parametrize("form", FILES)
def test_a_folder_is_sorted_by_number(tmp_path, form):
    for number, row in enumerate(TRACES):
        (tmp_path / f"C1_trace{number}.CSV").write_text(FILES[form](row))
    (tmp_path / "plaintexts.txt").write_text("00\n")
    assert np.array_equal(traces_of(tmp_path), TRACES)


def test_unclear_folders(tmp_path):
    for number, row in enumerate(TRACES):
        (tmp_path / f"C1_{number}.csv").write_text(lines(np.c_[TIMES, -row, row], "Time,CH1 (V),CH2 (V)"))
    with pytest.raises(LeaksimError, match="one of ch1, ch2"):
        traces_of(tmp_path)
    assert np.array_equal(traces_of(tmp_path, traces="ch2"), TRACES)
    (tmp_path / "C1_11.csv").write_text(lines(np.c_[TIMES, row, row][:-1]))
    with pytest.raises(LeaksimError, match=r"C1_11\.csv has 7 rows"):
        traces_of(tmp_path)
    (tmp_path / "C2_0.csv").write_text("1\n")
    with pytest.raises(LeaksimError, match="mixes series"):
        traces_of(tmp_path)


def test_a_last_number_that_may_be_a_channel_is_ambiguous(tmp_path):
    for n in range(12):
        (tmp_path / f"scope_{n // 2}_{1 + n % 2}.csv").write_text(f"{n}.5\n0.25\n")
    with pytest.raises(LeaksimError, match=r"csv\.files='\*1\.\*'"):
        traces_of(tmp_path)
    assert traces_of(tmp_path, **{"csv.files": "*2.*"})[:, 0].tolist() == [n + 0.5 for n in range(1, 12, 2)]
    assert len(traces_of(tmp_path, **{"csv.files": "*"})) == 12


def test_a_first_column_that_counts_is_ambiguous(tmp_path):
    (tmp_path / "t.csv").write_text(lines([[n, *row] for n, row in enumerate(TRACES)], f",{named('', 8)}"))
    with pytest.raises(LeaksimError, match="--map traces=rows or --map traces=columns"):
        traces_of(tmp_path / "t.csv")
    assert np.array_equal(traces_of(tmp_path / "t.csv", traces="rows"), TRACES)
    assert np.array_equal(traces_of(tmp_path / "t.csv", traces="columns"), TRACES.T)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,25\n-0,5\n0,75\n", "two numbers, or one with a decimal comma"),
        ("1.234;987\n2.345;12\n", "decimal mark or a thousands separator"),
        ("0.5;1,25\n0.5;1,25\n", "mixes decimal marks"),
        ("1.5,2,3\n4,5,6\n7,8", "line 3 has 2 cells"),
        ("1.5,2,3\n4,5,6\n7,8,9\n7,8,9,1\n", "line 4 has more numbers"),
        ("1.5,2,3\n4,∞,6\n7,8,9\n", "line 2, column 2 has '∞'"),
        ("-∞,2,3\n4.5,5,6\n7,8,9\n", "line 1, column 1"),
        (",2,3\n4.5,5,6\n7,8,9\n", "line 1, column 1 has nothing"),
        ("1.5,2,3\n4,9.9E+37,6\n7,8,9\n", "line 2, column 2"),
        ("1.5,2,3\n4,5,6\nsecond run\n7,8,9\n", "line 3"),
        ("a,b,c\nsome,2,3\n4.5,5,6\n7,8,9\n", "line 2, column 1 has 'some'"),
        ("ca. 1,2,3\n4.5,5,6\n7,8,9\n", "line 1, column 1"),
        ("Time,Ampl\n0.1,\n0.2,\n", "times, but no samples"),
        ("only,words\n", "no rows of numbers"),
        ("\1\2\3\0\0\0", "not text"),
    ],
)
def test_ambiguities_are_named(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text, encoding="utf-8")
    with pytest.raises(LeaksimError, match=message):
        traces_of(tmp_path / "t.csv")
