"""FCS files as instruments write them, against the standard, and as damage leaves them."""

import numpy as np
import pytest

from dsom.errors import DsomError
from dsom.io.readers.fcs_file import FcsFile

VALUES = np.arange(60).reshape(20, 3) * 17
FLOATS = VALUES.astype("<f4").tobytes()
START, END = 1000, 1000 + len(FLOATS) - 1


def fcs(data=FLOATS, *, header=(START, END), version="3.1", tail="", short=0, **keywords):
    """A file's bytes. None drops a keyword, and `short` cuts the TEXT segment's end offset."""
    end = START + len(data) - 1
    text = {"BEGINDATA": START, "ENDDATA": end, "MODE": "L", "PAR": 3, "TOT": 20}
    text |= {"DATATYPE": "F", "BYTEORD": "1,2,3,4"}
    for n, name in enumerate("ABC", 1):
        text |= {f"P{n}N": name, f"P{n}B": 32, f"P{n}R": 1024, f"P{n}E": "0,0"}
    pairs = "".join(f"${k}/{v}/" for k, v in (text | keywords).items() if v is not None)
    segment = f"/{pairs}{tail}".encode()
    offsets = 58, 57 + len(segment) - short, header[0], end if header[1] == END else header[1], 0, 0
    head = f"FCS{version}    " + "".join(f"{offset:>8}" for offset in offsets)
    return (head.encode() + segment).ljust(START) + data


@pytest.fixture
def read(tmp_path):
    def read(content, data_set=None):
        (path := tmp_path / "a.fcs").write_bytes(content)
        file = FcsFile(str(path), data_set)
        return file, np.concatenate([*file.events([0, 1, 2], 0, file.length)])

    return read


def test_floats_are_linear_whatever_their_keywords_say(read):
    file, values = read(fcs(P1E="4,1", P2E="4,1", P2G=2))
    np.testing.assert_array_equal(values, VALUES / [1, 2, 1])
    assert file.float_type(0) == np.float32


def test_only_linear_channels_have_a_gain(read):
    gains = {"P1G": 2, "P2G": 2, "P3G": 2, "P3N": "Time", "TIMESTEP": 0.25}
    _, values = read(fcs(VALUES.astype("<u4").tobytes(), DATATYPE="I", P1E="4,0.5", **gains))
    np.testing.assert_allclose(values[:, 0], 0.5 * 10 ** (VALUES[:, 0] / 256))
    np.testing.assert_array_equal(values[:, 1:], VALUES[:, 1:] / [2, 4])


def test_an_empty_value_hides_no_keyword(read):
    tail = "NOTE//$P2S/NK1//1/A//B/x/$P3S/$CD3///$P3G//$COM//SPILL/2,A,B,1,0.5,0,1/LAST//"
    file, values = read(fcs(P1S="", P1G=2, tail=tail))
    np.testing.assert_array_equal(values, VALUES / [2, 1, 1])
    assert file.markers == ["", "NK1/1", "$CD3/"]
    assert file.spillover.channels == ["A", "B"]


@pytest.mark.parametrize(
    "how", [{"tail": "$p1g/25"}, {"tail": "$P1G/25/  \0"}, {"tail": "$P1G/25/", "short": 1}]
)
def test_the_last_value_is_whole_however_the_text_ends(read, how):
    np.testing.assert_array_equal(read(fcs(**how))[1], VALUES / [25, 1, 1])


def test_fcs_32_has_no_mode_and_a_type_for_each_channel(read):
    stored = np.rec.fromarrays((VALUES + np.array([2048, 0.5, 0.1])).T, formats="<u2,<f4,<f8")
    types = {"P1DATATYPE": "I", "P1B": 16, "P3DATATYPE": "D", "P3B": 64}
    file, values = read(fcs(stored.tobytes(), version="3.2", MODE=None, **types))
    np.testing.assert_array_equal(values, VALUES + np.array([0, 0.5, 0.1]))
    assert [*map(file.float_type, range(3))] == ["f4", "f4", "f8"]


