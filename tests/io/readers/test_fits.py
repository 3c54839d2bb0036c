import gzip

import numpy as np
import pytest
from astropy import units
from astropy.io import fits
from astropy.table import MaskedColumn, QTable, Table

from dsom.errors import DsomError
from dsom.io.readers import fits as reader

RNG = np.random.default_rng(0)
GAPS = RNG.random(300) < 0.1


@pytest.fixture
def stars(monkeypatch):
    monkeypatch.setattr(reader, "SLAB_BYTES", 500)
    return Table(
        {
            "id": np.arange(300, dtype="u8") + 2**63,
            "flux": MaskedColumn(RNG.random(300, "f4"), mask=GAPS, unit=units.Jy),
            "visits": MaskedColumn(RNG.integers(0, 9, 300, "i2"), mask=~GAPS),
            "mag": RNG.random((300, 2)),
            "saturated": RNG.random(300) < 0.5,
            "type": RNG.choice(["star", "galaxy"], 300),
        }
    )


@pytest.mark.parametrize("form", ["table", "qtable", "a.fits", "a.fits.gz", "masks", "read", "hdu"])
def test_every_form_gives_the_tables_values(whole, stars, tmp_path, form):
    path = tmp_path / (form if "." in form else "a.fits")
    stars.write(path, **{"serialize_method": "data_mask"} if form == "masks" else {})
    with fits.open(path) as hdus:
        forms = {"table": stars, "qtable": QTable(stars), "read": Table.read(path), "hdu": hdus[1]}
        block, rows = whole(forms.get(form, path), exclude="id", carry=["id", "type"])
    assert rows.layout.names == ("flux", "visits", "mag[0]", "mag[1]", "saturated")
    masked = [stars[name].astype(float).filled(np.nan) for name in ("flux", "visits")]
    np.testing.assert_array_equal(block.values, np.c_[*masked, stars["mag"], stars["saturated"]])
    assert list(block.extras.id) == list(stars["id"])
    assert list(block.extras.type) == list(stars["type"])


@pytest.mark.parametrize(("kind", "code"), [(fits.BinTableHDU, "I"), (fits.TableHDU, "I5")])
def test_null_is_compared_before_scaling(whole, tmp_path, kind, code):
    null = -1 if kind is fits.BinTableHDU else "-1"
    hdu = kind.from_columns([fits.Column("mag", code, null=null, array=[4, -1, -22])])
    hdu.writeto(path := tmp_path / "scaled.fits")
    fits.setval(path, "TSCAL1", value=0.5, ext=1)
    fits.setval(path, "TZERO1", value=10, ext=1)
    np.testing.assert_array_equal(whole(path)[0].values[:, 0], [12, np.nan, -1])


def test_every_kind_of_column_is_decoded_as_astropy_does(whole, tmp_path):
    numbers = np.array([3, 100, 7])
    columns = [fits.Column(code, code, array=numbers) for code in "BIJKED"]
    columns += [
        fits.Column("bits", "11X", array=np.ones((3, 11), bool)),
        fits.Column("image", "6E", dim="(2,3)", array=np.ones((3, 3, 2))),
        fits.Column("wave", "C", array=numbers),
        fits.Column("signed", "B", bzero=-128, array=numbers - 50.0),
        fits.Column("unsigned", "J", bzero=2**31, array=numbers.astype("u4") + 2**31),
        fits.Column("scaled", "E", bscale=2.0, array=numbers * 1.0),
    ]
    text = [fits.Column(code, code, array=numbers) for code in ("I4", "F6.1", "D12.4")]
    for hdu in fits.BinTableHDU.from_columns(columns), fits.TableHDU.from_columns(text):
        hdu.writeto(path := tmp_path / "all.fits", overwrite=True)
        block, rows = whole(path)
        assert {*hdu.columns.names} - {*rows.layout.names} <= {"bits", "image", "wave"}
        expected = [fits.getdata(path)[name] for name in rows.layout.names]
        np.testing.assert_array_equal(block.values.T, expected)


def test_one_of_several_tables_must_be_chosen(whole, tmp_path):
    spectra = fits.Column("spectrum", "PE()", array=[[1.0], [2.0, 3.0]])
    tables = [
        fits.BinTableHDU.from_columns([spectra, fits.Column("x", "D", array=[x, x])], name=name)
        for x, name in [(0.5, "DEEP"), (1.5, "WIDE")]
    ]
    fits.HDUList([fits.PrimaryHDU(), *tables]).writeto(path := tmp_path / "two.fits")
    with pytest.raises(DsomError, match="'1 DEEP', '2 WIDE'"):
        whole(path)
    for variable in "wide", 2:
        block, rows = whole(path, variable=variable)
        assert block.values.tolist() == [[1.5], [1.5]]
    tables[0].writeto(later := tmp_path / "one.fits")
    assert whole(later, rows.layout)[0].values.tolist() == [[0.5], [0.5]]


@pytest.mark.filterwarnings("ignore:File may have been truncated")
def test_what_is_no_whole_table_is_refused(whole, stars, tmp_path):
    fits.writeto(image := tmp_path / "image.fits", np.ones((3, 3)))
    with pytest.raises(DsomError, match="holds no table"):
        whole(image)
    stars.write(path := tmp_path / "short.fits")
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(DsomError, match="cut short"):
        whole(path, columns="flux")


@pytest.mark.parametrize("kind", ["u2", "u4", "u8"])
def test_a_masked_unsigned_column_is_read_as_astropy_wrote_it(whole, tmp_path, kind):
    counts = MaskedColumn(np.array([3, 7, 49727], kind), mask=[False, True, False])
    Table({"counts": counts}).write(path := tmp_path / "counts.fits")
    np.testing.assert_array_equal(whole(path)[0].values[:, 0], [3, np.nan, 49727])


@pytest.mark.parametrize(("null", "code"), [(32767, 65535), (-32768, 0), (0, 32768)])
def test_an_unsigned_null_may_be_the_number_as_stored(whole, tmp_path, null, code):
    column = fits.Column("counts", "I", bzero=2**15, array=np.uint16([32767, code]))
    fits.BinTableHDU.from_columns([column]).writeto(path := tmp_path / "counts.fits")
    fits.setval(path, "TNULL1", value=null, ext=1)
    np.testing.assert_array_equal(whole(path)[0].values[:, 0], [32767, np.nan])


@pytest.mark.parametrize("length", [10, 50_000])
def test_a_compressed_table_that_fails_its_checksum_is_refused(whole, tmp_path, length):
    Table({"flux": np.arange(float(length))}).write(plain := tmp_path / "stars.fits")
    stored = gzip.compress(plain.read_bytes(), compresslevel=0)
    right, wrong = (np.array(value, ">f8").tobytes() for value in (7, 9))
    (path := tmp_path / "stars.fits.gz").write_bytes(stored.replace(right, wrong))
    with pytest.raises(DsomError, match="CRC"):
        whole(path)
