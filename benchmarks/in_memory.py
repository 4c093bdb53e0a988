"""Arrays in memory. resizecli is cubic and antialiased unless a row says otherwise."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import cykooz_resizer as fir
import numpy as np
import PIL.Image
import scipy.ndimage
import SimpleITK
import skimage.transform
import tinybrain
import torch
import volresample
from torch.nn import functional

import resizecli
from benchmarks.inputs import ATLAS, Array, atlas, ct, cut_out, is_at_hand, mixed_photos, photo
from benchmarks.timing import FLOOR, OURS, Row, race
from resizecli import compat, imresize, imresize3
from resizecli.threads import usable_cores

FIR = "fast_image_resize"


def _fast_image_resize(array: Array, size: tuple[int, int], kernel: str = "cubic", alpha: bool = False) -> Callable:
    channels = f"x{array.shape[2]}" if array.ndim == 3 else ""
    kind = fir.PixelType[f"U{8 * array.itemsize}{channels}"]
    source, result = fir.ImageData(*array.shape[1::-1], kind, array.tobytes()), fir.ImageData(*size[::-1], kind)
    filter = fir.FilterType[{"cubic": "catmull_rom", "linear": "bilinear"}.get(kernel, kernel)]
    options = fir.ResizeOptions(
        fir.ResizeAlg.convolution(filter), alpha, thread_pool=fir.ResizerThreadPool(usable_cores())
    )
    return partial(fir.Resizer().resize, source, result, options)


def _copy(array: Array, size: tuple[int, ...]) -> Callable:
    """Copy the larger of the input and the result, on one thread."""
    source = np.ones(max(array.size, math.prod((*size, *array.shape[len(size) :]))), array.dtype)
    return partial(np.copyto, np.ones_like(source), source)


def _picture(width: int, height: int, size: tuple[int, int], calls: int = 8, target: float | None = None) -> list[Row]:
    array = photo(width, height)
    tensor = torch.from_numpy(array).permute(2, 0, 1)[None]
    contenders = {
        OURS: partial(imresize, array, size=size),
        FIR: _fast_image_resize(array, size),
        "torch": partial(functional.interpolate, tensor, size, mode="bicubic", antialias=True),
        "Pillow": partial(PIL.Image.fromarray(array).resize, size[::-1], PIL.Image.Resampling.BICUBIC),
        FLOOR: _copy(array, size),
    }
    return race(f"RGB {width}x{height} to {size[1]}x{size[0]}", contenders, 4, calls, {FIR: target} if target else None)


def pictures() -> Iterator[Row]:
    yield from _picture(2040, 1356, (339, 510))
    yield from _picture(4000, 3000, (810, 1080))
    yield from _picture(1920, 1080, (2160, 3840))


def small_pictures() -> Iterator[Row]:
    yield from _picture(500, 375, (256, 341), calls=100, target=0.8)
    yield from _picture(64, 64, (32, 32), calls=100, target=1.5)


def new_sizes(count: int = 300) -> Iterator[Row]:
    """There are more sizes than any cache holds, so each is new in every round."""
    work = []
    for array in mixed_photos(count, 280, 900):
        size = tuple(256 * side // min(array.shape[:2]) for side in array.shape[:2])
        work.append((array, torch.from_numpy(array).permute(2, 0, 1)[None], size))

    def ours(**options: object) -> None:
        for array, _, size in work:
            imresize(array, size=size, threads=1, **options)

    def theirs() -> None:
        for _, tensor, size in work:
            functional.interpolate(tensor, size, mode="bicubic", antialias=True)

    def copies() -> None:
        for array, _, _ in work:
            array.copy()

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    for how, options in (
        ("", {}),
        (", as Pillow", {"match": "pillow"}),
        (", as torch", {"match": "torch", "kernel": "cubic", "antialias": True}),
        (", as OpenCV", {"match": "opencv"}),
    ):
        contenders = {OURS: partial(ours, **options), "torch": theirs, FLOOR: copies}
        yield from race(f"{count} pictures of new sizes, one thread{how}", contenders, 5, targets={"torch": 0.8})
    torch.set_num_threads(threads)


def _simpleitk(
    array: Array, size: tuple[int, ...], interpolator: int = SimpleITK.sitkLinear, turn: float = 0
) -> Callable:
    image = SimpleITK.GetImageFromArray(array)
    spacing = np.divide(array.shape, size)[::-1]
    rotation = SimpleITK.Euler3DTransform([n / 2 for n in array.shape[::-1]], 0, 0, turn)
    transform = rotation if turn else SimpleITK.Transform()
    return partial(SimpleITK.Resample, image, size[::-1], transform, interpolator, spacing / 2 - 0.5, spacing)


def _against_trilinear(array: Array, size: tuple[int, ...]) -> dict[str, Callable]:
    tensor = torch.from_numpy(np.ascontiguousarray(array, np.float32))[None, None]  # torch has no int16 kernel
    return {
        OURS: partial(imresize3, array, size=size),
        "torch trilinear": partial(functional.interpolate, tensor, size, mode="trilinear"),
        FLOOR: _copy(array, size),
    }


def volumes() -> Iterator[Row]:
    for array, size in (
        (ct(), (358, 358, 200)),
        (ct((256, 256, 176)).astype(np.float32), (128, 128, 88)),
        (ct((91, 109, 91)).astype(np.float32), (182, 218, 182)),
    ):
        contenders = _against_trilinear(array, size) | {"SimpleITK linear": _simpleitk(array, size)}
        work = f"{array.dtype} {'x'.join(map(str, array.shape))} to {'x'.join(map(str, size))}"
        yield from race(work, contenders, rounds=3, calls=4)
    array, size = ct((256, 256, 176)).astype(np.float32), (128, 128, 88)
    contenders = {
        OURS: partial(imresize3, array, size=size, match="torch", kernel="linear"),
        "volresample linear": partial(volresample.resample, array, size, mode="linear"),
        FLOOR: _copy(array, size),
    }
    yield from race("float32 256x256x176 halved, torch's linear", contenders, rounds=4, calls=6)


def labels() -> Iterator[Row]:
    if not is_at_hand(ATLAS):
        return
    array = atlas()
    for kernel, how, targets in (
        ("linear", "as labels", {}),
        (None, "keeping each label's volume", {"tinybrain": 3.0}),
    ):
        contenders = {
            OURS: partial(imresize3, array, 1 / 2, labels=True, kernel=kernel),
            "tinybrain": partial(tinybrain.downsample_segmentation, array, (2, 2, 2)),
            FLOOR: _copy(array, ()),
        }
        yield from race(f"an atlas of {'x'.join(map(str, array.shape))} halved, {how}", contenders, 3, 3, targets)


def _through_image(image: resizecli.Image, **options: object) -> Callable:
    return lambda: np.asarray(image.resize(labels=False, **options))


def variants() -> Iterator[Row]:
    rgb, size = photo(4000, 3000), (810, 1080)
    rgba = np.dstack([rgb, rgb[::-1, :, 0]])
    for name, array, kernel in (
        ("grey", rgb[..., 0].copy(), "cubic"),
        ("four channels", rgba, "cubic"),
        ("uint16 RGB", rgb * np.uint16(257), "cubic"),
        *((f"RGB, {kernel}", rgb, kernel) for kernel in ("linear", "box", "lanczos3")),
    ):
        contenders = {
            OURS: partial(imresize, array, size=size, kernel=kernel),
            FIR: _fast_image_resize(array, size, kernel),
            FLOOR: _copy(array, size),
        }
        yield from race(f"12 MP {name}", contenders, rounds=3, calls=5)
    yield from race(
        "the int16 volume, Fortran order", _against_trilinear(np.asfortranarray(ct()), (358, 358, 200)), 3, 3
    )


def premultiplied() -> Iterator[Row]:
    rgb, size = photo(4000, 3000), (810, 1080)
    for alpha, rgba in (("a cut-out", cut_out(4000, 3000)), ("all translucent", np.dstack([rgb, rgb[::-1, :, 0]]))):
        blended = _through_image(resizecli.open(rgba, axes="YXS"), size=size[::-1])
        contenders = {OURS: blended, FIR: _fast_image_resize(rgba, size, alpha=True), FLOOR: _copy(rgba, size)}
        yield from race(f"12 MP RGBA, premultiplied, {alpha}", contenders, rounds=3, calls=5, targets={FIR: 1.5})


def operators() -> Iterator[Row]:
    array = photo(2040, 1356).astype(np.float32)
    tensor = torch.from_numpy(array).permute(2, 0, 1)[None]
    for taps, stride in ((21, 4), (7, 2)):
        kernel = np.random.default_rng(0).random((taps, taps))
        weights = torch.tensor(kernel, dtype=torch.float32).expand(3, 1, taps, taps).contiguous()
        convolve = partial(functional.conv2d, weight=weights, stride=stride, padding=(taps - stride + 1) // 2, groups=3)
        contenders = {
            OURS: partial(imresize, array, 1 / stride, kernel=kernel),
            "torch conv2d": partial(convolve, tensor.contiguous()),
            "torch conv2d, channels last": partial(convolve, tensor),
        }
        yield from race(f"{taps}x{taps} kernel at 1/{stride}, float32 RGB", contenders, rounds=3, calls=4)

    volume, turn = ct((256, 256, 176)), 0.3
    turned = np.eye(4)
    turned[:2, :2] = [[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]
    centre = np.array(volume.shape[::-1]) / 2
    turned[:3, 3] = centre - turned[:3, :3] @ centre
    image, grid = (resizecli.open(volume, axes="ZYX", affine=affine) for affine in (np.eye(4), turned))
    contenders = {
        OURS: _through_image(image, like=grid, fill=0),
        "SimpleITK B-spline": _simpleitk(volume, volume.shape, SimpleITK.sitkBSpline, turn),
    }
    yield from race("oblique grid, int16 256x256x176", contenders, rounds=2)


def splines() -> Iterator[Row]:
    array, size = np.random.default_rng(0).standard_normal((150, 256, 256), np.float32), (200, 180, 180)
    contenders = {
        OURS: partial(
            imresize3, array, size=size, kernel="bspline", antialias=False, match="skimage", padding="replicate"
        ),
        "scikit-image": partial(skimage.transform.resize, array, size, 3, "edge", anti_aliasing=False),
        "volresample cubic": partial(volresample.resample, array, size, mode="cubic"),
    }
    yield from race("float32 150x256x256 to 200x180x180, cubic spline", contenders, rounds=3, calls=2)

    scores = np.random.default_rng(0).standard_normal((20, 96, 96, 96)).astype(np.float16)

    def as_nnunet_exports() -> Array:
        resized = np.empty((20, 180, 180, 180), np.float16)
        for number, channel in enumerate(scores.astype(float)):
            resized[number] = skimage.transform.resize(channel, resized.shape[1:], 1, "edge", anti_aliasing=False)
        return resized.argmax(0)

    ours = partial(imresize3, scores, size=180, axes=(1, 2, 3), kernel="linear", match="nnunet", argmax_axis=0)
    contenders = {OURS: ours, "nnU-Net's steps": as_nnunet_exports}
    yield from race("20 classes of float16 96x96x96 to labels of 180x180x180", contenders, rounds=2)


def long_line(length: int = 100_000) -> Iterator[Row]:
    """Each call has a length of its own, as recordings do, so that no cache hides the cost of the tables."""
    rounds, line = 5, np.random.default_rng(0).standard_normal(length)

    def on_new_lengths(zoom: Callable) -> Callable:
        lines = (line[shortfall:] for shortfall in range(rounds))
        return lambda: zoom(next(lines), 0.5)

    contenders = {OURS: on_new_lengths(compat.zoom), "SciPy": on_new_lengths(scipy.ndimage.zoom)}
    yield from race(f"zoom of {length:,} samples in a line, halved", contenders, rounds, targets={"SciPy": 2.0})


def scaling() -> Iterator[Row]:
    for work, call in (
        ("12 MP RGB", partial(imresize, photo(4000, 3000), size=(810, 1080))),
        ("the int16 volume", partial(imresize3, ct(), size=(358, 358, 200))),
    ):
        yield from race(
            f"{work}, 2 threads", {OURS: partial(call, threads=2), "1 thread": partial(call, threads=1)}, 15, 3
        )
    contenders = {OURS: partial(imresize3, ct(), 0.7), "a tenth as many": partial(imresize3, ct()[:51].copy(), 0.7)}
    yield from race("79 million samples", contenders, rounds=15, calls=2)
