"""Targets that are given as a spacing or a DPI, and the mistakes of units that spacings invite."""

import math
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from resizecli.frozen import replace
from resizecli.messages import Part, ResizeError, option
from resizecli.model.raster import Raster
from resizecli.model.space import Space
from resizecli.model.units import INCH, TypedLength, millimetres
from resizecli.resample.convention import convention_of
from resizecli.resample.grid import Grid, Scale
from resizecli.resample.method import Method
from resizecli.resample.settings import check_length
from resizecli.steps.recipe import Recipe, Reference
from resizecli.steps.resize import ResizePlan

_SAME_SPACING = 1e-6  # headers hold spacings as float32
_DPI_ROUNDING = 0.03  # PNG and BMP hold whole dots per metre

# Neighbouring units are a factor of 1000 apart. These are ratios of the new spacing to the old.
_COARSEST_WITHOUT_UNIT = 200
_FINEST = 1 / 100
_USUAL, _PLAUSIBLE = math.e, (1 / 20, 200)
_LEAST_FOR_MAGNIFICATION = 50
_MICRONS_AT_1X = 10  # scanners take 40x at about 0.25 um
_FEWEST_SAMPLES = 4  # of the coarser grid, across the whole of the finer one
_UNITS = {unit: millimetres(unit) or 1.0 for unit in ("A", "nm", "um", "mm", "m", "km")}


def checked_values(image: Raster, recipe: Recipe) -> tuple[Scale | None, ...]:
    """Return the spacings that apply to an image, or refuse one that records none."""
    values = recipe.values or (None,)
    if recipe.is_in_dpi:
        if not _known_spacing(image, recipe):
            advice = "use ", option("scale"), ", or give it, as with ", option("input_spacing", "600dpi")
            raise ResizeError("the file records no DPI; ", *advice)
        return (values[0], values[-1], None)[: len(image.size)]  # The pages of a stack stay as they are.
    if not image.geometry:
        if image.on_map:
            width = f"{image.on_map.pixel_size[0]:.6g}"
            cause = f"the file records no spacing in mm, and its pixels are {width} of the map's units wide"
            raise ResizeError(f"{cause}; use ", option("scale"), " or ", option("size"))
        raise _no_spacing(", but only a DPI" if image.metadata.dpi else "", image)
    _refuse_magnification(image.geometry.spacing, recipe)
    # A lone slice among volumes, such as a localizer, has no z to respace.
    return values[:2] if len(values) == 3 and image.space.is_placed and "Z" not in image.size else values


def _refuse_magnification(old: Mapping[str, float], recipe: Recipe) -> None:
    """Refuse `20x` on a microscope's image, which would mean 20 mm along x alone."""
    given = [value for value in recipe.values if value]
    if not (len(recipe.values) == 2 and len(given) == 1 and _lack_unit(given)):
        return
    if given[0] > _LEAST_FOR_MAGNIFICATION * old.get("X", math.inf):
        advice = "did you mean ", option("spacing", f"{_MICRONS_AT_1X / given[0]:.3g}um"), "?"
        raise ResizeError(option("spacing", _spelt(recipe.values)), " is a magnification and not a length; ", *advice)


def turn_values(plan: ResizePlan) -> None:
    """Give each axis of an oriented image the spacing that was meant for the stored axis that it comes from."""
    values = (*plan.recipe.values, None)[:3]
    stored_axes = np.abs(plan.image.to_input[:3, :3]).argmax(axis=0)
    plan.recipe = replace(plan.recipe, values=tuple(values[at] for at in stored_axes), along_stored_axes=False)


def take_dpi(plan: ResizePlan) -> None:
    """Give the result the DPI that its samples now have."""
    image, grids = plan.image, plan.mapping.grids
    spacing = _known_spacing(image, plan.recipe)  # A geometry has moved with the samples, and a DPI has not.
    steps = {axis: step * (1 if image.geometry else grids[axis].step) for axis, step in spacing.items()}
    plan.image = with_dpi(image, steps["X"], steps.get("Y", steps["X"]))


