"""CSV in the layouts of the scopes' makers. The headers follow public files, and the numbers are made up."""

import numpy as np
import pytest

from leaksim import LeaksimError
from leaksim.traces.read import open_traces

TRACES = np.random.default_rng(3).normal(size=(6, 70)).round(4)
TIMES = (np.arange(70) - 20) * 2e-9
COUNT = np.arange(70)


def text(head, *columns, end=""):
    return head + "".join(",".join(f"{value:g}" for value in row) + end + "\n" for row in np.c_[*columns])


def traces_of(path, mapping=None):
    with open_traces(path, mapping) as file:
        return file.read("traces")


def lecroy(count, length, names="Time,Ampl"):
    listing = "".join(f"#{n + 1},05-Mar-2021 09:00:00,{n * 0.02:g}\n" for n in range(count))
    head = f"LECROYHDO4104,19359,Waveform\nSegments,{count},SegmentSize,{length}\n"
    return f"{head}Segment,TrigTime,TimeSinceSegment1\n{listing}{names}\n"


TEKTRONIX = "Model,MSO44\nLabel,\nWaveform Type,ANALOG\nSample Interval,2e-09\nRecord Length,70\nyOffset,0\n"
SIGLENT = (
    "Record Length,Analog:70\nVertical Scale,CH1:0.50,CH2:1.00\nHorizontal Scale,20.0,,\nSource,CH1,CH2\n"
)
TWO_CHANNELS = {
    "rigol": (
        lambda a, b: text(
            "X,CH1,CH2,Start,Increment,\nSequence,Volt,Volt,-4e-8,2e-9\n", COUNT + 22, a, b, end=","
        ),
        "ch2",
    ),
    "rigol, unnamed time": (lambda a, b: text(",CH1,CH2\nSecond,Volt,Volt\n", TIMES, a, b, end=", "), "ch2"),
    "rigol, pairs": (
        lambda a, b: text("X(CH1),CH1,X(CH2),CH2\nSecond,Volt,Second,Volt\n", TIMES, a, TIMES, b),
        "ch2",
    ),
    "rigol, no time": (lambda a, b: text("CH1V,CH2V,t0 =-4e-08, tInc = 2e-09,\n", a, b, end=",,"), "ch2v"),
    "siglent": (lambda a, b: text(SIGLENT + "Second,Volt,Volt\n", TIMES, a, b), "ch2"),
    "keysight": (lambda a, b: text("x-axis,1,2\nsecond,Volt,Volt\n-1e-6,,\n", TIMES, a, b) + "1e-6,,\n", "2"),
    "picoscope": (
        lambda a, b: text("Time,Channel A,Channel B\n(ns),(V),(mV)\n\n", 2 * COUNT, a, b),
        "channel b",
    ),
    "tektronix": (
        lambda a, b: text("Type,ANALOG,ANALOG\nAttenuation,10,1\nTIME,CH1,CH2\n", TIMES, a, b),
        "ch2",
    ),
}
SPELLINGS = [lambda t: t, lambda t: t.replace(",", ";").replace(".", ",").replace("\n", "\r\n")]


@pytest.mark.parametrize("spell", SPELLINGS)
@pytest.mark.parametrize("maker", TWO_CHANNELS)
def test_channels_are_never_taken_for_samples(tmp_path, maker, spell):
    write, second = TWO_CHANNELS[maker]
    for n, row in enumerate(TRACES):
        (tmp_path / f"w{n}.csv").write_text(spell(write(-row, row)))
    assert np.array_equal(traces_of(tmp_path / "w0.csv"), [-TRACES[0], TRACES[0]])
    with pytest.raises(LeaksimError, match=f"--map traces=CHANNEL, with one of .*, {second}"):
        traces_of(tmp_path)
    assert np.array_equal(traces_of(tmp_path, {"traces": second}), TRACES)


