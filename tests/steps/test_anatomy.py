"""Grids that come from a mask, the world's axes, a template or a dataset, checked by nibabel's world coordinates."""

import itertools

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine
from nibabel.eulerangles import euler2mat

import resizecli
from tests.support import json_lines, load_picture, noise, run, save_picture

SLOPES = np.array([2.0, -3.0, 5.0])


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "masks").mkdir()
    (tmp_path / "scans").mkdir()


def affine_of(spacing, angles=(0, 0, 0), origin=(-20, 11, 5)):
    return nib.affines.from_matvec(euler2mat(*angles) * spacing, origin)


def world_of(shape, affine):
    return apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))


def ramp(name, shape, affine):
    """Save a scan whose values tell where they lie."""
    nib.Nifti1Image((world_of(shape, affine) @ SLOPES).astype(np.float32), affine).to_filename(name)
    return nib.load(name)


def check_in_place(result, scan):
    """Check every value that lies well inside the scan."""
    world = world_of(result.shape, result.affine)
    index = apply_affine(np.linalg.inv(scan.affine), world)
    inside = ((index > 4) & (index < np.subtract(scan.shape, 5))).all(axis=-1)
    assert inside.sum() > 50
    assert np.abs(result.get_fdata() - world @ SLOPES)[inside].max() < 0.3


def box_mask(name, shape, affine, box):
    mask = np.zeros(shape, np.uint8)
    mask[box] = 3
    nib.Nifti1Image(mask, affine).to_filename(name)
    return mask


def test_a_crop_is_the_masks_box_and_its_margin():
    affine = affine_of((0.8, 1, 2.5), (0.2, 0, 0.1))
    scan = ramp("scans/a.nii.gz", (50, 40, 20), affine)
    box_mask("masks/a.nii.gz", scan.shape, affine, np.s_[20:25, 2:9, 8:10])
    command = "resize", "scans", "-o", "out", "--crop-to", "masks/{stem}{ext}", "--margin", 5, "--json"
    (line,) = json_lines(run(*command))
    wanted, result = scan.slicer[13:32, 0:14, 6:12], nib.load("out/a.nii.gz")
    assert np.array_equal(result.dataobj, wanted.dataobj)
    assert np.allclose(result.affine, wanted.affine, atol=1e-5)
    assert np.array(line["to_input"])[:3, 3].tolist() == [13, 0, 6]
    assert (line["recipe"]["crop_to"], line["recipe"]["margin"]) == ("masks/a.nii.gz", ["5"])


@pytest.mark.parametrize("angles", [(0, 0, 0), (np.pi, 0, np.pi / 2), (0.4, -0.3, 0.2)])
def test_a_mask_on_another_grid_crops_by_world_position(angles):
    scan = ramp("a.nii", (60, 60, 40), affine_of((1, 1, 1.5), origin=(-30, -30, -30)))
    affine = affine_of((2, 2, 3), angles, origin=euler2mat(*angles) @ (-14, -14, -15))
    inside = np.linalg.norm(world_of((15, 15, 11), affine) - (3, -2, 1), axis=-1) < 8
    nib.Nifti1Image(inside.astype(np.uint8), affine).to_filename("mask.nii")
    corners = np.argwhere(inside)[:, None] + list(itertools.product((-0.5, 0.5), repeat=3))
    index = apply_affine(np.linalg.inv(scan.affine) @ affine, corners.reshape(-1, 3))
    box = tuple(
        map(slice, np.floor(index.min(axis=0) + 0.501).astype(int), np.ceil(index.max(axis=0) + 0.499).astype(int))
    )
    assert np.array_equal(resizecli.open("a.nii").resize(crop_to="mask.nii"), scan.slicer[box].dataobj)


