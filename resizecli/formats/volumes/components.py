"""Voxels that hold a vector or a tensor, whose components depend on a set of axes.

Resizing treats each component by itself. A conversion turns components whose axes are known, and puts a tensor's in
the new format's order. If their axes are not known, whatever would need them is refused.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from resizecli.arrays import Array
from resizecli.formats.volumes import affines, gradients, marks
from resizecli.frozen import record, replace
from resizecli.messages import Note, ResizeError, option
from resizecli.model.raster import FormatHeader, Raster
from resizecli.sources.source import Mapped
from resizecli.steps.pixels import real_values

Kind = Literal["displacement", "vector", "tensor", "matrix"]

MASK = "mask"  # the name of the confidence that teem puts before a tensor
LPS, RAS = affines.LPS_TO_RAS[:3, :3], np.eye(3)

_USUAL_COUNTS = (3, 6, 9)
_ITK_INTENTS: dict[str, Kind] = {"1006": "displacement", "1007": "vector"}


class Components(NamedTuple):
    """What a header says of the values in each voxel."""

    kind: Kind
    names: tuple[str, ...]  # as stored, such as x, y, z or xx, xy, yy
    to_ras: Array | None = None  # 3x3, from the axes that they are measured along, if the header gives those
    recorded_in: str = ""  # the name of the format's own metadata that says all this
    other_world: bool = False  # its file does not count in LPS, which is what ITK takes any vector to be in

    @property
    def rank(self) -> int:
        """The number of axes that they are measured along."""
        return 3 if "z" in self.names[-1] else 2


def component_names(kind: Kind, rank: int, lower: bool = False) -> tuple[str, ...]:
    """Name the components row by row. A tensor is symmetric, and has its upper triangle, or else its `lower` one."""
    axes = "xyz"[:rank]
    if kind == "matrix":
        return tuple(row + column for row in axes for column in axes)
    if kind == "tensor" and lower:
        return tuple(column + row for row in axes for column in axes if column <= row)
    if kind == "tensor":
        return tuple(row + column for row in axes for column in axes if column >= row)
    return tuple(axes)


def of_count(kind: Kind, count: int, lower: bool = False) -> Components | None:
    """Return the components of this kind in two or three dimensions, if there are `count` of them."""
    candidates = (component_names(kind, rank, lower) for rank in (2, 3))
    return next((Components(kind, names) for names in candidates if len(names) == count), None)


def marked_kind(keys: Mapping[str, str]) -> Kind | None:
    """Return the kind that our mark, or ITK's copy of a NIfTI intent, gives the components."""
    kinds: tuple[Kind, ...] = ("displacement", "tensor", "matrix")
    marked = (kind for kind in kinds if keys.get(marks.COMPONENTS) == kind)
    return next(marked, _ITK_INTENTS.get(keys.get(marks.ITK_INTENT, "")))


def of_channels(keys: Mapping[str, str], count: int, millimetres: float = 1.0) -> Components | None:
    """Return the components of an ITK image, whose displacements are in LPS."""
    kind = marked_kind(keys)
    found = of_count(kind, count) if kind else None
    return found._replace(to_ras=LPS * millimetres) if found and kind == "displacement" else found


class VolumeHeader(FormatHeader):
    """The header of a format whose voxels may hold vectors or tensors."""

    @property
    def components(self) -> Components | None:
        return None

    def notes_on_move(self, image: Raster) -> Sequence[Note]:
        others = [length for axis, length in zip(image.axes, image.samples.shape, strict=True) if axis in "TCQ"]
        if not others or not is_turned(image) or gradients.is_diffusion(image):
            return ()
        found = find(image)
        if found and found[0].to_ras is not None:  # These components are tied to the world, not the grid.
            return ()
        if found and _may_point(image):
            cause = f"its axes would be turned, and nothing says along which axes its {found[0].kind}s are measured"
            raise refusal(image, f"{cause}; turn it with the program that made it")
        counts = [length for length in others if length > 1]
        # FSL stores vectors and tensors as a plain series of floats.
        if len(counts) == 1 and counts[0] in _USUAL_COUNTS and image.samples.dtype.kind == "f":
            cause = f"its axes were turned, but not its {counts[0]} values a voxel, which may be a vector or tensor"
            outcome = "that is right if they are given in the world's axes, and wrong if in the voxels'"
            return [Note("vectors-not-turned", f"{cause}; {outcome}")]
        return ()


@record(eq=False)
class ComponentsHeader(VolumeHeader):
    """A header that only describes components. It stands in for a file's once they are converted for another format."""

    described: Components | None

    @property
    def components(self) -> Components | None:
        return self.described


