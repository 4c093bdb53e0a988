"""Uneven and tilted slices, sampled by true position. A linear function of position must come out as itself."""

import re

import nibabel
import numpy as np
import pytest

import resizecli
from resizecli import ResizeError
from resizecli.formats import files
from resizecli.pipeline.recipe import Recipe
from resizecli.pipeline.resize import resize
from resizecli.sources.planner import Demand
from resizecli.sources.source import UNLIMITED
from tests.batch.conftest import command  # noqa: F401
from tests.formats.dicom_support import AXIAL, TILTED, pydicom, write_slices
from tests.formats.volume_support import LPS, itk
from tests.support import CORPUS, needs_shared, noise

GAPS, ODD_GAPS = [0, 1, 2, 3, 5, 7], [0, 4.22, 5.36, 12.74, 20.12]
SLOPES = np.array([3, 20, 50])


def scan(folder, heights, orientation=AXIAL, shape=(40, 16)):
    """Write slices whose values are a linear function of their place in the patient."""
    y, x = np.indices(shape)
    in_plane = x[..., None] * orientation[:3] + y[..., None] * orientation[3:]
    volume = np.array([(in_plane + np.array([10, 20, z])) @ SLOPES * 10 for z in heights]).round().astype("i2")
    return write_slices(folder / "ct", volume, heights, ImageOrientationPatient=orientation)


def assert_true_places(image, heights, orientation=AXIAL, shape=(40, 16), margin=2.5):
    """Check the samples that lie well inside the scan, and that the axes are square."""
    places = nibabel.affines.apply_affine(LPS @ image.affine, np.moveaxis(np.indices(image.size), 0, -1))
    x, y, z = np.linalg.solve(
        np.transpose([orientation[:3], orientation[3:], [0, 0, 1]]), (places - [10, 20, 0]).reshape(-1, 3).T
    )
    inside = (x > 3) & (x < shape[1] - 4) & (y > 4) & (y < shape[0] - 5)
    inside &= (z > min(heights) + margin - 1e-6) & (z < max(heights) - margin + 1e-6)
    assert inside.sum() > 20
    np.testing.assert_allclose(np.asarray(image).ravel()[inside], (places @ SLOPES * 10).ravel()[inside], atol=2)
    products = image.affine[:3, :3].T @ image.affine[:3, :3]
    np.testing.assert_allclose(products, np.diag(np.square(image.spacing)), atol=1e-6)


def test_slices_are_kept_and_gaps_are_filled(tmp_path):
    volume = noise((6, 4, 5), "u1").astype("i2") * 2
    image = resizecli.open(write_slices(tmp_path, volume, GAPS)).resize(spacing=1)
    expected = [*volume[:4], (volume[3] + volume[4]) // 2, volume[4], (volume[4] + volume[5]) // 2, volume[5]]
    np.testing.assert_array_equal(np.asarray(image).T, expected, strict=True)
    np.testing.assert_allclose(LPS @ image.affine, nibabel.affines.from_matvec(np.eye(3), [10, 20, 0]), atol=1e-12)
    (note,) = image.notes
    assert (note.code, "gaps of 1 to 2 mm" in note.message) == ("uneven-slices", True)


@pytest.mark.parametrize("orientation", [AXIAL, TILTED], ids=["upright", "tilted"])
@pytest.mark.parametrize(
    ("options", "margin"),
    [
        ({"spacing": 0.5}, 0),
        ({"spacing": (1, 1, 2)}, 4),
        ({"spacing": 1, "orient": "SAR"}, 0),
        ({"spacing": 1, "orient": "IRP", "canvas": 14}, 0),
        ({"spacing": 1, "match": "itk"}, 0),
    ],
)
def test_uneven_slices_land_at_their_true_places(tmp_path, orientation, options, margin):
    image = resizecli.open(scan(tmp_path, ODD_GAPS, orientation)).resize(**options)
    assert_true_places(image, ODD_GAPS, orientation, margin=margin)


def test_a_region_of_uneven_slices(tmp_path):
    image = resizecli.open(scan(tmp_path, ODD_GAPS))
    assert_true_places(image.resize(region="16x40x3+0+0+1", spacing=1), ODD_GAPS[1:4], margin=0)
    assert (LPS @ image.resize(region="16x40x1+0+0+2").affine)[2, 3] == pytest.approx(ODD_GAPS[2])


@pytest.mark.parametrize("angle", [0, 0.4])
def test_uneven_slices_onto_a_reference(tmp_path, angle):
    affine = LPS @ nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(x=angle) * [1, 1, -1], [12, 25, 15])
    image = resizecli.open(scan(tmp_path, ODD_GAPS, TILTED)).resize(
        like=resizecli.open(np.zeros((9, 20, 12)), affine=affine)
    )
    np.testing.assert_allclose(image.affine, affine)
    assert_true_places(image, ODD_GAPS, TILTED)


