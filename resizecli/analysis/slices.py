"""Slices of an image, gathered in one pass over its samples."""

from collections.abc import Mapping, Sequence

import numpy as np

from resizecli.arrays import Array
from resizecli.model.raster import Raster
from resizecli.sources.source import UNLIMITED, Resources


def take(image: Raster, cuts: Sequence[Mapping[str, int]], resources: Resources = UNLIMITED) -> list[Array]:
    """For each cut, return what is left when the axes with its letters are held at its indices."""
    samples = image.samples
    slices = [
        np.empty([n for axis, n in zip(image.axes, samples.shape, strict=True) if axis not in cut], samples.dtype)
        for cut in cuts
    ]
    for region, slab in samples.slabs(resources):
        spans = list(zip(image.axes, region, strict=True))
        for cut, found in zip(cuts, slices, strict=True):
            if all(cut[axis] in span for axis, span in spans if axis in cut):
                place = tuple(slice(span.start, span.stop) for axis, span in spans if axis not in cut)
                found[place] = slab[
                    tuple(cut[axis] - span.start if axis in cut else slice(None) for axis, span in spans)
                ]
    return slices
