import shlex

import numpy as np
import PIL.Image
import pytest

from tests.support import MATLAB, json_lines, load_picture, needs_shared, noise, run, save_picture

PIXELS = noise((37, 45, 3), np.uint8)


def by_pillow():
    return np.asarray(PIL.Image.fromarray(PIXELS).resize((19, 14), PIL.Image.Resampling.LANCZOS))


def by_torch():
    torch = pytest.importorskip("torch")
    batch = torch.from_numpy(PIXELS).permute(2, 0, 1)[None]
    result = torch.nn.functional.interpolate(batch, (14, 19), mode="bicubic", antialias=True, align_corners=True)
    return result[0].permute(1, 2, 0).numpy()


def identified(folder, resized, *options, status=0):
    save_picture(folder / "the original.png", PIXELS)
    save_picture(folder / "small.png", resized)
    return run("identify", "the original.png", "small.png", *options, cwd=folder, status=status)


@needs_shared
@pytest.mark.parametrize(("name", "factor"), [("butterfly", 2), ("bird", 3), ("woman", 4)])
def test_the_rcan_set_is_matlab_with_replicated_edges(name, factor):
    pair = (MATLAB / "rcan" / f"{name}_{kind}_x{factor}.png" for kind in ("HR", "LRBI"))
    best, second, *_ = json_lines(run("identify", *pair, "--json"))
    assert [best[key] for key in ("match", "kernel", "antialias", "padding")] == ["matlab", "cubic", True, "replicate"]
    assert best["differing"] == 0 < second["differing"]


@pytest.mark.parametrize(("make", "match", "kernel"), [(by_pillow, "pillow", "lanczos3"), (by_torch, "torch", "cubic")])
def test_the_printed_command_reproduces_the_file(tmp_path, make, match, kernel):
    *_, verdict, command = identified(tmp_path, make()).stdout.decode().splitlines()
    assert verdict.startswith(f"exact: {match} {kernel}")
    run(*shlex.split(command)[1:], cwd=tmp_path)
    assert np.array_equal(load_picture(tmp_path / "reproduced.png"), make())


@pytest.mark.parametrize(("kernel", "size"), [("linear", (31, 20)), ("lanczos4", (19, 14))])
def test_opencv_is_named(tmp_path, kernel, size):
    cv2 = pytest.importorskip("cv2")
    resized = cv2.resize(PIXELS, size, interpolation=getattr(cv2, f"INTER_{kernel.upper()}"))
    result = identified(tmp_path, resized, "--json")
    best = json_lines(result)[0]
    assert (best["match"], best["kernel"]) == ("opencv", kernel)
    assert f"within one level: opencv {kernel}" in result.stderr


def test_a_resizer_that_passed_over_the_orientation_is_found(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    save_picture(tmp_path / "phone.png", PIXELS, exif=exif)
    save_picture(tmp_path / "small.png", by_pillow())
    best = json_lines(run("identify", "phone.png", "small.png", "--json", cwd=tmp_path))[0]
    assert (best["match"], best["differing"]) == ("pillow", 0)
    assert best["command"].endswith("--no-auto-orient")


def test_a_tie_is_said(tmp_path):
    assert b"candidates tie" in identified(tmp_path, PIXELS.repeat(2, axis=0).repeat(2, axis=1)).stdout


def test_a_retouched_file_is_said_to_be_inexact(tmp_path):
    retouched = by_pillow().copy()
    retouched[3, 3] ^= 1
    assert b"no candidate is exact; the closest is pillow lanczos3" in identified(tmp_path, retouched).stdout


def test_other_channels_are_refused(tmp_path):
    assert "channels" in identified(tmp_path, by_pillow()[..., 0], status=1).stderr
