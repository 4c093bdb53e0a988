"""Where samples lie in the world."""

from typing import NamedTuple

import numpy as np

from resizecli.arrays import Array
from resizecli.frozen import record


class Uneven(NamedTuple):
    """An axis whose slices are not evenly spaced."""

    axis: str
    sites: Array  # for each slice, the index at which the affine gives its true place; a crop leaves spare ones last
    parts: Array  # for each slice, a number that changes wherever slices are missing

    def moved(self, index_map: Array) -> tuple["Uneven", Array]:
        """Return the sites after a crop, a flip or a permutation, and the map that puts the first of them at 0."""
        old = "XYZ".index(self.axis)
        new = int(np.abs(index_map[old, :3]).argmax())
        sign, start = round(index_map[old, new]), round(index_map[old, 3])
        to_site = index_map.copy()
        to_site[old, 3] = self.sites[start]
        sites = (self.sites[start::sign] - self.sites[start]) * sign
        return Uneven("XYZ"[new], sites, self.parts[start::sign]), to_site


class OnMap(NamedTuple):
    """Where a picture lies on a map, whose units are no spacing."""

    matrix: Array  # 2x3, from the index (x, y, 1) to the map
    system: int | None = None  # the EPSG code of the map's coordinates, if it is known

    def moved(self, index_map: Array) -> "OnMap":
        """Return the place of the grid whose index (x, y, z, 1) `index_map` takes to this one's."""
        return self._replace(matrix=compose(self.matrix, index_map[np.ix_((0, 1, 3), (0, 1, 3))]))

    @property
    def pixel_size(self) -> list[float]:
        """The width and the height of a pixel, in the map's units."""
        return [float(np.hypot(*self.matrix[:, axis])) for axis in range(2)]

    @property
    def geometry(self) -> "Geometry":
        """The place as if the map were the world, by which two maps are related as two scans are."""
        affine = np.eye(4)
        affine[:2, [0, 1, 3]] = self.matrix
        return Geometry(affine)


@record(eq=False)
class Geometry:
    affine: Array  # 4x4, from the index (x, y, z, 1) to RAS millimetres, whatever the file's own space and unit
    placed: bool = True  # False when the file records only a spacing, and no origin or direction
    calibrated: str = "XYZ"  # the axes whose spacing the file records
    uneven: Uneven | None = None  # such an axis is not calibrated, and steps/square.py must even it out

    @property
    def spacing(self) -> dict[str, float]:
        lengths = np.linalg.norm(self.affine[:3, :3], axis=0)
        return {axis: float(lengths["XYZ".index(axis)]) for axis in self.calibrated}

    @property
    def orientation(self) -> str:
        """Where each of x, y and z points most nearly, such as RAS."""
        directions = self.affine[:3, :3] / np.maximum(np.linalg.norm(self.affine[:3, :3], axis=0), 1e-300)
        letters, unassigned = ["?"] * 3, np.abs(directions)
        for _ in range(3):
            world, axis = np.unravel_index(unassigned.argmax(), (3, 3))
            letters[axis] = ("RAS" if directions[world, axis] > 0 else "LPI")[world]
            unassigned[world] = unassigned[:, axis] = -1
        return "".join(letters)

    def moved(self, index_map: Array) -> "Geometry":
        """Return the geometry of new samples. `index_map` takes a new index to the old one."""
        old_axes = np.abs(index_map[:3, :3]).argmax(axis=0)
        calibrated = "".join(new for new, old in zip("XYZ", old_axes, strict=True) if "XYZ"[old] in self.calibrated)
        uneven, index_map = self.uneven.moved(index_map) if self.uneven else (None, index_map)
        return Geometry(compose(self.affine, index_map), self.placed, calibrated, uneven)


class Space(NamedTuple):
    """A grid of samples: its size, and its place if that is known."""

    size: dict[str, int]  # by axis letter, in the order X, Y, Z
    geometry: Geometry | None

    @property
    def is_placed(self) -> bool:
        return self.geometry is not None and self.geometry.placed

    @property
    def lengths(self) -> list[int]:
        """The size along x, y and z, with 1 for an axis that it lacks."""
        return [self.size.get(axis, 1) for axis in "XYZ"]


# These two use plain products and sums, because the last bits of BLAS and LAPACK depend on the CPU.


def compose(first: Array, second: Array) -> Array:
    """Return first @ second."""
    product: Array = (first[:, :, None] * second).sum(axis=1)
    return product


def solve(a: Array, b: Array) -> Array:
    """Return inverse(a) @ b for two affines."""
    x, y, z = a[:3, :3].T
    adjugate = np.array([np.cross(y, z), np.cross(z, x), np.cross(x, y)])
    moved = b[:3] - np.outer(a[:3, 3], b[3])
    result = np.eye(4)
    result[:3] = (adjugate[:, :, None] * moved).sum(axis=1) / (adjugate[0] * x).sum()
    return result
