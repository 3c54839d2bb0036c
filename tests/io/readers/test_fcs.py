import json
import warnings

import flowio
import fsspec
import numpy as np
import pandas as pd
import pytest

import dsom
from dsom.cli import main
from dsom.errors import DsomError
from dsom.io.readers import fcs_file, open_rows
from dsom.io.source import Source

PANEL = [("Time", ""), ("FSC-A", " "), ("FL1", "CD3"), ("FL2", "CD4"), ("FL3", "")]
EVENTS = np.random.default_rng(0).uniform(0, 1000, (300, 5)).astype("f4")
SPILL = np.array([[1, 0.2, 0], [0.1, 1, 0.3], [0, 0.05, 1]])
MATRIX = ",".join(map(str, SPILL.ravel()))
RAW = {"transform": "none"}


def data_set(events=EVENTS, panel=PANEL, types=("<f4",) * 5, extra_end=0, **keywords):
    """The bytes of an FCS 3.1 data set."""
    data = np.rec.fromarrays(events.T, formats=list(types)).tobytes()
    start, end = 2000, 2000 + len(data) - 1 + extra_end
    text = {"BEGINDATA": start, "ENDDATA": end, "MODE": "L", "PAR": len(panel), "TOT": len(events)}
    text["DATATYPE"] = "I" if "u" in types[0] else "F" if "4" in types[0] else "D"
    text["BYTEORD"] = "4,3,2,1" if ">" in types[0] else "1,2,3,4"
    for n, ((detector, marker), dtype) in enumerate(zip(panel, types, strict=True), 1):
        text |= {f"P{n}N": detector, f"P{n}B": 8 * int(dtype[-1]), f"P{n}R": 1024, f"P{n}E": "0,0"}
        text |= {f"P{n}S": marker} if marker else {}
    text = ("|" + "".join(f"${k}|{v}|" for k, v in (text | keywords).items())).encode()
    header = "FCS3.1    " + "".join(f"{n:8}" for n in (58, 57 + len(text), start, end, 0, 0))
    return (header.encode() + text).ljust(start) + data


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(fcs_file, "SLAB_BYTES", 500)

    def write(name="a.fcs", *arguments, **keywords):
        (tmp_path / name).write_bytes(data_set(*arguments, **keywords))
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"types": [">f8"] * 5, "TIMESTEP": 0.01, "P3G": 2.5},
        {"types": [">u2"] * 5, "P3E": "4,0", "P4R": 200},
        {"types": ["<u4", "<u2", "<u2", "<u4", "<u2"], "P4R": 256},
        {"extra_end": 1},
        {"SPILLOVER": "2,FL1,FL2"},
        {"SPILLOVER": "2,FL1,FL2,1,0,0,1"},
    ],
)
def test_ordinary_files_agree_with_flowio_to_the_bit(whole, write, how):
    path = write(**how)
    with warnings.catch_warnings(action="ignore"):
        expected = flowio.FlowData(path, ignore_offset_error=True).as_array()
    block, _ = whole(path, columns=[name for name, _ in PANEL], **RAW)
    np.testing.assert_array_equal(block.values, expected)


@pytest.mark.parametrize(
    ("keywords", "named"),
    [
        ({"COMP": f"3,{MATRIX}"}, "COMP"),
        ({"COMP": "garbled"}, "COMP"),
        ({"COMP": f"3,{MATRIX}", "SPILLOVER": "2,FL1,FL2,1,0,0,1"}, "COMP"),
        ({"DFC2TO1": "0.00", "DFC1TO2": "28.40"}, "DFC1TO2"),
    ],
)
def test_compensation_without_names_is_asked_about_and_never_guessed(whole, write, keywords, named):
    path = write(**keywords)
    for compensate in None, True:
        with pytest.raises(DsomError, match=f"{named}.*--no-compensate.*a table"):
            whole(path, compensate=compensate, **RAW)
    np.testing.assert_array_equal(whole(path, compensate=False, **RAW)[0].values, EVENTS[:, 2:])
    block, _ = whole(path, compensate=pd.DataFrame(SPILL, columns=["FL1", "FL2", "FL3"]), **RAW)
    np.testing.assert_allclose(block.values, EVENTS[:, 2:] @ np.linalg.inv(SPILL), atol=1e-4)


