"""A diffusion scan's gradients: FSL's .bvec and .bval files, and the DWMRI_ keys of NRRD and MetaImage.

A .bvec counts along the voxel axes, with x reversed if those are right-handed. The keys count in the header's
measurement frame, or else in its space, and so they stay true on any grid.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from resizecli.arrays import Array
from resizecli.formats.companions import DIRECTED_FORMATS, text_of
from resizecli.formats.sidecars.change import Change, unit_axes
from resizecli.frozen import replace
from resizecli.messages import ResizeError
from resizecli.model.raster import Companion, Raster
from resizecli.model.space import compose, solve


class GradientKeys(NamedTuple):
    keys: Mapping[str, str]
    to_ras: Array  # 3x3, from the axes that the gradients are given in


def keys_of(image: Raster) -> GradientKeys | None:
    return getattr(image.header, "gradient_keys", None)  # Only the headers of NRRD and MetaImage have them.


def is_diffusion(image: Raster) -> bool:
    return keys_of(image) is not None or any(each.kind == "bvec" for each in image.companions)


def as_series(image: Raster) -> Raster:
    """Put the volumes of a diffusion scan along T, where FSL expects them. A NRRD may have them as a voxel's vector."""
    lengths = enumerate(image.samples.shape)
    others = [at for at, length in lengths if image.axes[at] not in "XYZ" and length > 1]
    if len(others) != 1 or "T" in image.axes or "S" in image.axes:
        return image
    return replace(image, axes=f"{image.axes[: others[0]]}T{image.axes[others[0] + 1 :]}")


def bvec_for(data: bytes, change: Change) -> bytes:
    """Return the output's .bvec, in the layout of the input's."""
    is_mirrored = _is_mirrored(change.adapted, change.adapted_format)
    turn = change.turn * _signs(is_mirrored)[:, None] * _signs(_is_mirrored(change.original, change.original.format))
    if np.array_equal(turn, np.eye(3)):
        return data
    table = _table_in(data)
    is_by_rows = len(table) == 3
    old = table if is_by_rows else table.T
    new = compose(turn, old)
    # Lengths may scale the b-values, and sheared axes would change them.
    lengths = np.linalg.norm(new, axis=0)
    new *= np.divide(np.linalg.norm(old, axis=0), lengths, out=np.ones(len(lengths)), where=lengths > 0)
    return _spell(new if is_by_rows else new.T)


def files_from_header(change: Change) -> tuple[Companion, ...]:
    """Return the input's DWMRI_ keys as a .bvec and a .bval of the input, if the output's header cannot hold them."""
    original, found = change.original, keys_of(change.original)
    if found is None or (change.adapted_format == original.format and keys_of(change.adapted)):
        return ()
    try:
        directions, b_values = _weightings(found.keys)
    except (KeyError, ValueError) as error:
        cause = "its DWMRI_ keys are incomplete or damaged, so its gradients would be lost"
        raise ResizeError(f"{cause}; mend them, or keep its format") from error
    return as_files(directions, found.to_ras, b_values, original)


def as_files(directions: Array, to_ras: Array, b_values: Array, image: Raster) -> tuple[Companion, ...]:
    """Return the .bvec and the .bval of an image, from a column of `directions` for each volume."""
    if image.geometry and image.geometry.placed:
        to_voxels = solve(unit_axes(image.geometry.affine), np.eye(4))[:3, :3]
        directions = compose(to_voxels, compose(to_ras, directions))
    lengths = np.linalg.norm(directions, axis=0)
    directions = directions * (_signs(_is_mirrored(image, image.format))[:, None] / np.where(lengths > 0, lengths, 1))
    return Companion("bvec", "", _spell(directions)), Companion("bval", "", _spell(b_values[None].round(3)))


def principal_direction(b_matrix: Sequence[float]) -> Array:
    """Return the unit gradient of a b-matrix, from its upper half. The matrix does not hold its sign."""
    xx, xy, xz, yy, yz, zz = b_matrix
    direction: Array = np.linalg.eigh([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])[1][:, -1]
    return direction


def _weightings(keys: Mapping[str, str]) -> tuple[Array, Array]:
    """Return each volume's gradient, as a column, and its b-value. The strongest gradient has the nominal one."""
    gradients = []
    numbered = (re.fullmatch(r"DWMRI_(gradient|B-matrix)_(\d+)", key) for key in keys)
    for key in sorted(filter(None, numbered), key=lambda key: int(key[2])):
        values = np.array(keys[key[0]].split(), float)
        if key[1] == "B-matrix":
            values = principal_direction(values.tolist()) * np.sqrt(max(values[[0, 3, 5]].sum(), 0))
        gradients += [values.reshape(3)] * min(int(keys.get(f"DWMRI_NEX_{key[2]}", 1)), 1 << 16)
    table = np.stack(gradients, axis=1)
    squares = np.square(table).sum(axis=0)
    return table, float(keys["DWMRI_b-value"]) * squares / (squares.max() or 1)


def _is_mirrored(image: Raster, format: str) -> bool:
    """Tell whether a .bvec reverses the x of a file. FSL takes a file that records no directions for left-handed."""
    geometry = image.geometry
    return bool(format in DIRECTED_FORMATS and geometry and geometry.placed and np.linalg.det(geometry.affine) > 0)


def _signs(is_mirrored: bool) -> Array:
    return np.array([-1.0 if is_mirrored else 1.0, 1, 1])


def _table_in(data: bytes) -> Array:
    lines = (re.findall(r"[^\s,;]+", line.partition("#")[0]) for line in text_of(data).splitlines())
    try:
        table = np.array([words for words in lines if words], float)
    except ValueError:
        table = np.empty(0)
    if table.ndim != 2 or 3 not in table.shape:
        raise ResizeError("it does not hold three rows or three columns of numbers; mend it, or remove it")
    return table


def _spell(table: Array) -> bytes:
    return "".join(" ".join(f"{value:.10g}" for value in row) + "\n" for row in table.round(10) + 0.0).encode()
