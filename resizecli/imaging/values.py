"""What happens to values on the way through: alpha, linear light, clamping, filling and the output's type."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from resizecli.errors import ResizeError
from resizecli.imaging.image import Image
from resizecli.imaging.recipe import Recipe
from resizecli.imaging.samples import Array, Samples
from resizecli.resample.light import Light
from resizecli.resample.method import Method
from resizecli.resample.operators import FLOAT64, Operator, converted

_PICTURE_DEPTHS = (np.uint8, np.uint16)
_BRIGHTEST_FLOAT = 4  # for floats whose white is 1, with room for overshoot and highlights

OperatorMaker = Callable[[np.dtype[Any], np.dtype[Any], Light | None], Operator]


@dataclass(frozen=True, eq=False, kw_only=True)
class _Around(Operator):
    """Another operator, with a function of its input and one of its result."""

    inner: Operator
    before: Callable[[Array], Array] = np.asarray
    after: Callable[[Array], Array]

    def restricted(self, axis: int, outputs: slice, indices: Array) -> "_Around":
        return replace(super().restricted(axis, outputs, indices), inner=self.inner.restricted(axis, outputs, indices))

    def _resize(self, array: Array, threads: int) -> Array:
        return self.after(self.inner(self.before(array), threads))


def check(image: Image, recipe: Recipe, method: Method) -> None:
    """Refuse, from the header, what cannot apply."""
    if recipe.linear_light and (method.labels or image.colour not in ("grey", "rgb")):
        raise ResizeError("--linear-light is for grey and RGB pictures, not measurements, labels or CMYK")
    if recipe.linear_light and image.samples.dtype not in _PICTURE_DEPTHS:
        raise ResizeError(f"--linear-light is for 8- and 16-bit pictures, not {image.samples.dtype}")
    if image.samples.dtype.kind == "c" and (recipe.clamp or np.dtype(recipe.dtype or "c8").kind != "c"):
        raise ResizeError("complex values have no range to clamp to, and cannot become another type")


def stored_fill(image: Image, fill: float, dtype: np.dtype[Any]) -> float:
    slope, intercept = image.rescale
    stored = (fill - intercept) / slope
    if fill and dtype.kind in "biu":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not (math.isfinite(stored) and low <= round(stored) <= high):
            raise ResizeError(f"--fill {fill:g} does not fit {dtype}; choose another value, or a --dtype")
    return stored


def operator_for(
    make: OperatorMaker,
    image: Image,
    samples: Samples,
    recipe: Recipe,
    method: Method,
    dtype: np.dtype[Any],
    copies: bool,
    note: Callable[[str], None],
) -> Operator:
    """This may read `samples` to see their range or their alpha."""
    src = samples.dtype
    if method.labels:
        return make(src, dtype, None)
    gain = _gain(image, samples, dtype, note)
    channels = samples.shape[-1] if image.axes.endswith("S") else 1
    # The frameworks do not premultiply, and opaque pixels must come out as they would without alpha.
    blends = image.alpha and not copies and (method.match.startswith("matlab") or method.match == "pillow")
    as_pillow = blends and method.match == "pillow" and src == dtype == np.uint8 and channels in (2, 4)
    blends = blends and (method.padding == "zero" or not isinstance(method.kernel, str) or not _is_opaque(samples))
    light = (
        Light(channels, image.alpha, recipe.linear_light) if blends or (recipe.linear_light and not copies) else None
    )

    if light and as_pillow and not light.linear:
        inner = make(src, dtype, None)
        straight, premultiplied = ("LA", "La") if channels == 2 else ("RGBA", "RGBa")
        before, after = (
            _pillow_conversion(straight, premultiplied),
            _pillow_conversion(premultiplied, straight),
        )
        operator: Operator = _Around(inner.tables, dtype, inner=inner, before=before, after=after)
    elif gain != 1 or (light and src != dtype):
        inner = make(src, FLOAT64, light)
        # Integers come back as 0 to 1, past which dividing by a faint alpha can throw them far.
        bounded = light is not None and src.kind in "iu"
        factor = gain * (np.iinfo(src).max if bounded else 1)
        operator = _Around(
            inner.tables,
            dtype,
            inner.outside,
            inner.fill,
            inner=inner,
            after=lambda values: converted((values.clip(0, 1) if bounded else values) * factor, dtype),
        )
    else:
        operator = make(src, dtype, light)
    if not recipe.clamp:
        return operator
    low, high = (
        converted(limit if gain == 1 else limit * gain, dtype) for limit in _range(samples, channels, image.alpha)
    )
    filled = operator.inner if isinstance(operator, _Around) else operator
    return replace(operator, limits=(low, high), outside=filled.outside, fill=filled.fill)


def _gain(image: Image, samples: Samples, dtype: np.dtype[Any], note: Callable[[str], None]) -> float:
    """A picture's white stays white in another depth. Other values are kept, as far as the type allows."""
    src = samples.dtype
    if src == dtype or dtype.kind not in "iu":
        return 1
    limits = np.iinfo(dtype)
    if image.colour and src in _PICTURE_DEPTHS and dtype in _PICTURE_DEPTHS:
        note(f"scaled from {8 * src.itemsize} to {limits.bits} bits")
        return limits.max / np.iinfo(src).max
    if np.can_cast(src, dtype):
        return 1
    low, high = (float(limit[0]) for limit in _range(samples))
    if src.kind == "f" and low > -1 and high < _BRIGHTEST_FLOAT:
        if image.colour and dtype in _PICTURE_DEPTHS:
            note(f"scaled from 0..1 to 0..{limits.max}" + ", clipping what lay outside" * (low < 0 or high > 1))
            return limits.max
        note(f"its values, {low:g} to {high:g}, are rounded to whole numbers, not scaled")
    if low < limits.min or high > limits.max:
        note(f"its values, {low:g} to {high:g}, are clipped to fit {dtype}, not scaled")
    return 1


