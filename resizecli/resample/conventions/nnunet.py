"""nnU-Net's default resampling, checked against nnunetv2 2.8.1."""

import math
from collections.abc import Sequence

from resizecli.frozen import replace
from resizecli.resample.convention import Offer
from resizecli.resample.conventions import skimage
from resizecli.resample.method import Method

ANISOTROPY_THRESHOLD = 3


class NnUNet(skimage.SciKitImage):
    offers = (Offer(("bspline",)),)
    precedence = 55
    padding = "replicate"
    kernel, label_kernel = "bspline", "linear"
    clips_to_range_of = "channel"
    antialiases = False
    truncates = True

    def for_spacings(self, old: Sequence[float], new: Sequence[float]) -> Method:
        across = thick_axis(old, new, ANISOTROPY_THRESHOLD)
        if across is None or self.method.kernels:
            return self.method
        kernels = ("nearest" if axis == across else str(self.method.kernel) for axis in range(len(old)))
        return replace(self.method, kernels=tuple(kernels))


def thick_axis(old: Sequence[float], new: Sequence[float], threshold: float) -> int | None:
    """Return the axis across the slices, if they are so thick that each is resized by itself."""
    for spacing in (old, new):
        if max(spacing) / min(spacing) > threshold:
            coarsest = [axis for axis, step in enumerate(spacing) if math.isclose(step, max(spacing))]
            return coarsest[0] if len(coarsest) == 1 else None
    return None


CONVENTION = NnUNet
