"""From the samples that a page stores to the picture that it shows."""

from collections.abc import Callable
from dataclasses import field
from functools import partial
from typing import Any

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffPage

from resizecli.arrays import Array
from resizecli.formats.tiff import geo
from resizecli.frozen import record, replace
from resizecli.messages import Note, ResizeError, damaged
from resizecli.model.raster import Colour

_MODELS: dict[int, tuple[Colour, int]] = {
    PHOTOMETRIC.MINISWHITE: ("grey", 1),
    PHOTOMETRIC.MINISBLACK: ("grey", 1),
    PHOTOMETRIC.PALETTE: ("grey", 1),
    PHOTOMETRIC.RGB: ("rgb", 3),
    PHOTOMETRIC.YCBCR: ("rgb", 3),
    PHOTOMETRIC.CIELAB: ("rgb", 3),
    PHOTOMETRIC.SEPARATED: ("cmyk", 4),
}
# Lindbloom's Bradford-adapted matrix from XYZ (D50) to linear sRGB, and the D50 white.
_XYZ_TO_SRGB = np.array(
    [
        [3.1338561, -1.6168667, -0.4906146],
        [-0.9787684, 1.9161415, 0.0334540],
        [0.0719453, -0.2289914, 1.4052427],
    ]
)
_D50 = np.array([0.96422, 1.0, 0.82521])
_BAND_PIXELS = 1 << 18


@record()
class Display:
    """How to turn a page's stored samples into those shown. Pages that can be stacked have equal ones."""

    samples: int
    dtype: np.dtype[Any]
    colour: Colour | None
    alpha: bool = False
    visible_bands: tuple[Colour, tuple[int, ...]] | None = None
    inverted: bool = False  # WhiteIsZero, and left so
    window: tuple[float, float] | None = None  # black and white, if the colours do not fill their type
    from_palette: bool = field(default=False, compare=False)
    colormap: Array | None = field(default=None, compare=False)  # not applied
    steps: tuple[Callable[[Array], Array], ...] = field(default=(), compare=False)
    notes: tuple[Note, ...] = field(default=(), compare=False)

    def then(self, step: Callable[[Array], Array], **changes: Any) -> "Display":
        """Return this with a further step. `changes` are the fields that the step changes."""
        return replace(self, steps=(*self.steps, step), **changes)

    @property
    def changes_values(self) -> bool:
        return any(step is not _as_bytes for step in self.steps)

    def __call__(self, stored: Array) -> Array:
        """Convert an array of (pixels, samples), in bands so that temporaries stay small."""
        if not self.steps:
            return stored
        shown = np.empty((len(stored), self.samples), self.dtype)
        for start in range(0, len(stored), _BAND_PIXELS):
            band = stored[start : start + _BAND_PIXELS]
            for step in self.steps:
                band = step(band)
            shown[start : start + _BAND_PIXELS] = band
        return shown


def display(page: TiffPage, *, stack: bool, keep_values: bool) -> Display:
    """Decide how to show `page`. With `keep_values`, single samples are labels or intensities, left as stored."""
    bits = page.bitspersample
    # Writers disagree on the byte order of 24-bit integers, and only GDAL's is read.
    if page.dtype is None or (bits == 24 and page.dtype.kind != "f" and not geo.is_gdals(page)):
        raise ResizeError(f"these {bits}-bit samples are not supported; export 16 or 32 bits")
    count = page.samplesperpixel
    default = PHOTOMETRIC.RGB if count in (3, 4) else PHOTOMETRIC.MINISBLACK
    model = page.tags.valueof("PhotometricInterpretation", default)
    colour, inks = _MODELS.get(model, (None, 0))
    if not 0 < inks <= count or page.tags.valueof("InkSet", 1) != 1:
        name = getattr(model, "name", model)
        raise ResizeError(f"the colour model {name} with {count} samples is not supported; export it as RGB")
    shown = Display(count, page.dtype, colour)
    if page.dtype == bool:
        shown = shown.then(_as_bytes, dtype=np.dtype(np.uint8))
    is_picture = shown.dtype in (np.uint8, np.uint16)
    colormap = _colormap(page) if is_picture else None
    is_packed = shown.dtype.kind == "u" and isinstance(bits, int) and bits < 8 * shown.dtype.itemsize
    if colormap is not None and count == 1 and model == PHOTOMETRIC.MINISBLACK and geo.is_gdals(page):
        model = PHOTOMETRIC.PALETTE  # GDAL leaves the tag as it was when a palette is added after the samples
    is_measured = _holds_map_values(page, model)
    if count == 1 and (keep_values or is_measured or not is_picture):
        inverted = model == PHOTOMETRIC.MINISWHITE
        colour = colour if is_picture and not stack and not (is_measured and is_packed) else None
        return replace(shown, colour=colour, inverted=inverted, colormap=colormap)

    if model == PHOTOMETRIC.PALETTE:
        if colormap is None or count > 2:
            raise ResizeError("the palette is missing, or has extra channels; export the picture as RGB")
        shown = _through_palette(shown, colours(colormap), bits)
    else:
        # A stack of 12-bit planes is a camera's counts, and no picture.
        if is_packed and not is_measured and (bits < 8 or count > 1 or not stack):
            shown = shown.then(partial(_spread, bits=bits, dtype=shown.dtype))
        shown = _with_extra_samples(shown, page, inks)
        if is_packed and is_measured and model == PHOTOMETRIC.RGB:
            shown = replace(shown, window=(0, 2**bits - 1))
        if is_packed and is_measured and shown.alpha:  # the type's greatest value is opaque
            shown = shown.then(lambda band: np.hstack([band[:, :-1], _spread(band[:, -1:], bits, band.dtype)]))
    if model == PHOTOMETRIC.MINISWHITE and is_picture:
        mask = np.full(shown.samples, np.iinfo(shown.dtype).max, shown.dtype)
        mask[shown.samples - shown.alpha :] = 0
        shown = shown.then(lambda band: band ^ mask)
    if model == PHOTOMETRIC.CIELAB:
        if not is_picture:
            raise ResizeError("Lab is read only at 8 and 16 bits; export the picture as RGB")
        shown = shown.then(_lab_to_srgb, notes=(*shown.notes, Note("colours-converted", "Lab was converted to sRGB")))
    return replace(shown, colour=None) if stack and shown.samples == 1 else shown


