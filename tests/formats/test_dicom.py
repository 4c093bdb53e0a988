import struct
import subprocess
import sys

import imagecodecs
import numpy as np
import pytest

from resizecli import formats
from resizecli.errors import ResizeError
from resizecli.formats.options import ReadOptions
from tests.formats.volume_support import (
    LPS,
    assert_same_places,
    itk,
    itk_affine,
    peer_read,
    ramp,
    save,
    subsampled,
)
from tests.support import CORPUS, needs_shared

pydicom = pytest.importorskip("pydicom")
uid = pydicom.uid

TURNED = [0.6, 0.8, 0, 0, 0, -1]


def item(**fields):
    dataset = pydicom.Dataset()
    dataset.update(fields)
    return dataset


def write(path, array, colour="MONOCHROME2", bits=None, packed=None, **fields):
    dataset = item(**{"SOPClassUID": uid.CTImageStorage, "Modality": "CT", "SeriesInstanceUID": "1.2.3"} | fields)
    dataset.set_pixel_data(array, colour, bits or 8 * array.itemsize)
    if packed:
        dataset.file_meta.TransferSyntaxUID, dataset.PixelData = (
            packed[0],
            pydicom.encaps.encapsulate(packed[1:]),
        )
    dataset.save_as(path, enforce_file_format=True)
    return path


def series(folder, heights, orientation=(1, 0, 0, 0, 1, 0), step=(0, 0, 1), last=None):
    """Slices whose names run against their positions."""
    for at, height in enumerate(heights):
        fields = {
            "ImageOrientationPatient": list(orientation),
            "ImagePositionPatient": (np.multiply(step, height) + np.array([10, 20, 30])).round(4).tolist(),
            "PixelSpacing": [0.5, 0.75],
            "SliceThickness": 3,
            "RescaleSlope": 1,
            "RescaleIntercept": -1024,
        }
        write(
            folder / f"IM{9 - at}",
            ramp(dtype="u2")[at],
            bits=12,
            **fields | (last or {} if at == len(heights) - 1 else {}),
        )
    return folder


def itk_read(path):
    names = itk().ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else str(path)
    image = itk().ReadImage(names)
    return itk().GetArrayFromImage(image), itk_affine(image)


def test_a_series_is_sorted_and_in_real_units(tmp_path):
    series(tmp_path, range(0, 12, 2), TURNED, (-0.8, 0.6, 0))
    affine = itk_read(tmp_path)[1]
    (tmp_path / "notes.txt").write_text("not DICOM")
    (tmp_path / "._IM9").write_bytes(bytes(128) + b"DICM")
    report = item(SOPClassUID=uid.BasicTextSRStorage, SOPInstanceUID="1.2.9")
    report.save_as(tmp_path / "report", implicit_vr=True, enforce_file_format=True)
    image = formats.read(tmp_path, ReadOptions(threads=2))
    np.testing.assert_array_equal(image.samples.read(), ramp() - 1024, strict=True)
    assert image.geometry.spacing == pytest.approx({"X": 0.75, "Y": 0.5, "Z": 2})
    assert (image.axes, image.samples.streams, image.oddities) == ("ZYX", True, ())
    assert_same_places(affine, image)


def test_each_slice_has_its_own_slope(tmp_path):
    image = formats.read(series(tmp_path, range(6), last={"RescaleSlope": 0.5}))
    np.testing.assert_array_equal(image.samples.read(), ramp() * np.c_[[1] * 5 + [0.5]][..., None] - 1024)


def test_a_tilted_gantry_is_a_shear(tmp_path):
    image = formats.read(series(tmp_path, range(0, 12, 2), (1, 0, 0, 0, 0.96, -0.28)))
    assert_same_places(LPS @ [[0.75, 0, 0, 10], [0, 0.48, 0, 20], [0, -0.14, 2, 30], [0, 0, 0, 1]], image)
    assert "shear" in image.oddities[0]


def test_rounded_positions_are_even_enough(tmp_path):
    image = formats.read(series(tmp_path, np.round(np.arange(5) * 0.625, 2)))
    assert image.geometry.spacing["Z"] == pytest.approx(0.625)


@pytest.mark.parametrize(
    ("heights", "last", "cause"),
    [
        ([0, 1, 3, 4], None, "gap of 2 mm from 31 to 33, where others are 1 mm"),
        ([0, 0, 1, 1], None, "share the position 30"),
        ([0, 1, 2], {"SeriesInstanceUID": "1.2.4", "SeriesDescription": "scout"}, "2 DICOM series.*scout"),
        ([0, 1, 2], {"ImageOrientationPatient": TURNED}, "orientation"),
        ([0, 1, 2], {"PixelSpacing": [1, 1]}, "pixel spacing"),
        ([0, 1, 2], {"ImagePositionPatient": [15, 20, 32]}, "one line"),
        ([0, 1, 2], {"ImagePositionPatient": None}, "no positions"),
        ([0], {"ImageType": ["ORIGINAL", "PRIMARY", "MOSAIC"]}, "mosaic"),
        ([], None, "no DICOM image"),
    ],
)
def test_refusals(tmp_path, heights, last, cause):
    with pytest.raises(ResizeError, match=cause):
        formats.read(series(tmp_path, heights, last=last))


