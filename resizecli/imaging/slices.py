"""Slices of an image, gathered in one pass over its samples."""

from collections.abc import Mapping, Sequence

import numpy as np

from resizecli.imaging.image import Image
from resizecli.imaging.samples import Array


def take(image: Image, cuts: Sequence[Mapping[str, int]]) -> list[Array]:
    """For each cut, what is left when the axes with its letters are held at its indices."""
    samples = image.samples
    outer = max(0, len(image.axes) - 2 - image.axes.endswith("S")) if samples.streams else 0
    indices = [tuple(cut.get(axis, slice(None)) for axis in image.axes) for cut in cuts]
    slices = [
        np.empty([n for axis, n in zip(image.axes, samples.shape, strict=True) if axis not in cut], samples.dtype)
        for cut in cuts
    ]
    planes = samples.pieces(samples.shape[outer:])
    for place, plane in zip(np.ndindex(samples.shape[:outer]), planes, strict=True):
        for index, found in zip(indices, slices, strict=True):
            pairs = list(zip(place, index, strict=False))
            if all(isinstance(wanted, slice) or at == wanted for at, wanted in pairs):
                found[tuple(at for at, wanted in pairs if isinstance(wanted, slice))] = plane[index[outer:]]
    return slices