def test_a_run_that_was_never_asked_goes_on_without_compensation(write, tmp_path):
    def fitted(**options):
        source = Source(write(), transform="none", **options)
        return dsom.SOM((2, 2), schedule=dsom.Cooling(2), store=tmp_path / "run.zarr").fit(source)

    assert fitted().weights_.tobytes() == fitted(compensate=False).weights_.tobytes()


def test_compensation_without_names_yields_to_a_matrix_and_may_be_none(whole, write):
    path = write(COMP="2,1,0,0,1", DFC1TO1=100, DFC1TO2="0.00")
    np.testing.assert_array_equal(whole(path, **RAW)[0].values, EVENTS[:, 2:])
    path = write(COMP="2,1,0.5,0,1", SPILLOVER="1,FL1", SPILL=f"3,FL1,FL2,FL3,{MATRIX}")
    block, _ = whole(path, compensate=True, **RAW)
    np.testing.assert_allclose(block.values, EVENTS[:, 2:] @ np.linalg.inv(SPILL), atol=1e-4)


def test_markers_are_the_default_and_are_comparable(whole, write):
    _, rows = whole(write(), **RAW)
    assert rows.layout.names == ("CD3", "CD4", "FL3")
    assert rows.left_out == {"Time": "time", "FSC-A": "scatter"}
    assert rows.layout.options["comparable"]
    assert not whole(write(), columns=["CD3", "FSC-A"], **RAW)[1].layout.options["comparable"]
    assert whole(write(), exclude="FL1", **RAW)[1].layout.names == ("CD4", "FL3")
    assert whole(write(P4S="CD3"), **RAW)[1].layout.names == ("FL1", "FL2", "FL3")


def test_the_order_of_channels_makes_no_difference(whole, write, tmp_path):
    first = write("1.fcs", SPILL=f"3,FL1,FL2,FL3,{MATRIX}")
    second = write("2.fcs", EVENTS[:, ::-1], PANEL[::-1], SPILLOVER=f"3,3,2,1,{MATRIX}")
    write("3.fcs", EVENTS[:0], SPILL=f"3,FL1,FL2,FL3,{MATRIX}")
    options = {"transform": {"FL1": "arcsinh:5", "*": "none"}, "compensate": True}
    expected = EVENTS[:, 2:] @ np.linalg.inv(SPILL)
    expected[:, 0] = np.arcsinh(expected[:, 0] / 5)
    np.testing.assert_allclose(whole(second, **options)[0].values, expected, atol=1e-4)
    block, _ = whole(tmp_path, carry=["file"], **options)
    np.testing.assert_allclose(block.values, np.tile(expected, (2, 1)), atol=1e-4)
    assert list(block.extras.file) == [str(first)] * 300 + [str(second)] * 300


@pytest.mark.parametrize("form", ["frame", "csv", "named rows", "savetxt"])
def test_a_table_compensates_with_channels_that_are_not_features(whole, write, tmp_path, form):
    names = ["FL1 :: CD3", "CD4", "FL3"]
    table = pd.DataFrame(SPILL, names, names)
    if form == "savetxt":
        np.savetxt(table := tmp_path / "spill.csv", SPILL, delimiter=",", header=",".join(names))
    elif form != "frame":
        named = form == "named rows"
        table.iloc[:: -1 if named else 1].to_csv(table := tmp_path / "spill.csv", index=named)
    source = Source(write(), columns="CD4", compensate=table, **RAW)
    block, _ = whole(**json.loads(json.dumps(source.describe(), sort_keys=True)))
    np.testing.assert_allclose(block.values, EVENTS[:, 2:] @ np.linalg.inv(SPILL)[:, [1]], 1e-6)