def _may_point(image: Raster) -> bool:
    """Tell whether the values can be negative. ITK calls any channels a vector, also those of a colour picture."""
    return real_values(image).samples.dtype.kind not in "ub"


def refusal(image: Raster, cause: str) -> ResizeError:
    """Return the error for components that cannot be turned, with the axes that make plain values of them."""
    axes = (image.stored.image if image.stored else image).axes
    if "C" in axes:
        plain = axes.replace("C", "Q")
    elif kind_of(image) == "vector":  # channels are written as a vector again, which ITK needs
        plain = axes.replace("Q", "C", 1)
    else:
        plain = axes.replace("T", "Q")
    return ResizeError(f"{cause}, or copy the components as plain values with ", option("axes", plain))


def is_turned(image: Raster) -> bool:
    """Tell whether any axis points another way than it did in the file."""
    return bool(np.abs(image.to_input[:3, :3] / affines.column_lengths(image.to_input) - np.eye(3)).max() > 1e-4)


def find(image: Raster) -> tuple[Components, int] | None:
    """Return the image's components and the place of their axis, if it has any."""
    described = image.header.components if isinstance(image.header, VolumeHeader) else None
    if described is None:
        return None
    places = (at for letter in "CQ" for at, axis in enumerate(image.axes) if axis == letter)
    return next(((described, at) for at in places if image.samples.shape[at] == len(described.names)), None)


def kind_of(image: Raster) -> Kind | None:
    return found[0].kind if (found := find(image)) else None


def mark_of(image: Raster) -> dict[str, str]:
    """Return the mark for a format that takes any components for a plain vector."""
    kind = kind_of(image)
    return {marks.COMPONENTS: kind} if kind and kind != "vector" else {}


def convert(image: Raster, for_nifti: bool = False) -> Raster:
    """Put any components last, as the axis C, in the order and the axes of ITK or else of NIfTI.

    ITK has vectors in LPS and a tensor's upper triangle. NIfTI has displacements in RAS and the lower triangle.
    """
    if not (found := find(image)):
        return image
    old, place = found
    if old.to_ras is None and old.other_world and _may_point(image):
        cause = f"its {old.kind}s have no measurement frame, so they cannot be turned into this format's axes"
        raise refusal(image, f"{cause}; write .nrrd")
    kept = [at for at, axis in enumerate(image.axes) if at != place and (axis in "XYZ" or image.samples.shape[at] > 1)]
    image = image.arranged([*image.axis_layout(kept), ("C", place)])
    if "T" not in image.axes:
        image = image.with_measurement(time_step=None)
    names = component_names(old.kind, old.rank, lower=for_nifti)
    if MASK in old.names:
        image = image.noting("channels-dropped", "the confidence that came before each tensor is not kept")
    if names != old.names:
        image = _reorder(image, [old.names.index(name) for name in names])
    if old.to_ras is not None:
        world = RAS if for_nifti and old.kind == "displacement" else LPS
        turn = (np.diagonal(world)[:, None] * old.to_ras)[: old.rank, : old.rank]
        image = _turn(image, _matrix_for_components(turn, old.kind, names))
    return replace(image, header=ComponentsHeader(Components(old.kind, names)))


def _reorder(image: Raster, order: list[int]) -> Raster:
    samples, rank = image.samples, len(image.axes) - 1
    reordered = Mapped(samples, lambda values: values[..., order], samples.dtype, rank=rank, channels=(len(order),))
    return replace(image, samples=reordered)


def _matrix_for_components(turn: Array, kind: Kind, names: Sequence[str]) -> Array:
    """Return the matrix that takes a voxel's values to turned axes. A tensor T becomes turn @ T @ turn.T."""
    if kind not in ("tensor", "matrix"):
        return turn
    entries = component_names("matrix", len(turn))
    stored = [names.index(entry if entry in names else entry[::-1]) for entry in entries]
    rows = np.kron(turn, turn)[[entries.index(name) for name in names]]
    return np.transpose([rows[:, np.equal(stored, at)].sum(axis=1) for at in range(len(names))])


def _turn(image: Raster, matrix: Array) -> Raster:
    if np.array_equal(matrix, np.eye(len(matrix))):
        return image
    image = real_values(image)
    dtype, nodata = np.result_type(image.samples.dtype, np.float32), image.nodata

    def turn(vectors: Array) -> Array:
        result = np.zeros(vectors.shape, np.result_type(dtype, np.float64))
        for row, column in np.argwhere(matrix):  # skipping zeros keeps a NaN in its own component
            result[..., row] += matrix[row, column] * vectors[..., column]
        return result if nodata is None else np.where((vectors == nodata).any(-1, keepdims=True), nodata, result)

    return replace(image, samples=Mapped(image.samples, turn, dtype, rank=len(image.axes) - 1, channels=(len(matrix),)))
