from dataclasses import replace

import numpy as np

from resizecli.formats import files
from resizecli.formats.options import ReadOptions
from resizecli.sources.stored import InMemory
from tests.formats import saving


def noise(*shape, dtype=np.uint8):
    top = np.iinfo(dtype).max if np.issubdtype(dtype, np.integer) else 1
    return (np.random.default_rng(0).random(shape) * top).astype(dtype)


def read(path, **options):
    return files.read(path, ReadOptions(**options))


def save(image, path, **options):
    """Write, and return the notes."""
    return " ".join(saving.messages(saving.save(image, path, **options)))


def halved(image, axes="XYZ", dtype=None):
    """Every other sample, with the headers updated as a resize by a half updates them."""
    chosen = [axis in axes and axis in image.axes for axis in "XYZ"]
    index_map = np.diag([*np.where(chosen, 2.0, 1.0), 1.0])
    index_map[:3, 3] = np.where(chosen, 0.5, 0.0)
    array = image.samples.read()[tuple(slice(None, None, 1 + (axis in axes)) for axis in image.axes)]
    return replace(
        image,
        samples=InMemory(array.astype(dtype or array.dtype)),
        to_input=index_map,
        geometry=image.geometry and replace(image.geometry, affine=image.geometry.affine @ index_map),
    )