AGAIN, ONWARDS = np.tile(TIMES, 6), (TIMES + np.arange(6)[:, None] * 1e-5).ravel()
SLOWLY = (TIMES * 100 + np.array([0, 0.05, 0.13, 0.7, 0.76, 1.9])[:, None]).ravel()
KEYSIGHT = "x-axis,1\nsecond,Volt\n"
INFINIIUM = (
    ",Channel 1" * 6 + "\n" + "".join(f"{n}:{f',{v}' * 6}\n" for n, v in (("Points", 70), ("Seg 1:", 0)))
)
SEQUENCES = {
    "lecroy": text(lecroy(6, 70), AGAIN, TRACES.ravel()),
    "lecroy, time runs on": text(lecroy(6, 70), np.arange(420) * 2e-9, TRACES.ravel()),
    "lecroy, no time": text(lecroy(6, 70, "Ampl"), TRACES.ravel()),
    "no header": text("", AGAIN, TRACES.ravel()),
    "fast frame": text(TEKTRONIX + "FastFrame Count,6\n\nTIME,CH1\n", np.arange(420) * 2e-9, TRACES.ravel()),
    "gaps in time": text("x-axis,1\nsecond,Volt\n", ONWARDS, TRACES.ravel()),
    "keysight": text("Points per Segment,70\n" + KEYSIGHT, SLOWLY.round(3), TRACES.ravel()),
    "keysight, rounded times": text(KEYSIGHT, SLOWLY, TRACES.ravel()),
    "keysight, with logic": text(
        "x-axis,1,D0-D7\nsecond,Volt,\n", ONWARDS, TRACES.ravel(), np.arange(420) % 256
    ),
    "values only": text(TEKTRONIX + "CH1\n", TRACES.ravel()),
    "values only, under their settings": TEKTRONIX + "".join(f",{value}\n" for value in TRACES.ravel()),
    "a pair of columns each": text(INFINIIUM, *(column for row in TRACES for column in (TIMES, row))),
}


@pytest.mark.parametrize("spell", [*SPELLINGS, lambda t: t.replace(",", "\t")])
@pytest.mark.parametrize("form", SEQUENCES)
def test_each_segment_is_a_trace(tmp_path, form, spell):
    (tmp_path / "t.csv").write_text(content := spell(SEQUENCES[form]))
    mapping = (
        {"csv.decimal": "comma"} if form in ("lecroy, no time", "values only") and ";" in content else None
    )
    assert np.array_equal(traces_of(tmp_path / "t.csv", mapping), TRACES)


def test_a_folder_of_sequences_with_long_lists_of_triggers(tmp_path):
    traces = np.random.default_rng(0).normal(size=(2, 500, 5)).round(3)
    for n, part in enumerate(traces):
        (tmp_path / f"C1--{n}.csv").write_text(text(lecroy(500, 5), np.tile(TIMES[:5], 500), part.ravel()))
    assert np.array_equal(traces_of(tmp_path), traces.reshape(1000, 5))


BITS = np.random.default_rng(0).integers(0, 2, (70, 16))
LOGIC = ",".join(f"D{n}" for n in range(16))
MIXED = {
    "tektronix": lambda a: text(f"{TEKTRONIX}TIME,CH1,{LOGIC.replace('D', 'CH2_D')}\n", TIMES, a, BITS),
    "rigol": lambda a: text("X,CH1,D7-D0,D15-D8,Start\nSequence,Volt,,,0\n", COUNT, a, 37 * BITS[:, :2]),
    "picoscope": lambda a: text(f"Time,Channel A,{LOGIC}\n(ns),(V){',' * 16}\n\n", 2 * COUNT, a, BITS),
    "no time": lambda a: text(f"{LOGIC},CH1\n", BITS, a),
}


@pytest.mark.parametrize("maker", MIXED)
def test_logic_channels_are_neither_traces_nor_samples(tmp_path, maker):
    for n, row in enumerate(TRACES):
        (tmp_path / f"w{n}.csv").write_text(MIXED[maker](row))
    assert np.array_equal(traces_of(tmp_path / "w0.csv"), TRACES[:1])
    assert np.array_equal(traces_of(tmp_path), TRACES)