@pytest.mark.parametrize(("order", "keyword"), [("little", "1,2,3,4"), ("big", "4,3,2,1")])
def test_integers_of_24_bits(read, order, keyword):
    numbers = VALUES * [16001, 16001, 1]
    data = b"".join(
        int(x).to_bytes(size, order)
        for row in numbers
        for x, size in zip(row, (3, 3, 2), strict=True)
    )
    widths = {"P1B": 24, "P1R": 2**24, "P2B": 24, "P2R": 1000, "P3B": 16, "P3R": 0}
    file, values = read(fcs(data, DATATYPE="I", BYTEORD=keyword, **widths))
    np.testing.assert_array_equal(values, numbers % [2**24, 1024, 2**16])
    assert file.float_type(0) == np.float32


@pytest.mark.parametrize(
    "how",
    [
        {"header": (0, 0)},
        {"header": ("", "")},
        {"header": (START, 99999999)},
        {"header": (99999999, 99999999)},
        {"header": (0, 0), "version": "2.0"},
        {"BEGINDATA": None, "ENDDATA": None},
        {"BEGINDATA": 0, "ENDDATA": " "},
        {"BEGINDATA": 7, "version": "2.0"},
    ],
)
def test_one_place_that_gives_the_offsets_is_enough(read, how):
    np.testing.assert_array_equal(read(fcs(**how))[1], VALUES)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"header": (START - 4, END - 4)}, "disagree"),
        ({"header": (0, 0), "BEGINDATA": None, "ENDDATA": None}, "need 240 bytes"),
        ({"header": (0, 0), "BEGINDATA": 100, "ENDDATA": 339}, "overlaps"),
        ({"header": (0, 0), "BEGINDATA": None, "ENDDATA": 239}, "overlaps"),
        ({"PAR": 10**15}, r"lacks the keyword \$P4N"),
        ({"PAR": 2, "TOT": 30}, "PAR cannot be '2'"),
        ({"TOT": -20}, "TOT cannot be"),
        ({"P1G": "nan"}, "P1G cannot be"),
        ({"DATATYPE": "I", "P1E": "4"}, "P1E cannot be"),
        ({"DATATYPE": "I", "P1E": "4,1", "P1R": 0}, "P1R cannot be"),
        ({"NEXTDATA": -1240}, "NEXTDATA cannot be"),
        ({"NEXTDATA": 1}, "NEXTDATA cannot be"),
        ({"NEXTDATA": 10**30}, "cut short"),
        ({"COM": "a/b", "P1G": 2}, r"damaged at or before \$P1G"),
    ],
)
def test_damage_is_named(read, how, message):
    with pytest.raises(DsomError, match=message):
        read(fcs(**how))


def test_data_sets_that_point_at_each_other_are_refused(read):
    for back in -len(fcs()), len(fcs()):
        with pytest.raises(DsomError):
            read(fcs(NEXTDATA=len(fcs())) + fcs(NEXTDATA=back), "1")


def test_text_that_is_said_to_end_early_loses_no_gain(read):
    for short in range(2, 40):
        with pytest.raises(DsomError):
            read(fcs(P1G=2.5, short=short))


def test_damaged_files_give_the_right_values_or_an_error(read):
    rng = np.random.default_rng(0)
    sound = fcs(VALUES.astype("<u4").tobytes(), DATATYPE="I", P1E="4,1", NEXTDATA=0, P2G=2.5)
    expected, text_end = read(sound)[1], int(sound[18:26])
    refused = 0
    for trial in range(1500):
        content, at = bytearray(sound), rng.integers(text_end + 1)
        if trial % 3 == 0:
            del content[rng.integers(len(sound)) :]
        elif trial % 3 == 1:
            at = rng.choice([10, 18, 26, 34])
            content[at : at + 8] = b"%8d" % rng.integers(10 ** rng.integers(1, 9))
        else:
            content[at] = rng.choice(list(b"/$ -x\0\xff"))
        try:
            values = read(content)[1]
        except DsomError:
            refused += 1
            continue
        # A changed letter or digit in these keywords can leave a valid file with other values.
        if b"/$P1E/4,1/" in content and b"/$P2G/2.5/" in content and content.count(b"/1024/") == 3:
            np.testing.assert_array_equal(values, expected, err_msg=str(content[:text_end]))
    assert 1000 < refused < 1500
