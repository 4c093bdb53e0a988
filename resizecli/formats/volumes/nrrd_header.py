"""A NRRD header and what it says of axes and space, after teem.sourceforge.net/nrrd/format.html.

pynrrd's parser drops text that is not ASCII and confuses keys with fields, so it cannot carry a header over.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from resizecli.arrays import Array
from resizecli.errors import ResizeError
from resizecli.formats.volumes import affines, text_headers
from resizecli.formats.volumes.text_headers import integer, number, numbers
from resizecli.model.raster import FormatHeader
from resizecli.model.space import Geometry
from resizecli.model.units import millimetres, seconds
from resizecli.notes import Note

ABOUT_VALUES = ("sample units", "old min", "old max")

_SPELLINGS = {
    name.replace(" ", ""): name
    for name in ("data file", "line skip", "byte skip", "axis mins", "axis maxs", "old min", "old max")
} | {"centers": "centerings"}
_WORD = re.compile(r'"(?:\\"|[^"])*"|\([^)]*\)|\S+')
_SPATIAL_KINDS = ("domain", "space", "???", "none")
_COLOUR_KINDS = {"rgb-color": 3, "3-color": 3, "rgba-color": 4}
# Every other space, named or not, is taken for LPS, as ITK does.
_TO_RAS = {
    **dict.fromkeys(("right-anterior-superior", "ras", "rast"), np.eye(4)),
    **dict.fromkeys(("left-anterior-superior", "las", "last"), np.diag([-1.0, 1, 1, 1])),
}


@dataclass(frozen=True)
class Header(FormatHeader):
    fields: Mapping[str, str]
    keys: Mapping[str, str]
    comments: tuple[str, ...] = ()

    @classmethod
    def read(cls, path: Path) -> tuple[Self, int]:
        """Return the header, and where it ends."""
        fields, keys, comments = {}, {}, []
        with path.open("rb") as file:
            file.readline()
            while line := text_headers.decoded(file.readline()):
                if line.startswith("#"):
                    comments.append(line)
                elif field := re.fullmatch(r"([A-Za-z ]+):(?!=)\s*(.*?)\s*", line):
                    fields[_SPELLINGS.get(field[1].lower(), field[1].lower())] = field[2]
                elif ":=" in line:
                    key, value = line.split(":=", 1)
                    keys[key] = value
                elif not fields.get("data file", "").startswith("LIST"):
                    raise ResizeError(f"the NRRD header has a line that is no field, {line[:40]!r}")
            end = file.tell()
        for name in ("type", "dimension", "sizes", "encoding"):
            if not fields.get(name):
                raise ResizeError(f"the NRRD header has no {name}; the file is truncated or damaged")
        return cls(fields, keys, tuple(comments)), end

    def windowed(self) -> Self:
        return replace(self, fields={name: text for name, text in self.fields.items() if name not in ABOUT_VALUES})

    def per_axis(self, name: str, default: str) -> list[str]:
        """Return a field's word for each axis, fastest first."""
        rank = integer(self.fields["dimension"])
        words = _WORD.findall(self.fields.get(name, self.fields["sizes"]))
        if len(words) != rank:
            raise ResizeError(f"'{name}' does not have {rank} values; the header is damaged")
        return words if name in self.fields else [default] * rank

    @property
    def sizes(self) -> list[int]:
        return [integer(word) for word in self.per_axis("sizes", "")]

    @property
    def kinds(self) -> list[str]:
        return [kind.lower() for kind in self.per_axis("kinds", "???")]

    @property
    def directions(self) -> list[list[float]]:
        """Each axis's step in the world, which is empty for an axis that has none."""
        words = self.per_axis("space directions", "none")
        vectors = [numbers(word) if word.startswith("(") else [] for word in words]
        return [[] if np.isnan(vector).all() else vector for vector in vectors]

    @property
    def world_rank(self) -> int:
        """The number of dimensions of its space, or 0 if it gives no directions."""
        return max(map(len, self.directions))

    @property
    def letters(self) -> str:
        """The letter of each axis, fastest first."""
        letters, space = "", iter("XYZT")
        for at, (kind, direction) in enumerate(zip(self.kinds, self.directions, strict=True)):
            if kind == "time" or seconds(self._units[at]):
                letter = "T"
            elif direction if self.world_rank else kind in _SPATIAL_KINDS:
                letter = next(space, "Q")
            elif at == 0 and _COLOUR_KINDS.get(kind) == self.sizes[0]:
                letter = "S"
            else:
                letter = "Q" if kind in ("list", "stub", "scalar", *_SPATIAL_KINDS) else "C"
            letters += "Q" if letter in letters else letter
        if "X" not in letters:
            raise ResizeError(f"none of its axes is space: their kinds are {' '.join(self.kinds)}")
        return letters

    @property
    def time_step(self) -> float | None:
        if (at := self.letters.find("T")) < 0:
            return None
        step = math.hypot(*self.directions[at]) or number(self.per_axis("spacings", "nan")[at])
        return step * (seconds(self._units[at]) or 1.0) if 0 < step < math.inf else None

    @property
    def to_ras(self) -> Array:
        """The affine from the header's space and units to RAS millimetres."""
        space = self.fields.get("space", "").lower().replace(" ", "-").removesuffix("-time")
        factors = [millimetres(unit) or 1.0 for unit in self._space_units]
        affine: Array = _TO_RAS.get(space, affines.LPS_TO_RAS) @ np.diag([*(*factors, 1, 1, 1)[:3], 1])
        return affine

    @property
    def geometry(self) -> Geometry | None:
        spatial = [at for at, letter in enumerate(self.letters) if letter in "XYZ"]
        if self.world_rank:
            if any(len(self.directions[at]) != self.world_rank for at in spatial):
                raise ResizeError("the space directions differ in length; the header is damaged")
            columns = np.transpose([self.directions[at][:3] for at in spatial])
            origin = np.nan_to_num(numbers(self.fields.get("space origin", "").replace("none", ""))[:3])
            return affines.placed(columns, origin, self.to_ras)
        steps, lows, highs = (
            np.array([number(self.per_axis(name, "nan")[at]) for at in spatial])
            for name in ("spacings", "axis mins", "axis maxs")
        )
        cells = np.array(self.per_axis("centerings", "cell"))[spatial] != "node"
        spans = np.maximum(np.array(self.sizes)[spatial] - ~cells, 1)
        steps = np.where(np.isnan(steps), (highs - lows) / spans, steps)
        factors = np.array([millimetres(self._units[at]) or 1.0 for at in spatial])
        if not np.isfinite(steps).all():
            return affines.unplaced((steps * factors).tolist())
        origin = np.nan_to_num(lows + cells * steps / 2)
        return affines.placed(np.diag(steps * factors), origin * factors, affines.LPS_TO_RAS)

    @property
    def warnings(self) -> list[Note]:
        units = [unit for unit, letter in zip(self._units, self.letters, strict=True) if letter in "XYZ"]
        unknown = sorted(unit for unit in {*units, *self._space_units} - {"", "?"} if not millimetres(unit))
        warnings = [Note("unusual-unit", f"the unit '{unit}' is not known, and is taken for mm") for unit in unknown]
        if "space" not in self.fields and (geometry := self.geometry) is not None and geometry.placed:
            warnings.append(Note("orientation-assumed", "it names no space, and is taken to be in LPS"))
        return warnings

    @property
    def is_segmentation(self) -> bool:
        return any(re.match(r"Segment(\d+|ation)_", key) for key in self.keys)

    @property
    def format_only_metadata(self) -> list[str]:
        held = {
            "segment names": self.is_segmentation,
            "diffusion gradients": any(key.startswith("DWMRI_") for key in self.keys),
            "measurement frame": "measurement frame" in self.fields,
        }
        return [name for name, present in held.items() if present]

    @property
    def _units(self) -> list[str]:
        return [word.strip('"').lower() for word in self.per_axis("units", "")]

    @property
    def _space_units(self) -> list[str]:
        return [word.strip('"').lower() for word in _WORD.findall(self.fields.get("space units", ""))[:3]]