@pytest.mark.parametrize("digits", [2, 3])
def test_rounded_times_make_no_segments(tmp_path, digits):
    values, times = np.resize(TRACES, 2000), np.arange(-700, 1300) * 2.5e-5
    rows = (f"{time:.{digits - 1}E},{value}\n" for time, value in zip(times, values, strict=True))
    (tmp_path / "t.csv").write_text(KEYSIGHT + "".join(rows))
    assert np.array_equal(traces_of(tmp_path / "t.csv"), [values])


BARE = "70\n2e-09\n20\n0.4\n-4e-08\n"
HASTILY = (TIMES * 100 + np.array([0, 2e-5, 0.13, 0.7, 0.76, 1.9])[:, None]).ravel()


@pytest.mark.parametrize(
    ("content", "message", "mapping", "expected"),
    [
        (text(lecroy(7, 70), AGAIN, TRACES.ravel()), "7 segments of 70", {"csv.samples": "70"}, TRACES),
        (text("", TRACES[:2].T), "a scope's channels", {"traces": "columns"}, TRACES[:2]),
        (text("Points:,70\n", TRACES.T), "as many samples", {"traces": "columns"}, TRACES),
        (text("time,s0,s1,s2,s3,s4,s5\n", COUNT, TRACES.T), "of each trace", {"traces": "rows"}, TRACES.T),
        (
            text("TIME,CH1,CH2\n", AGAIN, -TRACES.ravel(), TRACES.ravel()),
            "ch1, ch2",
            {"traces": "ch2"},
            TRACES,
        ),
        (text(BARE, TRACES[0]), "first 5 numbers", {"csv.skip": "5"}, TRACES[:1]),
        (text(BARE, TRACES.ravel()), "a header", {"csv.skip": "5", "csv.samples": "70"}, TRACES),
        (text("Record Length,70\n2e-9\n", TRACES[0]), "has 71 rows", {"csv.skip": "2"}, TRACES[:1]),
        (text(KEYSIGHT, np.arange(420) // 70 / 8, TRACES.ravel()), "every 70", {"csv.samples": "70"}, TRACES),
        (text(KEYSIGHT, HASTILY, TRACES.ravel()), "time jumps", {"csv.samples": "70"}, TRACES),
        (text("70,70\n" + KEYSIGHT, ONWARDS, TRACES.ravel()), "a header", {"csv.skip": "1"}, TRACES),
        (
            text("Segment,Time_s,V\n", np.arange(420) // 70, AGAIN, TRACES.ravel()),
            "segment, v",
            {"traces": "v"},
            TRACES,
        ),
        (text("CLK,CH1,RX,TX,CS\n", TRACES[:5].T), "channels", {"traces": "columns"}, TRACES[:5]),
        ("0,25\n-0,5\n0,75\n", "decimal comma", {"csv.decimal": "comma"}, [[0.25, -0.5, 0.75]]),
        ("0,25\n-1,5\n0,75\n", "decimal comma", {"csv.decimal": "point"}, [[0, 25], [-1, 5], [0, 75]]),
        ("1.234;987\n2.345;12\n", "thousands", {"csv.decimal": "comma"}, [[1234, 987], [2345, 12]]),
    ],
    ids=range(16),
)
def test_a_doubt_names_the_flag_that_settles_it(tmp_path, content, message, mapping, expected):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(LeaksimError, match=f"{message}.*--map {min(mapping)}=|--map traces=.*{message}"):
        traces_of(tmp_path / "t.csv")
    assert np.array_equal(traces_of(tmp_path / "t.csv", mapping), expected)


def test_records_that_differ_by_their_last_sample_are_cut_to_the_shortest(tmp_path):
    for n, length in enumerate([69, 70, 68, 70, 69, 69]):
        (tmp_path / f"C2Trace{n}.txt").write_text(text(lecroy(1, length), TIMES[:length], TRACES[n, :length]))
    assert np.array_equal(traces_of(tmp_path), TRACES[:, :68])
    (tmp_path / "C2Trace6.txt").write_text(text(lecroy(1, 70), TIMES[:69], TRACES[0, :69])[:-20])
    with pytest.raises(LeaksimError, match="cut short"):
        traces_of(tmp_path)


def test_a_sequence_that_is_cut_short_stops(tmp_path):
    (tmp_path / "t.csv").write_text(text("Time,Ampl\n", AGAIN[:-3], TRACES.ravel()[:-3]))
    with pytest.raises(LeaksimError, match="segments differ in length"):
        traces_of(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("name", "head", "pattern"),
    [
        ("F{n:04}CH{c}.CSV", "", "*ch1.csv"),
        ("ALL{n:04}/F{n:04}CH{c}.CSV", "", "*/*CH1.CSV"),
        ("scope_{n}_{c}.csv", "x-axis,{c}\nsecond,Volt\n", "*_1.csv"),
        ("run_{n}_{c}.csv", "Time,Channel A\n(us),({c}V)\n", "*_1.csv"),
    ],
)
def test_files_of_two_channels_are_not_mixed(tmp_path, name, head, pattern):
    for n, row in enumerate(TRACES):
        for c in (1, 2):
            path = tmp_path / name.format(n=n, c=c)
            path.parent.mkdir(exist_ok=True)
            path.write_text(text(head.format(c=c), TIMES, row * c))
    with pytest.raises(LeaksimError, match=r"--map csv\.files="):
        traces_of(tmp_path)
    assert np.array_equal(traces_of(tmp_path, {"csv.files": pattern}), TRACES)


@pytest.mark.parametrize("tag", [0x47, 0x49, 0x4A, 0x76, 0x77, 0x3F])
def test_text_in_a_trs_header_need_not_be_utf8(tmp_path, tag):
    values = {0x76: b"\1\0\1\0\xb5\x20\1\0\xb5", 0x77: b"\1\0\1\0\xb5\x01\1\0\0\0"}
    value = values.get(tag, b"5 \xb5V")
    header = bytes.fromhex("410402000000 420403000000 430101 44020100") + bytes([tag, len(value)]) + value
    (tmp_path / "t.trs").write_bytes(header + b"\x5f\0" + bytes(range(8)))
    assert traces_of(tmp_path / "t.trs").tolist() == [[1, 2, 3], [5, 6, 7]]


@pytest.mark.parametrize(
    ("other", "fault"),
    [
        (text("Source,CH2\nTIME,VOLT\n", TIMES, TRACES[1]), "channels"),
        (text("Source,CH1\nTIME,CH1\n", TIMES, TRACES[1]), "channels"),
        (text("Source,CH1\nTIME,VOLT\n", 1.25 * TIMES, TRACES[1]), "sample rate"),
    ],
    ids=["source", "name", "rate"],
)
def test_files_of_other_settings_are_no_series(tmp_path, other, fault):
    (tmp_path / "w0.csv").write_text(text("Source,CH1\nTIME,VOLT\n", TIMES, TRACES[0]))
    (tmp_path / "w1.csv").write_text(other)
    with pytest.raises(LeaksimError, match=f"differ in their {fault}"):
        traces_of(tmp_path)


def test_groups_cannot_alternate_across_a_missing_file(tmp_path):
    for number, trace in zip([0, 1, 2, 4, 5, 6], TRACES, strict=True):
        (tmp_path / f"w{number}.csv").write_text(text("TIME,CH1\n", TIMES, trace))
    assert np.array_equal(traces_of(tmp_path), TRACES)
    with pytest.raises(LeaksimError, match=r"missing after w2\.csv"):
        traces_of(tmp_path, {"fixed": "alternate"})


def test_bare_columns_that_share_a_shape_are_not_taken_for_rows(tmp_path):
    traces, path = (
        np.random.default_rng(0).normal(4 * np.sin(COUNT), 1, (40, 70)).round(3),
        tmp_path / "t.csv",
    )
    path.write_text(text("", traces))
    assert np.array_equal(traces_of(path), traces)
    path.write_text(text("", traces.T))
    with pytest.raises(LeaksimError, match="traces=columns"):
        traces_of(path)
    assert np.array_equal(traces_of(path, {"traces": "columns"}), traces)