def test_labels_come_from_the_nearest_slice(tmp_path):
    volume = np.array([10, 20, 70, 90], "u1")[:, None, None] * np.ones((4, 4), "u1")
    image = resizecli.open(write_slices(tmp_path, volume, [0, 1, 4, 9])).resize(spacing=1, labels=True)
    assert np.asarray(image)[0, 0].tolist() == [10, 20, 20, 70, 70, 70, 70, 90, 90, 90]


def test_regions_agree_with_the_whole(tmp_path):
    folder = write_slices(tmp_path, noise((5, 9, 8), "i2"), ODD_GAPS, ImageOrientationPatient=TILTED)
    samples = resize(files.read(folder), Recipe("spacing", (1.5,))).image.samples
    _, rows, columns = samples.shape
    with samples.open(Demand((1, rows, columns), samples.shape[0], True), UNLIMITED) as read:
        planes = [read((range(z, z + 1), range(rows), range(columns))) for z in range(samples.shape[0])]
    np.testing.assert_array_equal(np.concatenate(planes), samples.read())


def test_no_average_spacing_is_ever_shown_or_written(tmp_path, command):  # noqa: F811
    image = resizecli.open(scan(tmp_path, GAPS))
    assert "--spacing" in command("resize ct -o a.nii --scale 1/2", status=1).messages
    (record,) = command("info ct --json").records
    assert (record["spacing"], record["affine"]) == ([1, 1, None], None)
    (record,) = command("resize ct -o a.nii --spacing 1 --json").records
    assert (record["to_input"], record["grid"], record["size"]) == (None, {}, [16, 40, 8])
    np.testing.assert_allclose(record["affine"], nibabel.load(tmp_path / "a.nii").affine, atol=1e-6)
    for use in (lambda: image.save(tmp_path / "b.nii"), image.to_nibabel, lambda: image.resize(like=image)):
        with pytest.raises(ResizeError, match="unevenly spaced"):
            use()


def test_an_even_tilt_stays_and_its_note_gives_square_axes(tmp_path, command):  # noqa: F811
    heights = range(0, 20, 4)
    scan(tmp_path, heights, TILTED)
    advice = re.search("--spacing .*", command("resize ct -o a.nii --spacing 1x1x4").messages)[0]
    np.testing.assert_allclose(nibabel.load(tmp_path / "a.nii").affine[:3, 2], [0, 0, 4], atol=1e-6)
    (record,) = command(f"resize ct -o b.nii --json {advice}").records
    assert record["notes"] == []
    assert_true_places(resizecli.open(tmp_path / "b.nii"), heights, TILTED, margin=0)
    np.testing.assert_allclose(resizecli.open(tmp_path / "ct").affine @ record["to_input"], record["affine"], atol=1e-9)
    assert itk().ReadImage(str(tmp_path / "b.nii")).GetSpacing() == pytest.approx((1, 1, 3.84))


@needs_shared
def test_the_corpus_scan_keeps_its_first_and_last_slice():
    ndimage, folder = pytest.importorskip("scipy.ndimage"), CORPUS / "dicom/ct_tilt_uneven"
    image = resizecli.open(folder).resize(spacing=(0.4882812, 0.4882812, None), kernel="linear", dtype="float32")
    for name, z in [("13.dcm", 0), ("16.dcm", image.size[2] - 1)]:
        dataset = pydicom.dcmread(folder / name)
        corner = np.linalg.solve(LPS @ image.affine, [*dataset.ImagePositionPatient, 1])
        assert corner[2] == pytest.approx(z, abs=1e-3)
        expected = ndimage.shift(dataset.pixel_array.T.astype(float), corner[:2], order=1)
        np.testing.assert_allclose(np.asarray(image)[50:450, 50:450, z], expected[50:450, 50:450], atol=0.05)


@pytest.mark.parametrize(("thin", "spacing"), [(0.5, 2), (0.5, 4), (0.625, 2.5), (0.625, 5)])
def test_thin_slices_among_many_thick_ones_are_averaged(tmp_path, thin, spacing):
    heights = [*np.arange(0, 25, thin).tolist(), *range(25, 300, 5)]
    volume = np.zeros((len(heights), 2, 2), "i2")
    volume[1 : heights.index(25) : 2] = 1000
    image = resizecli.open(write_slices(tmp_path, volume, heights)).resize(spacing=(1, 1, spacing))
    np.testing.assert_allclose(np.asarray(image)[0, 0, 2], 500, atol=10)


def test_the_advice_for_a_tilt_gives_air_in_the_corners_and_still_antialiases(tmp_path, command):  # noqa: F811
    volume = np.full((6, 20, 16), -1000, "i2")
    volume[..., 1::2] = -800
    write_slices(tmp_path / "ct", volume, range(0, 24, 4), ImageOrientationPatient=TILTED)
    advice = re.search("--spacing .*", command("resize ct -o a.nrrd --spacing 2x2x4").messages)[0]
    assert "note" not in command(f"resize ct -o b.nii {advice}").messages
    result = itk().GetArrayFromImage(itk().ReadImage(str(tmp_path / "b.nii")))
    assert set(result[..., 2:-2].flat) == {-1000, -900}
    assert "--fill min" in command("resize ct -o c.nii --spacing 2x2x4 --match itk").messages
