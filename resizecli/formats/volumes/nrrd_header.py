"""A NRRD header and what it says of axes and space, after teem.sourceforge.net/nrrd/format.html.

pynrrd's parser drops text that is not ASCII and confuses keys with fields, so it cannot carry a header over.
"""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np

from resizecli.arrays import Array, DType
from resizecli.failures import check_count
from resizecli.formats import companions
from resizecli.formats.volumes import affines, components, gradients, marks, text_headers
from resizecli.formats.volumes.components import Components, Kind, VolumeHeader
from resizecli.formats.volumes.text_headers import integer, number, numbers
from resizecli.frozen import record, replace
from resizecli.messages import Note, ResizeError
from resizecli.metadata.privacy import Policy
from resizecli.model.raster import MOST_CHANNELS, AxesGuess, OfOldGrid, Raster
from resizecli.model.space import Geometry, compose
from resizecli.model.units import millimetres, seconds

ABOUT_VALUES = ("sample units", "old min", "old max")

_WORD = re.compile(r'"(?:\\"|[^"])*"|\([^()]*\)|\S+')
_MOST_AXES, _LONGEST_FIELD = 16, 10_000  # The first is the format's own limit.
_DOMAIN_KINDS, _UNKNOWN_KINDS = ("domain", "space"), ("???", "none")
_COLOUR_KINDS = {"rgb-color": 3, "3-color": 3, "rgba-color": 4}

# These are all the spellings that teem's reader takes. Letter case never matters.
_FIELDS = {
    name.replace(" ", ""): name
    for name in (
        *("content", "number", "type", "block size", "dimension", "sizes", "endian", "encoding"),
        *("space", "space dimension", "space directions", "space units", "space origin", "measurement frame"),
        *("spacings", "thicknesses", "axis mins", "axis maxs", "centerings", "kinds", "labels", "units"),
        *("min", "max", "old min", "old max", "sample units", "line skip", "byte skip", "data file"),
    )
} | {"centers": "centerings"}
_ANATOMICAL_SPACES = {
    "(rightanteriorsuperior(time)?|rast?)": np.eye(4),
    "(leftanteriorsuperior(time)?|last?)": np.diag([-1.0, 1, 1, 1]),
    "(leftposteriorsuperior(time)?|lpst?)": affines.LPS_TO_RAS,
}
_OTHER_SPACES = "scannerxyz(t|time)?|3d(right|left)handed(time)?|right(up|down)"
_KINDS = {
    "rgb": "rgb-color",
    "rgbcolor": "rgb-color",
    "rgba": "rgba-color",
    "rgbacolor": "rgba-color",
    "contravariant-vector": "vector",
}
_TYPES = {
    "int8": "int8(_t)?|signed char",
    "uint8": "uint8(_t)?|uchar|unsigned char",
    "int16": "int16(_t)?|(signed )?short( int)?",
    "uint16": "uint16(_t)?|ushort|unsigned short( int)?",
    "int32": "int32(_t)?|(signed )?int",
    "uint32": "uint32(_t)?|uint|unsigned int",
    "int64": "int64(_t)?|longlong|(signed )?long long( int)?",
    "uint64": "uint64(_t)?|ulonglong|unsigned long long( int)?",
    "float32": "float",
    "float64": "double",
}

_VECTOR_KINDS = ("vector", "covariant-vector", "normal", "2-vector", "3-vector", "3-gradient", "3-normal")
_MATRIX_KIND = re.compile(r"([23])d(-masked)?(-symmetric)?-matrix")


