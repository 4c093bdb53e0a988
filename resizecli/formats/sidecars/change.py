"""What a job has changed, as far as companion files must follow it."""

from dataclasses import field

import numpy as np

from resizecli.arrays import Array
from resizecli.formats.interface import WriteOptions
from resizecli.formats.volumes import affines
from resizecli.frozen import record, replace
from resizecli.model.raster import Raster
from resizecli.model.space import compose, solve

_TOLERANCE = 1e-4  # in radians; headers hold their directions in 32 bits


@record()
class Change:
    original: Raster  # as its file gave it
    resized: Raster
    adapted: Raster  # as the output will hold it
    adapted_format: str
    options: WriteOptions
    lost: list[str] = field(default_factory=list)  # the names of what could not be made true

    def keeping_everything(self) -> "Change":
        """Return the same change, if privacy left nothing out."""
        options = replace(self.options, keep_metadata=True, strip=False, strip_location=False)
        return replace(self, options=options, lost=[])

    @property
    def to_input(self) -> Array:
        """From the output's index to the input's, as both are stored. A copy is stored as its input is."""
        return np.eye(4) if self.adapted.stored else self.adapted.to_input

    @property
    def keeps_grid(self) -> bool:
        return self.adapted.size == self.original.size and np.array_equal(self.to_input, np.eye(4))

    @property
    def turn(self) -> Array:
        """The 3x3 matrix from a direction along the input's voxel axes to the same one along the output's."""
        old, new = self.original.geometry, self.adapted.geometry
        new_axes = new.affine if new else np.eye(4)
        if old and new and old.placed and new.placed:
            old_axes = old.affine
        else:
            old_axes = compose(new_axes, solve(self.to_input, np.eye(4)))
        turn = solve(unit_axes(new_axes), unit_axes(old_axes))[:3, :3]
        return np.rint(turn) if np.abs(turn - np.rint(turn)).max() < _TOLERANCE else turn


def unit_axes(affine: Array) -> Array:
    """Return the affine with steps of length 1, and no origin."""
    axes = np.eye(4)
    axes[:3, :3] = affine[:3, :3] / affines.column_lengths(affine)
    return axes