def test_scans_and_their_masks_are_sized_for_a_u_net_and_an_empty_mask_fails_alone():
    affine = affine_of((0.8, 0.8, 2))
    for name, box in (("a", np.s_[20:35, 22:30, 10:15]), ("empty", np.s_[:0])):
        scan = ramp(f"scans/{name}.nii.gz", (60, 60, 30), affine)
        box_mask(f"masks/{name}.nii.gz", scan.shape, affine, box)
    options = "--crop-to", "masks/{stem}{ext}", "--margin", 10, "--spacing", 1, "--pad-to-multiple", 16
    result = run("resize", "scans", "masks", "-r", "-o", "out", *options, status=1)
    assert result.stderr.count("masks/empty.nii.gz: the mask is empty, so there is nothing to crop to") == 2
    image, mask = nib.load("out/scans/a.nii.gz"), nib.load("out/masks/a.nii.gz")
    assert image.shape == mask.shape == (48, 32, 32)
    assert np.array_equal(image.affine, mask.affine)
    inside = mask.get_fdata() == 3
    assert inside.sum() == pytest.approx(15 * 8 * 5 * 0.8 * 0.8 * 2, rel=0.1)
    assert np.abs(image.get_fdata() - world_of(image.shape, image.affine) @ SLOPES)[inside].max() < 0.3


def test_margins_follow_the_oriented_axes_and_may_count_samples():
    affine = affine_of((2, 2, 2))
    ramp("a.nii", (30, 30, 30), affine)
    mask = box_mask("mask.nii", (30, 30, 30), affine, np.s_[10:12, 10:13, 10:14])
    image = resizecli.open("a.nii")
    assert image.resize(crop_to="mask.nii", orient="SAR", margin=(4, 0, 0)).size == (8, 3, 2)
    assert image.resize(crop_to=mask, margin="3px").size == (8, 9, 10)
    assert image.resize(crop_to=nib.load("mask.nii"), margin="1cm").size == (12, 13, 14)


def test_a_pictures_margin_is_in_samples_and_a_tree_finds_its_masks(tmp_path):
    picture, mask = noise((40, 60, 3), np.uint8), np.zeros((40, 60, 4), np.uint8)
    mask[..., 3], mask[10:20, 50:58, 1] = 255, 128
    save_picture(tmp_path / "scans/cats/a.png", picture)
    save_picture(tmp_path / "masks/cats/a.png", mask)
    run("resize", "scans", "-r", "-o", "out", "--crop-to", "masks/{dir}/{stem}.png", "--margin", 4)
    assert np.array_equal(load_picture("out/cats/a.png"), picture[6:24, 46:])


def test_a_mask_that_lies_elsewhere_is_refused():
    ramp("a.nii", (20, 20, 20), affine_of((1, 1, 1)))
    box_mask("far.nii", (20, 20, 20), affine_of((1, 1, 1), origin=(500, 0, 0)), np.s_[:])
    box_mask("past.nii", (60, 20, 20), affine_of((1, 1, 1)), np.s_[40:])
    for name in ("far.nii", "past.nii"):
        (line,) = run("resize", "a.nii", "-o", "b.nii", "--crop-to", name, status=1).stderr.splitlines()
        assert name in line
        assert "outside" in line


def test_a_mask_is_never_replaced_by_an_output():
    affine = affine_of((1, 1, 1))
    ramp("scans/a.nii", (9, 9, 9), affine)
    mask = box_mask("masks/a.nii", (9, 9, 9), affine, np.s_[2:4])
    run("resize", "scans", "-o", "masks", "--crop-to", "masks/{stem}{ext}", "--overwrite", status=2)
    assert np.array_equal(nib.load("masks/a.nii").dataobj, mask)


