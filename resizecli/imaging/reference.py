"""How another file's grid lies across an image."""

from itertools import product

import numpy as np

from resizecli.errors import ResizeError
from resizecli.imaging.image import Geometry
from resizecli.imaging.samples import Array
from resizecli.kernels.records import EDGE_TOLERANCE
from resizecli.resample.grid import Grid


def placement(own: Geometry, lengths: list[int], other: Geometry, outputs: list[int]) -> Array:
    """The 4x4 map from the other grid's index (x, y, z, 1) to a position among our samples."""
    if not all(np.isfinite(g.affine).all() and np.linalg.matrix_rank(g.affine[:3, :3]) == 3 for g in (own, other)):
        raise ResizeError("its affine or the reference's is degenerate, so their grids cannot be related")
    matrix = np.eye(4)
    matrix[:3] = _solve(own.affine, other.affine)[:3]
    if not _boxes_meet(matrix, lengths, outputs):
        raise ResizeError("it lies wholly outside the reference's grid; register the two first, or use --size")
    return matrix


def _solve(a: Array, b: Array) -> Array:
    """inverse(a) @ b for affines, in plain products and sums: LAPACK's last bits depend on the CPU."""
    x, y, z = a[:3, :3].T
    adjugate = np.array([np.cross(y, z), np.cross(z, x), np.cross(x, y)])
    moved = b[:3] - np.outer(a[:3, 3], b[3])
    result: Array = (adjugate[:, :, None] * moved).sum(axis=1) / (adjugate[0] * x).sum()
    return result


def _boxes_meet(matrix: Array, lengths: list[int], outputs: list[int]) -> bool:
    """The separating axis test, of the input's extent and the hull of the output positions."""
    ours = np.array(list(product(*((-0.5 - EDGE_TOLERANCE, n - 0.5 + EDGE_TOLERANCE) for n in lengths))))
    theirs = np.array(list(product(*((0, m - 1) for m in outputs)))) @ matrix[:3, :3].T + matrix[:3, 3]
    edges = [*np.eye(3), *matrix[:3, :3].T]
    normals = np.array([np.cross(first, second) for first, second in product(edges, edges)]).T
    a, b = ours @ normals, theirs @ normals
    return bool(((a.min(axis=0) <= b.max(axis=0)) & (b.min(axis=0) <= a.max(axis=0))).all())


def parallel_grids(matrix: Array, lengths: list[int], outputs: list[int]) -> list[tuple[int, Grid]] | None:
    """For each of our axes, the other grid's axis that runs along it and its grid; None if they are oblique."""
    partners = np.abs(matrix[:3, :3]).argmax(axis=1).tolist()
    drift = np.abs(matrix[:3, :3]) * np.subtract(outputs, 1)
    drift[range(3), partners] = 0
    if len(set(partners)) < 3 or drift.max() > EDGE_TOLERANCE:
        return None
    return [
        (partner, _grid(lengths[axis], outputs[partner], float(matrix[axis, partner]), float(matrix[axis, 3])))
        for axis, partner in enumerate(partners)
    ]


def _grid(inputs: int, outputs: int, step: float, offset: float) -> Grid:
    """Snapped to a plain grid when only the headers' float32 keeps it from being one."""
    sign = 1.0 if step > 0 else -1.0
    for plain in (
        Grid(inputs, outputs, sign, round(offset), 1.0),
        Grid.of_scale(inputs, outputs, outputs / inputs),
        Grid.of_scale(inputs, outputs, 1 / max(1, round(step))),
    ):
        if abs(plain.offset - offset) + abs(plain.step - step) * outputs < EDGE_TOLERANCE:
            return Grid(inputs, outputs, plain.step, plain.offset, plain.scale, bounded=True)
    return Grid(inputs, outputs, step, offset, 1 / abs(step), bounded=True)
