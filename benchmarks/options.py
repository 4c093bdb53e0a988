"""Each option, from file to file in one process, beside the plain resize of the same file."""

import shutil
from collections.abc import Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

import resizecli
from benchmarks.file_to_file import PHOTO_SIZE, SCAN_AFFINE, beside, scratch, write_oblique_grid
from benchmarks.inputs import PORTRAIT, ct, cut_out, display_p3, organs, write_photo, write_scan
from benchmarks.timing import OURS, Row, race
from resizecli.resample import method
from resizecli.run.options import OPTIONS, TARGETS

Keywords = dict[str, Any]
SCAN_SHAPE = (512, 512, 100)


def each(name: str, *values: object, **others: object) -> list[Keywords]:
    return [{name: value, **others} for value in values]


def switches(*names: str) -> list[Keywords]:
    return [{name: True} for name in names]


# A case without a target of its own takes that of the plain resize. Each makes about as many samples as that does.
PHOTO = (
    *({"scale": "1/4"}, {"size": "750x1000"}, {"cover": 864}, {"short_side": 756}, {"like": "reference.png"}),
    *(
        {"auto_orient": False},
        {"region": "2700x3600+150+200"},
        {"modcrop": 32},
        {"scale": 0.251, "output_size": "759x1012"},
    ),
    *each("fill", None, "white", "edge", "min", canvas=1008),
    *({"area": 762048}, {"buckets": "864x864,768x1024"}, {"pad_to_multiple": 64}),
    *each("kernel", *(name for name in method.KERNELS if name != "sum")),  # A JPEG cannot hold sums.
    *each("match", *method.matches()),
    *each("padding", "wrap", "zero", "exclude"),
    *({"kernel": "gaussian", "sigma": 0.5}, {"scale": "1/4", "kernel_file": "blur.npy"}, {"antialias": False}),
    *each("colour", "rgb", "grey"),
    *({"dtype": "uint16", "format": "tif"}, {"dtype": "float32", "format": "tif"}, {"window": "auto"}),
    *switches("align_corners", "draft", "clamp", "linear_light", "keep_metadata", "strip", "strip_location"),
    *({"quality": 100}, {"pyramid": True, "quality": 90, "format": "tif"}, {"jobs": 1}, {"max_memory": "200MB"}),
)
ALPHA = (
    *each("match", "pillow", "torch", "opencv"),
    *each("kernel", "nearest", "lanczos3", "bspline"),
    *each("colour", "rgb", "grey"),
    *each("compression", 0, 9),
    *switches("linear_light", "clamp"),
    *({"dtype": "uint16"}, {"canvas": 512, "fill": "transparent"}, {"format": "jpg"}),
)
SCAN = (
    *({"scale": "0.7x0.7x2"}, {"spacing": "finest"}, {"like": "reference.nii"}, {"like": "oblique.nii"}),
    *({"like": "reference.nii", "spacing": 1}, {"crop_to": "organs.nii", "margin": 10}, {"kernel": "sum"}),
    *each("orient", "LPS", "LIA"),
    *({"input_spacing": "0.71x0.71x2"}, {"region": "480x480x96+16+16+2"}, {"modcrop": 8}),
    *each("fill", None, "min", "edge", canvas="384x384x192"),
    *each("kernel", "nearest", "linear", "lanczos3", "gaussian", "bspline", "bspline,bspline,nearest"),
    *each("match", "itk", "monai", "nnunet", "scipy", "skimage", "torch"),
    *each("padding", "wrap", "zero", "exclude"),
    *each("window", "40/400", "auto"),
    *each("nodata", -1024, "none"),
    *each("dtype", "float32", "uint8"),
    *({"antialias": False}, {"labels": False}, {"clamp": True}, {"strip": True}),
    *each("compression", None, 6, format="nii.gz"),
    *({"format": "zarr"}, {"format": "zarr", "pyramid": True}, {"format": "zarr", "chunks": 32}),
    *({"jobs": 1}, {"max_memory": "200MB"}),
)
LABELS = (
    *({"labels": True}, {"masks": "*.nii"}, {"labels": False}, {"like": "oblique.nii"}),
    *each("kernel", "nearest", "linear"),
    *each("match", "itk", "nnunet"),
    *({"orient": "LIA"}, {"canvas": "256x256x128"}, {"dtype": "uint16"}, {"format": "zarr", "pyramid": True}),
)
SCORES = ({"argmax": True},)


def _run(path: Path, keywords: Keywords) -> None:
    calls: dict[str, Keywords] = {"open": {}, "resize": {}, "save": {}}
    for name, value in keywords.items():
        calls[OPTIONS[name].calls[0]][name] = value
    out = beside(Path("out", f"a.{keywords.get('format', path.suffix[1:])}"))
    resizecli.open(path, **calls["open"]).resize(**calls["resize"]).save(out, **calls["save"])


def _survey(what: str, path: Path, plain: Keywords, cases: tuple[Keywords, ...], rounds: int) -> Iterator[Row]:
    for case in cases:
        keywords = case if any(target.name in case for target in TARGETS) else plain | case
        contenders = {OURS: partial(_run, path, keywords), "the plain resize": partial(_run, path, plain)}
        spelt = ", ".join(f"{name}={value}" for name, value in case.items() if value is not None)
        with chdir(path.parent):
            rows = race(f"{what}: {spelt}", contenders, rounds)
        shutil.rmtree(path.with_name("out"))
        yield from rows


def photo_options(rounds: int = 2) -> Iterator[Row]:
    with scratch() as folder:
        PIL.Image.new("RGB", (756, 1008)).save(folder / "reference.png")
        np.save(folder / "blur.npy", np.outer(np.hanning(12), np.hanning(12)) / np.hanning(12).sum() ** 2)
        path = write_photo(folder / "photo.jpg", PHOTO_SIZE, PORTRAIT, display_p3())
        yield from _survey("a phone's JPEG", path, {"fit": 1008}, PHOTO, rounds)


def alpha_options(rounds: int = 2) -> Iterator[Row]:
    with scratch() as folder:
        PIL.Image.fromarray(cut_out(2040, 1356)).save(folder / "cut_out.png")
        yield from _survey("an RGBA PNG", folder / "cut_out.png", {"scale": "1/4"}, ALPHA, rounds)


def scan_options(rounds: int = 2) -> Iterator[Row]:
    with scratch() as folder:
        write_scan(folder / "reference.nii", np.zeros((358, 358, 200), np.uint8), np.eye(4))
        write_oblique_grid(folder / "oblique.nii", (358, 358, 200), SCAN_SHAPE)
        write_scan(folder / "organs.nii", organs(SCAN_SHAPE), SCAN_AFFINE)
        path = write_scan(folder / "ct.nii", ct(SCAN_SHAPE), SCAN_AFFINE)
        yield from _survey("a CT", path, {"spacing": 1}, SCAN, rounds)


def label_options(rounds: int = 2) -> Iterator[Row]:
    with scratch() as folder:
        write_oblique_grid(folder / "oblique.nii", (239, 239, 133), SCAN_SHAPE)
        path = write_scan(folder / "organs.nii", organs(SCAN_SHAPE), SCAN_AFFINE)
        yield from _survey("a label map", path, {"spacing": 1.5}, LABELS, rounds)
        np.save(folder / "scores.npy", np.random.default_rng(0).random((12, 64, 96, 96), np.float32))
        yield from _survey("class scores", folder / "scores.npy", {"axes": "CZYX", "scale": 1.5}, SCORES, rounds)
