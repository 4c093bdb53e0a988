from dataclasses import replace

import numpy as np

from resizecli import formats
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.imaging.samples import Samples


def noise(*shape, dtype=np.uint8):
    top = np.iinfo(dtype).max if np.issubdtype(dtype, np.integer) else 1
    return (np.random.default_rng(0).random(shape) * top).astype(dtype)


def read(path, **options):
    return formats.read(path, ReadOptions(**options))


def save(image, path, **options):
    """Write, and return the notes."""
    options = WriteOptions(**options)
    adapted = formats.adapt(image, path.name, options)
    formats.write(adapted, path, options)
    return " ".join(adapted.notes)


def halved(image, axes="XYZ", dtype=None):
    """Every other sample, with the headers updated as a resize by a half updates them."""
    chosen = [axis in axes and axis in image.axes for axis in "XYZ"]
    index_map = np.diag([*np.where(chosen, 2.0, 1.0), 1.0])
    index_map[:3, 3] = np.where(chosen, 0.5, 0.0)
    array = image.samples.read()[tuple(slice(None, None, 1 + (axis in axes)) for axis in image.axes)]
    return replace(
        image,
        samples=Samples.of(array.astype(dtype or array.dtype)),
        index_map=index_map,
        geometry=image.geometry and replace(image.geometry, affine=image.geometry.affine @ index_map),
    )