@pytest.mark.parametrize("options", ["", "--spacing 1.5", "--scale 1/2", "--orient LIA --spacing 1 --canvas 96"])
def test_deoblique_holds_the_whole_scan_on_the_worlds_axes(options):
    scan = ramp("a.nii", (40, 44, 24), affine_of((1.2, 1.2, 2), (0.3, -0.2, 0.25)))
    (line,) = json_lines(run("resize", "a.nii", "-o", "b.nii", "--deoblique", *options.split(), "--json"))
    result = nib.load("b.nii")
    assert np.count_nonzero(result.affine[:3, :3]) == 3
    assert "".join(nib.aff2axcodes(result.affine)) == ("LIA" if "LIA" in options else "RAS")
    assert np.allclose(scan.affine @ line["to_input"], result.affine, atol=1e-4)
    check_in_place(result, scan)
    corners = list(itertools.product(*((0, length - 1) for length in scan.shape)))
    index = apply_affine(np.linalg.inv(result.affine) @ scan.affine, corners)
    assert (index > -0.5).all()
    assert (index < np.subtract(result.shape, 0.5)).all()
    assert np.abs(index.mean(axis=0) - np.subtract(result.shape, 1) / 2).max() <= 0.51
    assert options or np.allclose(result.header.get_zooms(), (1.2, 1.2, 2))


def test_deoblique_leaves_a_straight_scan_and_refuses_a_picture(tmp_path):
    ramp("a.nii", (9, 9, 9), affine_of((1, -1, 2)))
    image = resizecli.open("a.nii")
    assert np.array_equal(image.resize(deoblique=True, scale=0.5), image.resize(scale=0.5))
    with pytest.raises(resizecli.ResizeError, match="is for volumes"):
        resizecli.open(save_picture(tmp_path / "a.png", noise((8, 8), np.uint8))).resize(deoblique=True)


def test_like_with_a_spacing_keeps_the_templates_field_of_view():
    scan = ramp("a.nii", (50, 50, 40), affine_of((1.1, 1.1, 1.4), (0.1, 0.2, 0), origin=(-25, -25, -25)))
    template = ramp("mni.nii.gz", (36, 44, 36), affine_of((-1, 1, 1), origin=(18, -22, -18)))
    (line,) = json_lines(run("resize", "a.nii", "-o", "b.nii", "--like", "mni.nii.gz", "--spacing", 2, "--json"))
    result = nib.load("b.nii")
    assert result.shape == (18, 22, 18)
    assert np.allclose(result.affine[:3, :3], np.diag([-2, 2, 2]))
    for edge in (lambda image: [-0.5] * 3, lambda image: np.subtract(image.shape, 0.5)):
        assert np.allclose(apply_affine(result.affine, edge(result)), apply_affine(template.affine, edge(template)))
    check_in_place(result, scan)
    assert (line["recipe"]["like"], line["recipe"]["spacing"]) == ("mni.nii.gz", [2])


PLANES = {"axial": [0, 1, 2], "coronal": [0, 2, 1], "sagittal": [1, 2, 0]}


def test_the_median_is_taken_along_the_stored_axes():
    for (name, order), thickness in zip(PLANES.items(), (3, 4, 5), strict=True):
        ramp(f"scans/{name}.nii", (24, 24, 8), nib.affines.from_matvec(np.eye(3)[:, order] * (0.5, 0.5, thickness)))
    result = run("resize", "scans", "-o", "out", "--spacing", "median", "--orient", "RAS")
    assert "0.5x0.5x4 mm along each scan's stored axes" in result.stderr
    zooms = [nib.load(f"out/{name}.nii").header.get_zooms() for name in PLANES]
    assert zooms == [(0.5, 0.5, 4), (0.5, 4, 0.5), (4, 0.5, 0.5)]


def test_a_median_that_is_finest_everywhere_is_refused():
    for name, order in PLANES.items():
        ramp(f"scans/{name}.nii", (9, 9, 9), affine_of(np.array([0.5, 0.5, 4])[np.argsort(order)]))
    (line,) = run("resize", "scans", "-o", "out", "--spacing", "median", status=1).stderr.splitlines()
    assert "along different stored axes" in line


def test_a_bare_margin_on_a_microscopes_image_is_a_slip():
    image = resizecli.open(noise((40, 40), np.uint8), spacing="0.5um")
    mask = np.pad(np.ones((4, 4)), 18)
    assert image.resize(crop_to=mask, margin="2um").size == (12, 12)
    with pytest.raises(resizecli.ResizeError, match="did you mean margin='2um'"):
        image.resize(crop_to=mask, margin=2)
