"""What the TIFF reader tells the TIFF writer, and the units that stacks are calibrated in."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from resizecli.imaging.image import Geometry, Image
from resizecli.imaging.samples import Array

Kind = Literal["plain", "shaped", "imagej", "ome"]

_CLASSIC_BYTES = (1 << 32) - (64 << 20)  # with room for metadata

# OME's symbols, then the spellings that ImageJ's users type. Keys are case-folded, which unifies the mus.
_MILLIMETRES = {
    "km": 1e6,
    "m": 1e3,
    "dm": 100.0,
    "cm": 10.0,
    "mm": 1.0,
    "μm": 1e-3,
    "nm": 1e-6,
    "pm": 1e-9,
    "å": 1e-7,
    "in": 25.4,
    "um": 1e-3,
    "micron": 1e-3,
    "angstrom": 1e-7,
    "inch": 25.4,
    "inches": 25.4,
    **{
        prefix + metre: length
        for prefix, length in {"": 1e3, "centi": 10.0, "milli": 1.0, "micro": 1e-3, "nano": 1e-6}.items()
        for metre in ("meter", "metre")
    },
}
_SECONDS = {
    "d": 86400.0,
    "h": 3600.0,
    "min": 60.0,
    "s": 1.0,
    "ms": 1e-3,
    "μs": 1e-6,
    "ns": 1e-9,
    "us": 1e-6,
    "hr": 3600.0,
    "hour": 3600.0,
    "minute": 60.0,
    "sec": 1.0,
    "second": 1.0,
    "msec": 1e-3,
}


@dataclass(frozen=True, eq=False)
class Header:
    kind: Kind
    axes: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fields: Mapping[str, Any] = field(default_factory=dict)  # ImageJ's description, or tifffile's JSON
    extras: Mapping[str, Any] = field(default_factory=dict)  # ImageJ's binary metadata: LUTs, labels...
    xml: str | None = None
    samples: int = 1  # per stored pixel
    resolution: tuple[float, float] = (1.0, 1.0)  # samples per unit
    planar: bool = False
    inverted: bool = False  # the samples were left as WhiteIsZero stores them
    colormap: Array | None = None  # the look-up table through which intensities are shown
    iptc: bytes | None = None
    squeezed: tuple[int, ...] | None = None  # where the JSON's shape has further axes, of length 1

    @property
    def particulars(self) -> tuple[str, ...]:
        """What only this kind of TIFF holds."""
        if self.xml:
            return ("the OME metadata",)
        return ("ImageJ's labels and colours",) if self.extras or self.colormap is not None else ()

    def length(self, axis: str) -> int:
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    def describes(self, image: Image) -> bool:
        """Whether `image` differs from what was read only along space."""
        return self.axes == image.axes and all(
            axis in "XYZ" or old == new
            for axis, old, new in zip(self.axes, self.shape, image.samples.shape, strict=True)
        )

    def has_grid_of(self, image: Image, axes: str = "XYZ") -> bool:
        """Whether the samples along `axes` are still where they were."""
        rows = ["XYZ".index(axis) for axis in axes]
        return (
            image.index_map is not None
            and np.allclose(image.index_map[rows], np.eye(4)[rows])
            and all(image.size.get(axis, 1) == self.length(axis) for axis in axes)
        )


def is_big(image: Image) -> bool:
    """Whether the file might pass 4 GiB. Deflate can add a little to noise, and each page has a directory."""
    pages = math.prod(image.samples.shape[: -3 if image.axes.endswith("S") else -2])
    return image.samples.nbytes * 1.01 + pages * 512 > _CLASSIC_BYTES


def millimetres(unit: object) -> float | None:
    return _look_up(_MILLIMETRES, unit)


def seconds(unit: object) -> float | None:
    return _look_up(_SECONDS, unit)


def _look_up(table: Mapping[str, float], unit: object) -> float | None:
    name = str(unit).casefold().replace("\\u00b5", "μ").replace("\\u00c5", "å").strip()  # ImageJ's escapes
    return table.get(name) or table.get(name.removesuffix("s"))


def measured(value: object, unit: float | None = 1.0) -> float | None:
    """`value` times `unit`, if that is a usable length or interval."""
    try:
        product = float(str(value)) * (unit or 0.0)
    except ValueError:
        return None
    return product if 0 < product < math.inf else None


def geometry(spacing: Mapping[str, float | None], axes: str) -> Geometry | None:
    known = {axis: step for axis in "XYZ" if axis in axes and (step := spacing.get(axis))}
    if not known:
        return None
    return Geometry(np.diag([known.get(axis, 1.0) for axis in "XYZ1"]), False, "".join(known))


def step(image: Image, axis: str, unit: float | None, before: float | None) -> float | None:
    """Today's sample spacing along `axis`, in a unit `unit` mm long, given the header's spacing `before`."""
    if unit and image.geometry and axis in image.geometry.calibrated:
        return float(f"{image.geometry.spacing[axis] / unit:.12g}")  # without the noise of changing units
    if before is None or image.index_map is None:
        return None
    return before * float(np.linalg.norm(image.index_map[:3, "XYZ".index(axis)]))