@record()
class NrrdHeader(VolumeHeader):
    fields: Mapping[str, str]
    keys: Mapping[str, str]
    comments: tuple[str, ...] = ()

    @classmethod
    def read(cls, path: Path) -> tuple[Self, int]:
        """Return the header, and where it ends."""
        fields, keys, comments = {}, {}, []
        with path.open("rb") as file:
            lines = map(text_headers.decode_line, companions.header_lines(file))
            next(lines, "")
            while line := next(lines, ""):
                field = re.fullmatch(r"([A-Za-z ]++):(?!=)(.*)", line)
                if line.startswith("#"):
                    comments.append(line)
                elif field and (name := _FIELDS.get(field[1].lower().replace(" ", ""))):
                    fields[name] = field[2].strip()
                    check_count(0 if name == "content" else len(fields[name]), "characters in a field", _LONGEST_FIELD)
                elif ":=" in line:
                    key, value = line.split(":=", 1)
                    keys[key] = value
                elif not field and not fields.get("data file", "").startswith("LIST"):
                    raise ResizeError(f"the NRRD header has a line that is no field, {line[:40]!r}")
            end = file.tell()
        for name in ("type", "dimension", "sizes", "encoding"):
            if not fields.get(name):
                raise ResizeError(f"the NRRD header has no {name}; the file is truncated or damaged")
        check_count(integer(fields["dimension"]), "axes", _MOST_AXES)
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
        """The usual name of each axis's kind, in lower case."""
        words = map(str.lower, self.per_axis("kinds", "???"))
        return [_KINDS.get(word, word.replace("-sym-", "-symmetric-").replace("-tensor", "-matrix")) for word in words]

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
    def is_domain(self) -> list[bool]:
        """For each axis, whether the samples lie along it, rather than each having several values."""
        if self.world_rank:
            return [bool(direction) for direction in self.directions]
        # Where the kinds are unknown, teem's sign of such an axis is that it has a spacing or an extent.
        measures = zip(*(self._numbers(name) for name in ("spacings", "axis mins", "axis maxs")), strict=True)
        measured = [not np.isnan(each).all() for each in measures]
        return [
            has_measure or not any(measured) if kind in _UNKNOWN_KINDS else kind in _DOMAIN_KINDS
            for kind, has_measure in zip(self.kinds, measured, strict=True)
        ]

    @property
    def letters(self) -> str:
        """The letter of each axis, fastest first."""
        letters, space = "", iter("XYZT")
        for at, (kind, is_domain) in enumerate(zip(self.kinds, self.is_domain, strict=True)):
            if kind == "time" or seconds(self._units[at]):
                letter = "T"
            elif is_domain:
                letter = next(space, "Q")
            elif at == 0 and _COLOUR_KINDS.get(kind) == self.sizes[0]:
                letter = "S"
            elif kind in _UNKNOWN_KINDS:
                letter = "Q" if at or self.world_rank else "C"
            else:
                letter = "Q" if kind in ("list", "stub", "scalar", *_DOMAIN_KINDS) else "C"
            letters += "Q" if letter in letters else letter
        if "X" not in letters:
            raise ResizeError(f"none of its axes is space: their kinds are {' '.join(self.kinds)}")
        return letters

    @property
    def time_step(self) -> float | None:
        if (at := self.letters.find("T")) < 0:
            return None
        step = math.hypot(*self.directions[at]) or number(self.per_axis("spacings", "nan")[at])
        second = seconds(self._units[at]) if text_headers.names_unit(self._units[at]) else 1.0
        return step * second if second and 0 < step < math.inf else None

    @property
    def to_ras(self) -> Array:
        """The affine from the header's space and units to RAS millimetres."""
        factors = [millimetres(unit) or 1.0 for unit in self._space_units]
        affine: Array = self._axes_to_ras @ np.diag([*(*factors, 1, 1, 1)[:3], 1])
        return affine

    @property
    def geometry(self) -> Geometry | None:
        """Its geometry in millimetres. An axis in a unit that is not known has no spacing."""
        stated = self.stated_geometry
        unknown = [axis for axis, unit in self.spatial_units.items() if text_headers.is_unknown_unit(unit)]
        if not (stated and unknown):
            return stated
        return affines.unplaced([0 if axis in unknown else stated.spacing.get(axis, 0) for axis in "XYZ"])

    @property
    def spatial_units(self) -> dict[str, str]:
        """The unit of each of x, y and z, which is empty if there is none."""
        if self.world_rank:  # a direction mixes the units of the whole space, so one unknown unit spoils all
            shared = max(self._space_units, key=text_headers.is_unknown_unit, default="")
            return {letter: shared for letter in self.letters if letter in "XYZ"}
        shared = next(iter(self._space_units), "") if "space units" in self.fields else ""
        own_units = zip(self.letters, self._units, strict=True)
        return {letter: unit or shared for letter, unit in own_units if letter in "XYZ"}

    @property
    def stated_geometry(self) -> Geometry | None:
        """Its geometry, with the numbers in any unknown unit left as they are."""
        spatial = [at for at, letter in enumerate(self.letters) if letter in "XYZ"]
        if self.world_rank:
            if any(len(self.directions[at]) != self.world_rank for at in spatial):
                raise ResizeError("the space directions differ in length; the header is damaged")
            columns = np.transpose([self.directions[at][:3] for at in spatial])
            return affines.placed(columns, self._origin, self.to_ras)
        steps, lows, highs = (self._numbers(name)[spatial] for name in ("spacings", "axis mins", "axis maxs"))
        cells = np.array([self.per_axis("centerings", "cell")[at].lower() != "node" for at in spatial])
        spans = np.maximum(np.array(self.sizes)[spatial] - ~cells, 1)
        steps = np.where(np.isnan(steps), (highs - lows) / spans, steps)
        factors = np.array([millimetres(unit) or 1.0 for unit in self.spatial_units.values()])
        if not np.isfinite(steps).all():
            return affines.unplaced((steps * factors).tolist())
        origin = np.nan_to_num(lows + cells * steps / 2) * factors
        if len(self._origin) == len(origin):
            origin = self._origin * factors
        return affines.placed(np.diag(steps * factors), origin, self._axes_to_ras)

    @property
    def notes(self) -> list[Note]:
        """What had to be assumed in order to read it."""
        notes = list(text_headers.notes_on_units(self.spatial_units.values()))
        if (space := self.fields.get("space")) and _space_to_ras(space) is None:
            cause = f"its space, {space}, says nothing of left and right"
            notes.append(Note("orientation-assumed", f"{cause}; it is taken for LPS, as ITK takes it"))
        return notes

    @property
    def guess(self) -> AxesGuess | None:
        """The doubt about an axis that has no kind, and seems too short to be space or too long to be channels."""
        if self.world_rank or len(self.sizes) < 3:
            return None
        axes = self.letters[::-1]
        for at, (kind, letter, size) in enumerate(zip(self.kinds, self.letters, self.sizes, strict=True)):
            is_short = 1 < size <= MOST_CHANNELS < min(self.sizes[1:])
            like_channels = at == 0 and is_short and "spacings" not in self.fields
            like_depth = letter in "CQ" and size > MOST_CHANNELS and "Z" not in self.letters
            if kind in _UNKNOWN_KINDS and like_depth:
                return AxesGuess("ZYX".rjust(len(axes), "Q"), axes, settled_by=2)
            if kind in _UNKNOWN_KINDS and like_channels and letter == "X":
                return AxesGuess.of_array(self.sizes[::-1], "ZYX", settled_by=3 if len(axes) == 3 else None)
        return None

    @property
    def components(self) -> Components | None:
        if marks.has_gradients(self.keys):
            return None
        for kind, size, letter in zip(self.kinds, self.sizes, self.letters, strict=True):
            if letter == "C":
                return self._components_along(kind, size)
        return None

    def _components_along(self, kind: str, size: int) -> Components | None:
        space, frame = self.to_ras, self._measurement_frame
        signs = np.sign(space.diagonal()[:3])
        to_ras = None if frame is None else signs[:, None] * frame
        other_world = not np.array_equal(signs, components.LPS.diagonal())
        if matrix := _MATRIX_KIND.fullmatch(kind):
            meaning: Kind = "tensor" if matrix[3] else "matrix"
            names = components.component_names(meaning, int(matrix[1]))
            names = (components.MASK, *names) if matrix[2] else names
            return Components(meaning, names, to_ras, "measurement frame", other_world)
        if kind not in _VECTOR_KINDS or size not in (2, 3):
            return None
        names = components.component_names("vector", size)
        if components.marked_kind(self.keys) == "displacement":
            to_ras = (components.LPS if to_ras is None else to_ras) * affines.column_lengths(space)[:, None]
            return Components("displacement", names, to_ras, "measurement frame")
        return Components("vector", names, to_ras, "measurement frame", other_world)

    @property
    def format_only_metadata(self) -> list[str]:
        frame = ["measurement frame"] if "measurement frame" in self.fields and not self.gradient_keys else []
        return marks.format_only_metadata(self.keys) + frame

    def keeping(self, policy: Policy) -> Self:
        dropped = [name for name in ("content", "labels") if not policy.keeps("nrrd field", name)]
        fields = {name: value for name, value in self.fields.items() if name not in dropped}
        keys = {key: value for key, value in self.keys.items() if policy.keeps("header key", key)}
        return replace(self, fields=fields, keys=keys, comments=())

    def made_true(self, image: Raster) -> tuple[Self, list[str]]:
        keys, dropped = marks.true_keys(self.keys, image)
        if not np.isnan(self._numbers("thicknesses")[[letter in "XYZ" for letter in self.letters]]).all():
            dropped.append(OfOldGrid("slice thickness"))  # the writer describes the spatial axes afresh
        return replace(self, keys=keys | components.mark_of(image)), dropped

    @property
    def gradient_keys(self) -> gradients.GradientKeys | None:
        if not marks.has_gradients(self.keys):
            return None
        frame = np.eye(3) if self._measurement_frame is None else self._measurement_frame
        return gradients.GradientKeys(self.keys, compose(self._axes_to_ras[:3, :3], frame))

    def _numbers(self, name: str) -> Array:
        return np.array([number(word) for word in self.per_axis(name, "nan")])

    @property
    def _axes_to_ras(self) -> Array:
        """The affine from the header's space, whatever its units. One that is not anatomical is LPS, as in ITK."""
        to_ras = _space_to_ras(self.fields.get("space", ""))
        return affines.LPS_TO_RAS if to_ras is None else to_ras

    @property
    def _origin(self) -> Array:
        origin: Array = np.nan_to_num(numbers(self.fields.get("space origin", "").replace("none", ""))[:3])
        return origin

    @property
    def _measurement_frame(self) -> Array | None:
        """The matrix from a vector's components to the header's space, if that has three dimensions."""
        values = numbers(self.fields.get("measurement frame", "").replace("none", ""))
        return np.reshape(values, (3, 3)).T if len(values) == 9 and np.isfinite(values).all() else None

    @property
    def _units(self) -> list[str]:
        return [text_headers.unit_name(word) for word in self.per_axis("units", "")]

    @property
    def _space_units(self) -> list[str]:
        if "units" in self.fields and "space units" not in self.fields:  # not legal beside directions, but written
            given = [unit for unit, direction in zip(self._units, self.directions, strict=True) if direction]
            return given[:1] * 3
        return [text_headers.unit_name(word) for word in _WORD.findall(self.fields.get("space units", ""))[:3]]


def _space_to_ras(name: str) -> Array | None:
    """Return the affine from a space to RAS, or None for one that says nothing of anatomy, such as scanner-xyz."""
    plain = re.sub("[- ]", "", name.lower())
    for spellings, to_ras in _ANATOMICAL_SPACES.items():
        if re.fullmatch(spellings, plain):
            return to_ras
    if plain and not re.fullmatch(_OTHER_SPACES, plain):
        raise ResizeError(f"NRRD has no space {name[:40]!r}; give the directions in RAS, LAS or LPS, and name that")
    return None


def sample_type(name: str) -> DType:
    for dtype, spellings in _TYPES.items():
        if re.fullmatch(spellings, name.lower()):
            return np.dtype(dtype)
    raise ResizeError(f"the NRRD type '{name}' is not supported; save integers or floats")


def type_name(dtype: DType) -> str:
    return _TYPES[dtype.name] if dtype.kind == "f" else dtype.name


def kind_for(described: Components) -> str:
    """Return the kind of the axis that holds these components."""
    if described.kind == "tensor":
        return f"{described.rank}D-symmetric-matrix"
    return f"{described.rank}D-matrix" if described.kind == "matrix" else "vector"
