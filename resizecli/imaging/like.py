"""Putting an image on another file's grid."""

from dataclasses import replace

import numpy as np

from resizecli.errors import ResizeError
from resizecli.imaging.image import Geometry, Image
from resizecli.imaging.recipe import Reference
from resizecli.imaging.reference import parallel_grids, placement
from resizecli.imaging.resampling import Job, oblique, separable
from resizecli.imaging.samples import Samples
from resizecli.resample.conventions import convention_of
from resizecli.resample.grid import Grid
from resizecli.resample.method import CustomKernel


def shares_world(image: Image, reference: Reference) -> bool:
    return _is_placed(image.geometry) and _is_placed(reference.geometry)


def _is_placed(geometry: Geometry | None) -> bool:
    return geometry is not None and geometry.placed


def forms_note(image: Image) -> str | None:
    disagree = any(oddity.startswith("sform and qform disagree") for oddity in image.oddities)
    return "its sform and qform disagree; --like uses the sform" if disagree else None


def shared_size(image: Image, reference: Reference) -> tuple[int, ...]:
    """Of x, y and z, for files that are not both placed in the world, and so can share only a size."""
    if image.size.keys() != reference.size.keys():
        raise ResizeError(f"it has {len(image.size)} spatial axes, but {reference.name} has {len(reference.size)}")
    lengths = reference.size
    if reference.bare or image.format == "npy":  # axes without names pair off by position
        lengths = dict(zip(image.index_order, (lengths[axis] for axis in reference.index_order), strict=True))
    size = tuple(lengths[axis] for axis in image.size)
    if "Z" in image.size and _is_placed(image.geometry) != _is_placed(reference.geometry):
        unplaced = reference.name if _is_placed(image.geometry) else "it"
        typed = "x".join(map(str, size))
        raise ResizeError(f"{unplaced} records no place in the world; to match only the shape, use --size {typed}")
    return size


def on_reference_grid(image: Image, reference: Reference, job: Job) -> tuple[Image, dict[str, Grid], int]:
    """The image, the grid along each of its old axes (none if they are oblique), and the memory that it takes."""
    assert image.geometry
    assert reference.geometry
    if job.recipe.modcrop or job.method.align_corners or isinstance(job.method.kernel, CustomKernel):
        raise ResizeError("--like fixes every position, so --modcrop, --align-corners and --kernel-file cannot apply")
    if note := forms_note(image):
        job.note(note)

    volume = _with_axes(image, "XYZ")
    lengths, outputs = list(volume.size.values()), [reference.size.get(axis, 1) for axis in "XYZ"]
    matrix = placement(image.geometry, lengths, reference.geometry, outputs)
    if pairs := parallel_grids(matrix, lengths, outputs):
        grids = {axis: pairs["XYZ".index(axis)][1] for axis in volume.pass_order}
        if any(convention_of(job.method).true_offset(grid) != grid.offset for grid in grids.values()):
            raise ResizeError(f"{job.method.match}'s nearest is shifted off the reference's grid; use nearest-exact")
        samples, memory = _permuted(*separable(volume, grids, job), volume.axes, [partner for partner, _ in pairs])
    else:
        grids, (samples, memory) = {}, oblique(volume, matrix, outputs, job)
    if not grids or any(grid.outside().any() for grid in grids.values()):
        _note_unreachable_fill(image, samples, job)
    placed = replace(
        volume, samples=samples, geometry=Geometry(reference.geometry.affine), index_map=None, reduced=None
    )
    return _with_axes(placed, "".join({*image.size, *reference.size})), grids, memory


def _note_unreachable_fill(image: Image, result: Samples, job: Job) -> None:
    """A slope and intercept may put even the default out of the stored type's range."""
    if job.method.fill == 0 and result.dtype.kind in "iu":
        (slope, intercept), stored = image.rescale, np.iinfo(result.dtype)
        ends = [end * slope + intercept for end in (stored.min, stored.max)]
        if min(ends) > abs(slope) or max(ends) < -abs(slope):
            job.note(f"its slope and intercept cannot reach 0, so any fill is {min(ends, key=abs):g}")


def _permuted(samples: Samples, memory: int, axes: str, partners: list[int]) -> tuple[Samples, int]:
    """With what ran along x, y and z now along the axes that `partners` number."""
    sources = {"XYZ"[partner]: axes.index(axis) for axis, partner in zip("XYZ", partners, strict=True)}
    order = [sources.get(axis, at) for at, axis in enumerate(axes)]
    if order == sorted(order):
        return samples, memory
    shape = tuple(samples.shape[at] for at in order)
    return samples.transform(lambda array: array.transpose(order), shape), memory + 2 * samples.nbytes


def _with_axes(image: Image, spatial: str) -> Image:
    """With axes of length 1 added or removed, so that its spatial axes are these."""
    pairs = [
        (axis, n)
        for axis, n in zip(image.axes, image.samples.shape, strict=True)
        if axis in spatial or axis not in "XYZ"
    ]
    slowest = min(at for at, (axis, _) in enumerate(pairs) if axis in "XYZ")
    pairs[slowest:slowest] = [(axis, 1) for axis in "ZYX" if axis in spatial and axis not in image.axes]
    letters, shape = zip(*pairs, strict=True)
    return replace(image, axes="".join(letters), samples=replace(image.samples, shape=shape))
