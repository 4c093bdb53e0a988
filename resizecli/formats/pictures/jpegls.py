"""JPEG-LS, which is read but not written."""

from pathlib import Path

import imagecodecs
import numpy as np

from resizecli.arrays import Array
from resizecli.failures import decoding
from resizecli.formats.interface import ReadOptions
from resizecli.formats.pictures import jpeg_segments, reading
from resizecli.frozen import replace
from resizecli.messages import truncated
from resizecli.model.raster import Raster
from resizecli.sources.source import Resources
from resizecli.sources.stored import Decoded
from resizecli.steps import pixels


def read(path: Path, options: ReadOptions) -> Raster:
    with path.open("rb") as file:
        frame = jpeg_segments.read_frame(list(jpeg_segments.until_scan(file)))._replace(header_bytes=file.tell())
    shape = reading.shape_for(frame.height, frame.width, frame.channels)
    dtype = np.dtype("u2" if frame.depth > 8 else "u1")

    def load(resources: Resources) -> Array:
        if jpeg_segments.END not in (data := path.read_bytes())[frame.header_bytes :]:
            raise truncated()  # CharLS would take many seconds to find that out.
        with decoding("the JPEG-LS data", frame.nbytes):
            array: Array = imagecodecs.jpegls_decode(data)
        return array if options.labels else pixels.rescaled(array, 2**frame.depth - 1, np.iinfo(dtype).max)

    image = reading.image_of(Decoded(shape, dtype, load, 2 * frame.nbytes + path.stat().st_size), "jpeg-ls", options)
    return replace(image, colour=None) if frame.channels > 4 else image