def _holds_map_values(page: TiffPage, model: int) -> bool:
    """Tell whether the numbers are a map's, which GDAL gives as they are stored. A scanned sheet is a picture."""
    if model not in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB):
        return False
    if model == PHOTOMETRIC.MINISWHITE and page.bitspersample not in (8, 16):
        return False
    needs_coordinates = page.bitspersample == 1 or model == PHOTOMETRIC.RGB
    return bool(geo.read(page.parent.pages.first)) if needs_coordinates else geo.is_gdals(page)


def colours(colormap: Array) -> Array:
    """Return a ColorMap as (entries, 3), in 8 bits unless it uses all 16."""
    table = colormap.T
    if table.max() < 256:  # against the standard, but common
        return table.astype(np.uint8)
    high, low = (table >> 8).astype(np.uint8), table & 255
    return high if ((low == 0) | (low == high)).all() else table.astype(np.uint16)


def _colormap(page: TiffPage) -> Array | None:
    """Return the page's ColorMap, or None if it lacks one that is three rows of integers."""
    table = page.colormap
    is_table = isinstance(table, np.ndarray) and table.shape[:-1] == (3,) and table.size and table.dtype.kind in "iu"
    return table if is_table else None


def _as_bytes(bits: Array) -> Array:
    return bits.astype(np.uint8)


def _spread(values: Array, bits: int, dtype: np.dtype[Any]) -> Array:
    """Scale values of so many bits to the whole range of `dtype`."""
    return np.asarray(np.rint(values * (np.iinfo(dtype).max / ((1 << bits) - 1))), dtype)


def _through_palette(shown: Display, table: Array, bits: int) -> Display:
    """Add the step that looks each index up in the palette. A second sample is alpha."""
    grey, alpha = bool((table == table[:, :1]).all()), shown.samples == 2
    table = table[:, :1] if grey else table

    def looked_up(band: Array) -> Array:
        if band[:, 0].max() >= len(table):
            raise damaged("its palette is too short")
        return np.hstack([table[band[:, 0]], _spread(band[:, 1:], bits, table.dtype)])

    return shown.then(
        looked_up,
        samples=table.shape[1] + alpha,
        dtype=table.dtype,
        colour="grey" if grey else "rgb",
        alpha=alpha,
        from_palette=True,
    )


def _with_extra_samples(shown: Display, page: TiffPage, inks: int) -> Display:
    spare = shown.samples - inks
    # Old writers leave the fourth sample of RGBA undeclared.
    kinds = list(page.extrasamples[:spare])
    if not kinds and spare == 1:
        kinds = [EXTRASAMPLE.UNASSALPHA]
    alphas = [index for index, kind in enumerate(kinds) if kind != EXTRASAMPLE.UNSPECIFIED][:1]
    if inks == 1 and spare > len(alphas):
        # These are bands of measurements. A map may end them with the alpha that says where it has data.
        return replace(shown, colour=None, alpha=alphas == [spare - 1] and geo.is_gdals(page))
    if alphas and kinds[alphas[0]] == EXTRASAMPLE.ASSOCALPHA:
        shown = shown.then(partial(_straighten, inks=inks, at=inks + alphas[0]))
    if spare > len(alphas):  # such as infrared, which makes them all measurements
        assert shown.colour
        visible = (*range(inks), *(inks + index for index in alphas))
        return replace(shown, colour=None, visible_bands=(shown.colour, visible))
    return replace(shown, alpha=bool(alphas))


def _straighten(band: Array, inks: int, at: int) -> Array:
    """Divide premultiplied colours by their alpha, which is the sample `at`."""
    colour, alpha, others = band[:, :inks].astype(np.float64), band[:, at : at + 1], band[:, inks:]
    if band.dtype.kind == "f":
        return np.hstack([np.divide(colour, alpha, out=colour, where=alpha != 0), others])
    white = np.iinfo(band.dtype).max
    return np.hstack([np.minimum(np.floor(colour * white / np.maximum(alpha, 1) + 0.5), white), others])


def _lab_to_srgb(band: Array) -> Array:
    white = np.iinfo(band.dtype).max
    a, b = band[:, 1:3].astype(f"i{band.itemsize}").T / ((white + 1) / 256)
    y = (band[:, 0] * (100 / white) + 16) / 116
    roots = np.stack([y + a / 500, y, y - b / 200], axis=1)
    xyz = np.where(roots > 6 / 29, roots**3, (roots - 4 / 29) * (108 / 841)) * _D50
    linear = (xyz[:, None] * _XYZ_TO_SRGB).sum(axis=2).clip(0, 1)
    encoded = np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)
    return np.hstack([np.rint(encoded * white), band[:, 3:]])