def test_one_of_several_data_sets_must_be_chosen(whole, tmp_path):
    first = data_set(NEXTDATA=len(data_set()))
    (path := tmp_path / "two.lmd").write_bytes(first + data_set(EVENTS[:9] + 1))
    with pytest.raises(DsomError, match="2 data sets"):
        whole(path, **RAW)
    np.testing.assert_array_equal(whole(path, variable=2, **RAW)[0].values, EVENTS[:9, 2:] + 1)


@pytest.mark.parametrize(
    ("file", "options", "message"),
    [
        ({}, {"transform": None}, "give --transform"),
        ({}, {"transform": {"CD3": "logicle"}}, "'CD4', 'FL3' a transform too"),
        ({"SPILL": f"3,FL1,FL2,FL3,{MATRIX}"}, {}, "Give --compensate for"),
        ({"SPILL": "2,FL1,FL2"}, {"compensate": True}, "no spillover matrix"),
        ({"SPILL": "2,FL1,FL2,1,0"}, {}, "square of numbers"),
        ({"SPILL": "2,FL1,FL2,1,1,1,1"}, {"compensate": True}, "no inverse"),
        ({"SPILL": f"3,FL1,FL2,FL9,{MATRIX}"}, {"compensate": True}, "names 'FL9'"),
        ({}, {"compensate": SPILL}, "channels' names"),
        ({}, {"compensate": pd.DataFrame({"FL1": [100, 2], "FL2": [3, 100]})}, "percent"),
        ({"P4S": "CD3"}, {"columns": "CD3"}, "by its detector: 'FL1', 'FL2'"),
        ({"DATATYPE": "I", "P1B": 10}, {}, "10-bit integers"),
        ({"DATATYPE": "A"}, {}, "as text"),
        ({"BYTEORD": "3,4,1,2"}, {}, "byte order"),
        ({"MODE": "U"}, {}, "histograms"),
        ({"TOT": 299}, {}, "299 events"),
    ],
)
def test_what_cannot_be_read_is_named(whole, write, file, options, message):
    with pytest.raises(DsomError, match=message):
        whole(write(**file), **RAW | options)


def test_files_that_do_not_fit_are_named(whole, write, tmp_path):
    write("1.fcs"), write("2.fcs", P3S="CD8")
    with pytest.raises(DsomError, match=r"2\.fcs lacks 'CD3'"):
        whole(tmp_path, columns=["CD3", "CD4"], **RAW)
    for content, message in (data_set()[:-1], "cut short"), (b"CD3,CD4\n", "start with"):
        (tmp_path / "2.fcs").write_bytes(content)
        with pytest.raises(DsomError, match=rf"2\.fcs.*{message}"):
            whole(tmp_path, **RAW)
    with pytest.raises(DsomError, match="not in FCS files"):
        whole(EVENTS, compensate=True)


def test_opening_reads_no_events(monkeypatch):
    files = fsspec.filesystem("memory")
    files.pipe("/unread.fcs", data_set())
    monkeypatch.setattr(fcs_file.FcsFile, "events", None)
    assert open_rows(Source("memory://unread.fcs", **RAW)).n_rows == 300
    files.rm("/unread.fcs")


def test_a_map_from_the_command_line_reads_later_files_alike(write, tmp_path):
    path, store = write(SPILL=f"3,FL1,FL2,FL3,{MATRIX}"), str(tmp_path / "run.zarr")
    options = "--transform arcsinh:5 --compensate --columns CD4 CD3 --shape 3x3 --epochs 2"
    assert main(["train", str(tmp_path / "*.fcs"), *options.split(), "--store", store]) == 0
    trained = dsom.open_run(store).map
    values = np.arcsinh(EVENTS[:, 2:] @ np.linalg.inv(SPILL)[:, [1, 0]] / 5)
    np.testing.assert_array_equal(trained.predict(path), trained.predict(Source(values, **RAW)))
