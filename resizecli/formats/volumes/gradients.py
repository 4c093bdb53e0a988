"""Whether a diffusion scan's gradient directions still hold once its axes are turned."""

import os
from pathlib import Path

import numpy as np

from resizecli.arrays import Array
from resizecli.formats.registry import split_name
from resizecli.formats.volumes import affines
from resizecli.formats.volumes.components import is_turned
from resizecli.model.raster import Raster
from resizecli.notes import Note

_SUFFIXES = (".bvec", ".bvecs", ".voxel_space.bvecs")  # the last is FreeSurfer's
_TOLERANCE = 1e-3  # in radians


def notes_on_bvec(image: Raster, path: Path | None) -> list[Note]:
    """Return a note on the .bvec beside the file at `path`. The disk is asked only for a series that was turned."""
    if not (path and "T" in image.axes and image.geometry and is_turned(image)):
        return []
    stem = split_name(path.name)[0]
    names = [stem + suffix for suffix in _SUFFIXES] + (["bvecs"] if stem == "data" else [])  # as FSL's folders have it
    name = next((name for name in names if os.path.isfile(path.with_name(name))), None)
    if name is None:
        return []
    affine = image.geometry.affine
    turn = np.linalg.solve(_fsl_axes(affine), _fsl_axes(affine @ np.linalg.inv(image.to_input)))
    if np.abs(turn - np.eye(3)).max() < _TOLERANCE:
        return [
            Note("gradients-hold", f"its axes were turned, but {name} still holds by FSL's rules; copy it as it is")
        ]
    if np.abs(turn - np.rint(turn)).max() < _TOLERANCE:
        x, y, z = (("-" if row.min() < -0.5 else "") + "xyz"[np.abs(row).argmax()] for row in turn)
        remedy = f"the new rows x, y and z are the old {x}, {y} and {z}"
    else:
        rows = "; ".join(" ".join(f"{value:.5f}" for value in row) for row in turn.round(5) + 0.0)
        remedy = f"multiply it from the left by [{rows}]"
    return [Note("gradients-stale", f"its axes were turned, so {name} no longer holds; by FSL's rules, {remedy}")]


def _fsl_axes(affine: Array) -> Array:
    """Return the directions that a .bvec counts along: the voxels', with x reversed if they are right-handed."""
    axes: Array = affine[:3, :3] / affines.column_lengths(affine)
    return axes * [-1, 1, 1] if np.linalg.det(axes) > 0 else axes


def notes_on_keys(image: Raster, has_frame: bool) -> list[Note]:
    """Return a note on the DWMRI_ keys of a header, with or without a measurement frame."""
    if not is_turned(image):
        return []
    if has_frame:
        cause = "the measurement frame ties them to the world"
        return [Note("gradients-hold", f"its axes were turned, but its DWMRI gradients still hold, as {cause}")]
    outcome = "its DWMRI gradients hold only if they are given in the world's axes"
    return [Note("gradients-stale", f"its axes were turned and it has no measurement frame, so {outcome}")]
