"""An MRC header, after MRC2014 (Cheng et al. 2015) and IMOD's mrc_format.txt. mrcfile lays out its fields.

The voxels lie on a grid that divides a crystallographic cell, whose lengths are in ångströms. The cell's edge a runs
along x, and b lies in the plane of x and y. Columns, rows and sections each follow one edge.
"""

import itertools
import struct
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np
from mrcfile import utils
from mrcfile.dtypes import HEADER_DTYPE

from resizecli.arrays import Array, DType
from resizecli.formats import raw
from resizecli.formats.volumes import affines
from resizecli.frozen import record, replace
from resizecli.messages import Note, ResizeError, damaged
from resizecli.metadata.privacy import Policy
from resizecli.model.raster import FormatHeader, Raster
from resizecli.model.space import Geometry, solve

Fields = Any  # a record of mrcfile's HEADER_DTYPE, in little-endian order

LAYOUT = HEADER_DTYPE.newbyteorder("<")
STACK, VOLUME, VOLUME_STACK = 0, 1, 400  # space groups; a stack of volumes adds the last to its own
COMPLEX_SHORTS, RGB, NIBBLES = 3, 16, 101  # the modes that mrcfile does not read

_OTHER_MODES = {COMPLEX_SHORTS: "i2", RGB: "u1", NIBBLES: "u1"}
_IMOD = "16xhh20xii36x"  # in `extra2`: two counts for the extended header, a stamp and flags
_IMOD_STAMP = 1146047817
_SIGNED_BYTES, _USUAL_ORIGIN, _UNKNOWN_RMS, _TWO_IN_A_BYTE = 1, 4, 8, 16  # IMOD's flags
_MONTAGE = 2  # SerialEM's flag for an extended header that gives each section's position in pixels
_MOST_EXTENDED = 1 << 26

_ANGSTROM = 1e-7  # in mm
_EDGES = ("mapc", "mapr", "maps")
_STARTS = ("nxstart", "nystart", "nzstart")  # of columns, rows and sections, despite their names
_DIVISIONS = ("mx", "my", "mz")
_TOLERANCE = 1e-3  # in voxels


