"""Showing measurements, such as an X-ray's, through a window: on request, or for a format that cannot hold them."""

from resizecli.frozen import replace
from resizecli.messages import option
from resizecli.model.raster import WHITE_IS_ZERO, Raster
from resizecli.steps.recipe import Recipe
from resizecli.steps.resize import ResizePlan, through_own_window


def describe_windowed(plan: ResizePlan) -> None:
    plan.image = _as_windowed(plan.image)


def _as_windowed(image: Raster) -> Raster:
    """Describe samples that have been through a window, and so are no longer measurements."""
    shown = replace(image, header=image.header and image.header.windowed()).without_notes(WHITE_IS_ZERO)
    return shown.with_measurement(
        rescale=(1.0, 0.0), bounds=None, outside=None, window=None, window_curve=None, white_is_zero=False
    )


def needs_window(image: Raster, holds_measurements: bool) -> bool:
    """Tell whether measurements would look wrong in a format, which may be one that is used to store them too."""
    dtype = image.samples.dtype
    if image.labels or image.bare or dtype.kind not in "iu":
        return False
    if image.measurement.white_is_zero:
        return True
    is_for_viewing = dtype.itemsize == 2 or image.measurement.window is not None
    return is_for_viewing and not holds_measurements and dtype.name != "uint8"


def as_viewed(image: Raster) -> Raster:
    """Return the 8 bits that the header's window gives, or else the range of the input's values."""
    samples = image.windowed() if image.windowed else through_own_window(image, Recipe("scale", (1,)))
    shown = "the header's window" if image.measurement.window else "the range of its values"
    inverted = ", with the lowest white" if image.measurement.white_is_zero else ""
    viewed = replace(_as_windowed(image), samples=samples, nodata=None, levels=())
    advice = "choose another with ", option("window"), ", or keep the values with .tif"
    return viewed.noting("depth-scaled", f"{shown} is shown in 8 bits{inverted}; ", *advice)