def _range(samples: Samples, channels: int = 1, alpha: bool = False) -> tuple[Array, Array]:
    """The least and greatest values, passing over NaN. Alpha has its own, as the last of one for each channel."""
    if alpha:
        pixels = samples.read()
        colour, opacity = _range(Samples.of(pixels[..., :-1])), _range(Samples.of(pixels[..., -1]))
        low, high = (
            np.append(np.repeat(*ends[:1], channels - 1), ends[1]) for ends in zip(colour, opacity, strict=True)
        )
        return low, high
    ends = np.array([(np.fmin.reduce(chunk, None), np.fmax.reduce(chunk, None)) for chunk in samples.chunks()])
    return np.fmin.reduce(ends[:, :1]), np.fmax.reduce(ends[:, 1:])


def _is_opaque(samples: Samples) -> bool:
    pixels = samples.read()
    if pixels.dtype.kind != "u" or pixels[..., ::16, ::16, -1].min() < np.iinfo(pixels.dtype).max:
        return False
    if pixels.flags.c_contiguous and pixels.shape[-1] in (2, 4):  # whole pixels at a time is a vector loop
        whole = pixels.view(f"u{pixels.shape[-1] * pixels.itemsize}") if pixels.itemsize <= 2 else None
        pixels = pixels if whole is None else np.bitwise_and.reduce(whole.reshape(-1), keepdims=True).view(pixels.dtype)
    return bool(pixels[..., -1].min() == np.iinfo(pixels.dtype).max)


def _pillow_conversion(old: str, new: str) -> Callable[[Array], Array]:
    def convert(pixels: Array) -> Array:
        import PIL.Image

        width = pixels.shape[-2]
        flat = PIL.Image.frombytes(old, (width, pixels.size // len(old) // width), pixels.tobytes())
        return np.frombuffer(bytearray(flat.convert(new).tobytes()), np.uint8).reshape(pixels.shape)

    return convert