@record(eq=False)
class MrcHeader(FormatHeader):
    fields: Fields
    order: str = "<"  # of the file's bytes
    extended: bytes = b""

    @classmethod
    def read(cls, stream: BinaryIO) -> Self:
        block = raw.read_exactly(stream, LAYOUT.itemsize)
        # Many programs write a wrong machine stamp, but small numbers are small in only one byte order.
        little = np.frombuffer(block, LAYOUT)[0]
        order = "<" if all(0 <= little[name] < 256 for name in ("mode", "mapc", "mapr", "maps")) else ">"
        if not (little["mode"] or little["mapc"]) and little["machst"][0] == 0x11:
            order = ">"
        fields = np.frombuffer(block, LAYOUT.newbyteorder(order)).astype(LAYOUT)[0]
        if fields["nsymbt"] < 0:
            raise damaged("the length of its extended header is impossible")
        length = int(fields["nsymbt"])
        return cls(fields, order, raw.read_exactly(stream, length) if length <= _MOST_EXTENDED else b"")

    @classmethod
    def blank(cls) -> Self:
        return cls(np.zeros(1, LAYOUT)[0])

    @property
    def stored_type(self) -> DType:
        """The type of the numbers in the file."""
        mode, flags = int(self.fields["mode"]), self._imod_flags
        if mode == 0 and flags is not None and flags & _TWO_IN_A_BYTE:
            raise ResizeError("its bytes each hold two 4-bit values; unpack them with IMOD's newstack")
        if mode == 0:
            # MRC2014's bytes are signed. Older programs wrote unsigned ones, as their greatest value shows.
            unsigned = self.fields["dmin"] >= 0 and self.fields["dmax"] > 127
            return np.dtype("u1" if (unsigned if flags is None else not flags & _SIGNED_BYTES) else "i1")
        try:
            dtype = np.dtype(_OTHER_MODES.get(mode) or utils.dtype_from_mode(mode))
        except ValueError:
            raise ResizeError(f"MRC mode {mode} is not supported; save it as mode 1, 2 or 6") from None
        return dtype.newbyteorder(">" if self.order == ">" else "<")

    @property
    def origin_sign(self) -> int:
        """-1 if the origin is IMOD's, which is subtracted from positions and not added to them."""
        return 1 if self._imod_flags is None or self._imod_flags & _USUAL_ORIGIN else -1

    @property
    def space_group(self) -> int:
        """The space group of one image or volume."""
        group = int(self.fields["ispg"])
        return group - VOLUME_STACK if utils.spacegroup_is_volume_stack(group) else max(group, STACK)

    @property
    def titles(self) -> list[bytes]:
        """Its lines of free text, which MRC calls labels."""
        lines = self.fields["label"][: max(self.fields["nlabl"], 0)]
        return [bytes(line) for line in lines if line.strip(b"\0 \t\n\r\v\f")]

    @property
    def extended_type(self) -> bytes:
        """The kind of its extended header, which files from before 2014 do not name."""
        return bytes(self.fields["exttyp"]).strip() or (b"CCP4" if self.space_group > VOLUME else b"")

    @property
    def imod_fields(self) -> bytes:
        """Return `extra2` for an output: what IMOD needs to read its bytes, origin and extended header."""
        counts, flags = self._imod[:2] if self.extended else (0, 0), self._imod_flags
        if flags is None:
            return struct.pack(f"<{_IMOD}", *counts, 0, 0)
        return struct.pack(f"<{_IMOD}", *counts, _IMOD_STAMP, flags & _USUAL_ORIGIN | _SIGNED_BYTES | _UNKNOWN_RMS)

    @property
    def format_only_metadata(self) -> list[str]:
        if self.space_group > VOLUME:
            return ["crystal symmetry"]
        return ["MRC extended header"] if self.extended else []

    def keeping(self, policy: Policy) -> Self:
        fields = np.array([self.fields], LAYOUT)[0]
        titles = [title for title in self.titles if policy.keeps("mrc", title.decode("latin-1"))]
        fields["nlabl"], fields["label"] = len(titles), titles + [b""] * (len(fields["label"]) - len(titles))
        keeps_extended = self.extended_type == b"CCP4" or policy.keeps("mrc", "extended header")
        return replace(self, fields=fields, extended=self.extended if keeps_extended else b"")

    def made_true(self, image: Raster) -> tuple[Self, list[str]]:
        """Keep symmetry operators, and SerialEM's record of each image. Other kinds state sizes in pixels."""
        same_images = "Z" not in image.size and self.order == "<"
        is_tilt_record = self.extended_type == b"SERI" and same_images and not self._imod[1] & _MONTAGE
        if self.extended_type == b"CCP4" or is_tilt_record:
            return self, []
        return replace(self, extended=b""), ["MRC extended header"] if self.extended.strip(b"\0 ") else []

    @property
    def _imod(self) -> tuple[int, ...]:
        return struct.unpack(self.order + _IMOD, bytes(self.fields["extra2"]))

    @property
    def _imod_flags(self) -> int | None:
        *_, stamp, flags = self._imod
        return flags if stamp == _IMOD_STAMP else None


class Placement(NamedTuple):
    """An image's grid in MRC's terms."""

    fields: dict[str, Any]
    is_turned: bool = False  # its axes point where a cell's edges cannot
    keeps_cell: bool = False  # it still divides the input's crystal cell, so the symmetry holds


def steps_of(fields: Fields) -> Array:
    """Return the spacing along each edge, or NaN. Programs write a length of 0 or less when they know none."""
    divisions = np.array([fields[name] for name in _DIVISIONS], float)
    steps = np.array(fields["cella"].item()) / np.where(divisions > 0, divisions, np.nan)
    return np.where(np.isfinite(steps) & (steps > 0), steps, np.nan)


def read_geometry(header: MrcHeader, spatial: str) -> tuple[Geometry | None, list[Note]]:
    """Return the geometry of an image with these spatial axes, and what must be told about it."""
    fields = header.fields
    edges = [int(fields[name]) - 1 for name in _EDGES]
    if edges == [-1, -1, -1]:  # The axis order was never filled in.
        edges = [0, 1, 2]
    if sorted(edges) != [0, 1, 2]:
        raise damaged("its axis order is not one of x, y and z each")
    steps = steps_of(fields)
    known = ~np.isnan(steps)
    if not known[edges[: len(spatial)]].all():
        return affines.unplaced((steps[edges] * _ANGSTROM)[: len(spatial)].tolist()), []
    affine = np.eye(4)
    affine[:3, :3] = (_directions(fields["cellb"].item()) * np.where(known, steps, steps[edges[0]]))[:, edges]
    if not affines.is_usable(affine):
        raise damaged("its cell's angles are impossible")
    start = (affine[:3, :3] * [int(fields[name]) for name in _STARTS]).sum(axis=1)
    origin = header.origin_sign * np.nan_to_num(fields["origin"].item(), posinf=0, neginf=0)
    affine[:3, 3] = origin if origin.any() else start  # Chimera too prefers the origin.
    notes = []
    if origin.any() and start.any() and np.abs(origin - start).max() > _TOLERANCE * steps[edges[0]]:
        notes.append(Note("position-ignored", "its origin and its start indices disagree; the origin is used"))
    return Geometry(affines.scaling(_ANGSTROM) @ affine, calibrated=spatial), notes