def test_a_slice_cut_short_is_not_passed_over(tmp_path):
    last = series(tmp_path, range(3)) / "IM7"
    whole = last.read_bytes()
    for length in range(132, len(whole), 7):
        last.write_bytes(whole[:length])
        with pytest.raises((ValueError, OSError, struct.error, pydicom.errors.BytesLengthException)):
            formats.read(tmp_path).samples.read()


def test_an_enhanced_multi_frame_file(tmp_path):
    heights = [4, 0, 2, 10, 8, 6]
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        PixelMeasuresSequence=[item(PixelSpacing=[0.5, 0.75])],
        PixelValueTransformationSequence=[item(RescaleSlope=2, RescaleIntercept=1)],
    )
    each = [item(PlanePositionSequence=[item(ImagePositionPatient=[1, 2, z])]) for z in heights]
    array = ramp()[np.floor_divide(heights, 2)]
    path = write(
        tmp_path / "a.dcm",
        array,
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=each,
    )
    image = formats.read(path)
    np.testing.assert_array_equal(image.samples.read(), 2 * ramp() + 1)
    assert_same_places(LPS @ [[0.75, 0, 0, 1], [0, 0.5, 0, 2], [0, 0, 2, 0], [0, 0, 0, 1]], image)


def test_a_cine_loop_is_a_time_series(tmp_path):
    image = formats.read(write(tmp_path / "a.dcm", ramp(), FrameTime=40))
    assert (image.axes, image.time_step, image.geometry) == ("TYX", 0.04, None)


def test_old_files_without_a_preamble(tmp_path):
    for path in list(series(tmp_path, range(6)).iterdir()):
        dataset = pydicom.Dataset(pydicom.dcmread(path))
        pydicom.dcmwrite(path, dataset, implicit_vr=True, little_endian=True)
        assert b"DICM" not in path.read_bytes()
    np.testing.assert_array_equal(formats.read(tmp_path).samples.read(), ramp() - 1024)


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGLosslessSV1, lambda bits: imagecodecs.jpeg8_encode(bits, lossless=True, bitspersample=12)),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (
            uid.JPEG2000Lossless,
            lambda bits: imagecodecs.jpeg2k_encode(bits, codecformat="j2k", bitspersample=12),
        ),
    ],
)
def test_signed_values_through_unsigned_codecs(tmp_path, syntax, encode):
    array = ramp((32, 32)) - 500
    path = write(tmp_path / "a.dcm", array, bits=12, packed=[syntax, bytes(encode(array.view("u2") & 0xFFF))])
    np.testing.assert_array_equal(formats.read(path).samples.read(), array, strict=True)


def test_lossy_colour_becomes_rgb(tmp_path):
    array = np.full((16, 16, 3), (200, 40, 90), "u1")
    packed = [uid.JPEGBaseline8Bit, bytes(imagecodecs.jpeg8_encode(array, 95))]
    image = formats.read(write(tmp_path / "a.dcm", array, "YBR_FULL", packed=packed))
    assert (image.axes, image.colour) == ("YXS", "rgb")
    np.testing.assert_allclose(image.samples.read().astype(int), array, atol=2)


def test_a_palette_becomes_rgb(tmp_path):
    table = ramp((3, 256), "<u2") * 80
    fields = {}
    for name, entries in zip(("Red", "Green", "Blue"), table, strict=True):
        fields[f"{name}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        fields[f"{name}PaletteColorLookupTableData"] = entries.tobytes()
    image = formats.read(write(tmp_path / "a.dcm", ramp((4, 6), "u1"), "PALETTE COLOR", **fields))
    np.testing.assert_array_equal(image.samples.read(), table.T[ramp((4, 6))], strict=True)


def test_without_pydicom_the_error_gives_the_install_command(tmp_path):
    code = "import sys, pathlib, resizecli.formats as f; sys.modules['pydicom'] = None; f.read(pathlib.Path())"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "pip install '.[dicom]'" in result.stderr.splitlines()[-1]


REFUSED = {"ct_tilt_uneven": "unevenly spaced", "siemens_mosaic_0.dcm": "mosaic"}


@needs_shared
@pytest.mark.parametrize("path", sorted(CORPUS.glob("dicom/*")), ids=lambda path: path.name)
def test_the_corpus_reads_as_simpleitk_reads_it(tmp_path, path):
    if path.name in REFUSED:
        with pytest.raises(ResizeError, match=REFUSED[path.name]):
            formats.read(path)
        return
    image = formats.read(path)
    array, affine = itk_read(path)
    if path.name == "rtdose.dcm":  # SimpleITK leaves a dose unscaled
        array = array * float(pydicom.dcmread(path).DoseGridScaling)
    np.testing.assert_allclose(image.samples.read(), array.squeeze(), rtol=1e-12)
    if image.geometry and image.geometry.placed:
        assert_same_places(affine, image)
        for suffix in (".nii.gz", ".nrrd", ".mha", ".mgz"):
            save(subsampled(image), tmp_path / f"a{suffix}")
            assert_same_places(peer_read(tmp_path / f"a{suffix}")[1], subsampled(image))
