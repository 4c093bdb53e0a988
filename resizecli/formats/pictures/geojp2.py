"""A JP2 file's place on a map. GeoJP2 holds GeoTIFF's tags, in a TIFF of one pixel, and GMLJP2 holds XML."""

import re
from contextlib import suppress
from io import BytesIO

import numpy as np
import tifffile

from resizecli.failures import decoding, hearing_warnings
from resizecli.formats.tiff import geo
from resizecli.formats.tiff.header import TiffHeader, header_of
from resizecli.frozen import replace
from resizecli.model.raster import Raster
from resizecli.model.space import OnMap

_GRID = re.compile(rb"<(?:\w{1,9}:)?(?:pos|coordinates|offsetVector)\b[^<>]*>([^<>]*)")
_SYSTEM = re.compile(rb'srsName="[^"]{0,40}EPSG[^"]{0,12}[:/#](\d{4,5})"')
_WGS_84 = 4326


def with_place(image: Raster, boxes: list[bytes]) -> Raster:
    """Give the image a GeoTIFF's header from the first box that is understood, so that its place is kept true."""
    found = (_tags_in_tiff(box) if box.startswith((b"II", b"MM")) else _tags_in_gml(box) for box in boxes)
    if not (tags := next(filter(None, found), None)):
        return image.noting("metadata-dropped", "its map coordinates are in a form that is not read, and are not kept")
    header = TiffHeader("plain", image.axes, image.samples.shape, image.samples.dtype, geo_tags=tags)
    return replace(image, header=header, on_map=geo.on_map(tags))


def without_place(image: Raster) -> tuple[Raster, bytes]:
    """Take the coordinates out of the image's header, and return them as GeoJP2's TIFF, if there are any."""
    (place, others), file = geo.split(header_of(image).geo_tags), BytesIO()
    if place:
        tags = geo.to_write(geo.for_areas(place), None)
        tifffile.imwrite(file, np.zeros((1, 1), np.uint8), metadata=None, software=False, extratags=tags)
    return replace(image, header=replace(header_of(image), geo_tags=others)), file.getvalue()


def _tags_in_tiff(data: bytes) -> geo.Tags:
    with decoding("its map coordinates"), hearing_warnings("tifffile"), tifffile.TiffFile(BytesIO(data)) as tiff:
        return geo.read(tiff.pages.first)


def _tags_in_gml(data: bytes) -> geo.Tags:
    """Return the tags for a grid that has north up and an EPSG code. Any other gets none."""
    grid = data.partition(b"origin>")[2]
    system = _SYSTEM.search(grid) or _SYSTEM.search(data)
    with suppress(ValueError):
        points = np.array([text.replace(b",", b" ").split()[:2] for text in _GRID.findall(grid)[:3]], float)
        matrix = points.reshape(3, 2).T[:, [1, 2, 0]]  # the steps, and the centre of the first pixel
        # The coordinates are in the system's own order, which may have north first.
        is_north_first = matrix[0, 0] == 0
        matrix = matrix[::-1] if is_north_first else matrix
        if system and np.array_equal(np.sign(matrix[:, :2]), [[1, 0], [0, -1]]):
            code = int(system[1])
            in_degrees = (is_north_first or code == _WGS_84) and np.abs(matrix).max() <= 360
            return geo.tags_for(OnMap(matrix, code), in_degrees)
    return {}