def with_dpi(image: Raster, across: float, down: float) -> Raster:
    """Return a picture that is to be printed with its pixels so many mm apart."""
    from resizecli.metadata import exif

    dpi = float(f"{INCH / across:.7g}"), float(f"{INCH / down:.7g}")
    tags = image.metadata.exif and exif.with_dpi(image.metadata.exif, dpi)
    return image.with_metadata(dpi=dpi, exif=tags, has_new_dpi=True)


def _known_spacing(image: Raster, recipe: Recipe) -> dict[str, float]:
    """Return the image's spacing. Most DPIs are made up, so one counts only if the target is a DPI too."""
    if image.geometry:
        return image.geometry.spacing
    if not (recipe.is_in_dpi and image.metadata.dpi):
        return {}
    whole = (round(dpi) if abs(dpi - round(dpi)) < _DPI_ROUNDING < dpi else dpi for dpi in image.metadata.dpi)
    return {axis: INCH / dpi for axis, dpi in zip("XY", whole, strict=True)}


def respaced_grids(
    image: Raster, wanted: dict[str, Scale | None], lengths: list[int], recipe: Recipe, method: Method
) -> list[Grid]:
    known = _known_spacing(image, recipe)
    missing = [axis for axis, value in wanted.items() if (value or recipe.spacing_rule) and not known.get(axis, 0) > 0]
    if missing:
        raise _no_spacing(f" along {' and '.join(sorted(missing))}" if known else "", image)
    if not recipe.is_in_dpi:
        _check_spacing(image, recipe, wanted)
    old, new = [known.get(axis, 0) for axis in wanted], list(wanted.values())
    # The median of a single image is its own spacing, so that rule leaves it as it is.
    if recipe.spacing_rule == "finest":
        new = [min(old)] * len(old)
    return [_respaced(*axis, method) for axis in zip(lengths, old, new, strict=True)]


def _no_spacing(where: str, image: Raster) -> ResizeError:
    targets = option("scale"), " or ", option("spacing", "150dpi") if image.metadata.dpi else option("size")
    return ResizeError(
        f"the file records no spacing{where}; use ",
        *targets,
        ", or give it with ",
        option("input_spacing"),
        " in mm or um",
    )


def _respaced(length: int, old: float, new: Scale | None, method: Method) -> Grid:
    if new is None or math.isclose(old, new, rel_tol=_SAME_SPACING):
        return Grid.of_scale(length, length, 1.0)
    check_length(length * old / new)
    return convention_of(method).respaced(length, old, float(new))


def _check_spacing(image: Raster, recipe: Recipe, wanted: Mapping[str, Scale | None]) -> None:
    """Refuse a spacing under which the image collapses or explodes. `wanted` has it by axis."""
    assert image.geometry
    old, new = image.geometry.spacing, {axis: step for axis, step in wanted.items() if step}
    ratio = _typical(step / old[axis] for axis, step in new.items())
    lengths = {axis: length for axis, length in image.size.items() if length > 1}
    collapses = bool(lengths) and all(axis in new and new[axis] > n * old[axis] for axis, n in lengths.items())
    is_unlikely = ratio >= _COARSEST_WITHOUT_UNIT and _lack_unit(new.values())
    if not (collapses or is_unlikely or ratio < _FINEST):
        return
    own = [old[axis] for axis in "XYZ" if axis in new]
    times = float(f"{max(ratio, 1 / ratio):.2g}")
    message: list[Part] = [option("spacing", _spelt(recipe.values)), " (in mm)" * _lack_unit(new.values())]
    message.append(f" is {times:,.12g} times {'coarser' if ratio > 1 else 'finer'} than the input's {_in_words(own)}")
    message.append(", and leaves one sample; " if collapses else "; ")
    if unit := _likely_unit(old, new):
        message += ["did you mean ", option("spacing", _spelt(recipe.values, unit)), "? If not, "]
    if ratio < 1:
        message += ["correct the input's with ", option("input_spacing"), ", or use ", option("scale")]
    elif collapses:
        message += ["use ", option("size")]
    else:
        message += ["write ", option("spacing", _spelt(recipe.values, "mm"))]
    raise ResizeError(*message)


