"""Where the frames of a whole slide lie in its one large picture (PS3.3, C.7.6.17.3 and C.8.12.6)."""

import math
from typing import NamedTuple

from pydicom import Dataset

from resizecli.errors import ResizeError
from resizecli.formats.dicom.fields import Fields, integer, items, text

_POSITION = "PlanePositionSlideSequence"


class Tile(NamedTuple):
    row: int  # counted in tiles
    column: int
    depth: float  # the same for all tiles of a focal plane, and rising with it
    optical_path: int
    segment: int


def whole_size(dataset: Dataset) -> tuple[int, int] | None:
    """Return the rows and columns of the picture that the frames are tiles of, if they are tiles."""
    size = integer(dataset, "TotalPixelMatrixRows"), integer(dataset, "TotalPixelMatrixColumns")
    return size if min(size) > 0 else None


def tile_of(dataset: Dataset, fields: Fields, index: int) -> Tile | None:
    if not (size := whole_size(dataset)):
        return None
    height, width = integer(dataset, "Rows"), integer(dataset, "Columns")
    paths = [text(path, "OpticalPathIdentifier") for path in items(dataset, "OpticalPathSequence")]
    if top := fields.number(_POSITION, "RowPositionInTotalImagePixelMatrix"):
        row, column = (
            (top - 1) / height,
            (fields.number(_POSITION, "ColumnPositionInTotalImagePixelMatrix") - 1) / width,
        )
        if not (row.is_integer() and column.is_integer()):
            raise ResizeError("it is a whole slide whose tiles overlap or lie off one grid, which is not supported")
        path = fields.text("OpticalPathIdentificationSequence", "OpticalPathIdentifier")
        depth = fields.hint(_POSITION, "ZOffsetInSlideCoordinateSystem")
        has_planes = integer(dataset, "TotalPixelMatrixFocalPlanes") != 1  # tiles of one plane may follow the tissue
        return Tile(int(row), int(column), depth if has_planes else 0, paths.index(path) if path in paths else 0, 1)
    # Without positions, the frames run along rows, then through focal planes, optical paths and segments.
    rest, column = divmod(index + integer(dataset, "ConcatenationFrameOffsetNumber"), math.ceil(size[1] / width))
    rest, row = divmod(rest, math.ceil(size[0] / height))
    rest, depth = divmod(rest, integer(dataset, "TotalPixelMatrixFocalPlanes") or 1)
    segment, path_number = divmod(rest, len(paths) or 1)
    return Tile(int(row), int(column), depth, path_number, segment + 1)