def _directions(angles: tuple[float, ...]) -> Array:
    """Return the directions of a cell's edges, as columns. Angles of 0 were never filled in."""
    if not np.isfinite(angles).all() or not all(angles):
        return np.eye(3)
    cos_alpha, cos_beta, cos_gamma = np.sin(np.radians(90 - np.array(angles)))  # exactly 0 for right angles
    with np.errstate(all="ignore"):
        sin_gamma = np.sqrt(1 - cos_gamma**2)
        along_y = (cos_alpha - cos_beta * cos_gamma) / sin_gamma
        along_z = np.sqrt(1 - cos_beta**2 - along_y**2)
    return np.array([[1, cos_gamma, cos_beta], [0, sin_gamma, along_y], [0, 0, along_z]])


def placement(image: Raster, own: MrcHeader) -> Placement:
    """Return the fields that say where an image's voxels lie."""
    geometry, size = image.geometry, np.array(image.space.lengths)
    affine = affines.scaling(1 / _ANGSTROM) @ geometry.affine if geometry else np.eye(4)
    steps = affines.column_lengths(affine)
    directions = affine[:3, :3] / steps
    lacked_z = image.header is own and np.isnan(steps_of(own.fields)[2])
    for at, axis in enumerate("XYZ"):
        if not (geometry and axis in geometry.calibrated):  # a length of 0 is unknown; a stack's z only mirrors x
            steps[at] = 0 if axis in image.size or lacked_z else steps[0]
            if not (geometry and geometry.placed):
                affine[at, 3] = 0  # The offset counts samples, and is no length.
    orders = map(list, itertools.permutations(range(3)))
    found = next((order for order in orders if _is_cell(directions[:, order])), None)
    by_edge = found or [0, 1, 2]  # for each edge, the axis that follows it
    a, b, c = directions[:, by_edge].T
    angles = [90 - np.degrees(np.arcsin((one * other).sum())) for one, other in ((b, c), (a, c), (a, b))]

    divisions = np.array(own.fields["cella"].item()) / np.where(steps, steps, np.nan)[by_edge]
    same_angles = np.allclose(angles, own.fields["cellb"].item(), rtol=0, atol=1e-3)
    keeps_cell = bool(own.space_group > VOLUME and found and same_angles and _are_whole(divisions))
    divisions = np.rint(divisions) if keeps_cell and divisions.min() > 0.5 else size[by_edge]

    # Programs differ on what both an origin and start indices mean, so only one is set. Indices stay if they can.
    starts, origin = -solve(affine, np.eye(4))[:3, 3], affine[:3, 3]
    if not found:  # the world is turned with the axes, so that parts of one volume still line up
        origin = _directions(tuple(angles)) @ (starts * affines.column_lengths(affine))
    if found and not any(own.fields["origin"].item()) and _are_whole(starts):
        origin = np.zeros(3)
    else:
        starts = np.zeros(3)
    fields = {
        **dict(zip(_EDGES, np.argsort(by_edge) + 1, strict=True)),
        **dict(zip(_DIVISIONS, divisions, strict=True)),
        **dict(zip(_STARTS, np.rint(starts), strict=True)),
        "cella": tuple(divisions * steps[by_edge]),
        "cellb": tuple(np.round(angles, 5)),
        "origin": tuple(own.origin_sign * origin + 0.0),  # adding makes any negative zero plain
    }
    return Placement(fields, not found, keeps_cell)


def _is_cell(directions: Array) -> bool:
    return bool(np.abs(np.tril(directions, -1)).max() < 1e-6 and directions.diagonal().min() > 0)


def _are_whole(numbers: Array) -> bool:
    return bool(np.all(np.abs(numbers) < 2**31) and np.abs(numbers - np.rint(numbers)).max() < _TOLERANCE)
