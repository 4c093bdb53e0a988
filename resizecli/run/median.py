"""The median spacing of a dataset, which nnU-Net takes along the stored axes."""

from collections.abc import Iterable
from contextlib import suppress
from statistics import median

from resizecli.formats import files
from resizecli.formats.files import Input
from resizecli.frozen import replace
from resizecli.messages import ResizeError, option
from resizecli.run.request import Request
from resizecli.steps.selection import axis_origins

_MUCH_FINER = 1.5


def with_median_spacing(request: Request, inputs: Iterable[Input]) -> tuple[Request, str]:
    """Return the request with the median along each axis of the inputs that record one, and a line that tells it."""
    spacings, uneven, orders = list[dict[str, float]](), set(), set()
    for source in (each._replace(part=part) for each in inputs for part in files.images_in(each) or [""]):
        with suppress(ResizeError, OSError):  # Its own job will say what is wrong.
            image = files.read(source, request.reading)
            orders.add(axis_origins(image, request.recipe.orient) if request.recipe.orient else "XYZ")
            if image.geometry:
                spacings.append({axis: step for axis, step in image.geometry.spacing.items() if axis in image.size})
                uneven |= {image.geometry.uneven.axis} if image.geometry.uneven else set()
    along = {axis: [each[axis] for each in spacings if axis in each] for axis in "XYZ"}
    if not along["X"] and "X" not in uneven:
        raise ResizeError(option("spacing", "median"), " needs an input that records its spacing")
    # If all the inputs are turned alike, the figures are given for the turned axes, as a later command takes them.
    order = next(iter(orders)) if len(orders) == 1 else "XYZ"
    # The figures that are printed are the ones that are used. Headers hold about seven.
    values = [float(f"{median(along[axis]):.7g}") if along[axis] else None for axis in order]
    while not (along[order[len(values) - 1]] or order[len(values) - 1] in uneven):
        values.pop()
    spelt = "x".join(f"{step:.7g}" if step else "" for step in values)
    if not uneven:
        _refuse_finest_everywhere(spacings, max(filter(None, values)), spelt)
    recipe = replace(request.recipe, values=tuple(values), spacing_rule=None, along_stored_axes=len(orders) > 1)
    advice = " along each scan's stored axes" if len(orders) > 1 else f"; to use it again, give --spacing {spelt}"
    request = replace(request, recipe=recipe, writing=replace(request.writing, recipe=recipe))
    return request, f"the median spacing is {spelt} mm{advice}"


def _refuse_finest_everywhere(spacings: list[dict[str, float]], coarsest: float, spelt: str) -> None:
    """Refuse a median that most scans are far coarser than, because each has its thick slices along another axis."""
    usual = median(max(each.values()) for each in spacings if each)
    if usual > _MUCH_FINER * coarsest:
        raise ResizeError(
            f"the scans have their thickest slices, about {usual:.3g} mm, along different stored axes, so the median "
            f"would be {spelt} mm; resize each orientation on its own, or give ",
            option("spacing"),
            " a value",
        )
