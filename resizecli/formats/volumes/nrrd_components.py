"""The vectors and tensors that the kinds of a NRRD's axes stand for."""

import re

import numpy as np

from resizecli.arrays import Array
from resizecli.formats.volumes import affines, components
from resizecli.formats.volumes.components import Components, Kind

_VECTOR_KINDS = ("vector", "covariant-vector", "normal", "2-vector", "3-vector", "3-gradient", "3-normal")
_MATRIX_KIND = re.compile(r"([23])d(-masked)?(-symmetric)?-matrix")


def of_axis(kind: str, size: int, space: Array, frame: Array | None, is_displacement: bool) -> Components | None:
    """Return the components along an axis, if it has any.

    `space` is the affine from the header's space and units to RAS, and `frame` is its measurement frame.
    """
    units = affines.column_lengths(space)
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
    if is_displacement:
        to_ras = (components.LPS if to_ras is None else to_ras) * units[:, None]
        return Components("displacement", names, to_ras, "measurement frame")
    return Components("vector", names, to_ras, "measurement frame", other_world)


def kind_for(described: Components) -> str:
    """Return the kind of the axis that holds these components."""
    if described.kind == "tensor":
        return f"{described.rank}D-symmetric-matrix"
    return f"{described.rank}D-matrix" if described.kind == "matrix" else "vector"