def check_reference(own: Space, reference: Reference) -> None:
    """Refuse two placed grids of which one lies within a few samples of the other."""
    spacings = _spacings(own), _spacings(reference.space)
    ratio = _typical(spacings[1].values()) / _typical(spacings[0].values())
    fine, fine_spacings, coarse_spacings = (own, *spacings) if ratio > 1 else (reference.space, *spacings[::-1])
    width = max((fine.size[axis] * step for axis, step in fine_spacings.items()), default=math.inf)
    are_far_apart = all(spacings) and min(ratio, 1 / ratio) < _FINEST
    if are_far_apart and width < _FEWEST_SAMPLES * _typical(coarse_spacings.values()):
        ours, theirs = (_in_words(each.values()) for each in spacings)
        factor = 1000.0 ** round(math.log(ratio, 1000))
        assert own.geometry
        likely = [own.geometry.spacing.get(axis, 0) * factor for axis in own.size]
        raise ResizeError(
            f"its spacing is {ours} and {reference.name} has {theirs}, so one header has the wrong unit; if it is "
            "the input's, give ",
            option("input_spacing", _in_words(likely).replace(" ", "").replace("Å", "A")),
        )


def _spacings(space: Space) -> dict[str, float]:
    """Return the spacings that say something of an image's scale. A single slice's thickness is often made up."""
    spacing = space.geometry.spacing if space.geometry else {}
    return {axis: step for axis, step in spacing.items() if space.size.get(axis, 1) > 1 and 0 < step < math.inf}


def _typical(values: Iterable[float]) -> float:
    """Return the geometric mean, so that one thick or thin axis does not decide."""
    logarithms = [math.log(min(max(value, 1e-150), 1e150)) for value in values]
    return math.exp(sum(logarithms) / max(1, len(logarithms)))


def _lack_unit(values: Iterable[Scale]) -> bool:
    return all(isinstance(value, TypedLength) and not value.unit for value in values)


def _likely_unit(old: Mapping[str, float], new: Mapping[str, Scale]) -> str | None:
    """Return another unit in which the numbers that were typed ask for an everyday resize, if there is one."""
    typed = {axis: step for axis, step in new.items() if isinstance(step, TypedLength)}
    in_millimetres = _typical(step.number / old[axis] for axis, step in typed.items())
    unit = min(_UNITS, key=lambda unit: abs(math.log(in_millimetres) + math.log(_UNITS[unit] / _USUAL)))
    is_other = any(not math.isclose(step, step.number * _UNITS[unit]) for step in typed.values())
    return unit if is_other and _PLAUSIBLE[0] < in_millimetres * _UNITS[unit] < _PLAUSIBLE[1] else None


def _spelt(values: Iterable[Scale | None], unit: str | None = None) -> str:
    """Spell a spacing as it was typed, or with another unit."""

    def spelt(value: Scale) -> str:
        return f"{value.number:g}{unit or value.unit}" if isinstance(value, TypedLength) else f"{float(value):g}"

    return "x".join(spelt(value) if value or isinstance(value, TypedLength) else "" for value in values)


def _in_words(steps: Collection[float]) -> str:
    """Spell lengths in the largest unit in which they are not small fractions."""
    typical = _typical(filter(None, steps))
    unit = next((unit for unit in reversed(_UNITS) if typical >= _UNITS[unit] * (1 if unit == "nm" else 0.05)), "A")
    numbers = [f"{step / _UNITS[unit]:.4g}" if step else "" for step in steps]
    return f"{'x'.join(numbers[:1] if len(set(numbers)) == 1 else numbers)} {unit.replace('A', 'Å')}"
