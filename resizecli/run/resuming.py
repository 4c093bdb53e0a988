"""Telling whether an output that is there already is the one that a job would write."""

import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from resizecli.failures import describe
from resizecli.formats import files
from resizecli.formats.files import Input
from resizecli.formats.interface import ReadOptions
from resizecli.formats.series import own_files
from resizecli.messages import ResizeError
from resizecli.model.raster import Raster
from resizecli.paths import is_bucket
from resizecli.run.planning import OutputPlan, Planner, Wanted
from resizecli.run.request import Request
from resizecli.sources.planner import Demand
from resizecli.sources.source import Resources, Source
from resizecli.steps.resize import resize
from resizecli.steps.survey import Findings, questions
from resizecli.storage.atomic import remove_leftovers
from resizecli.storage.write_rule import change_times, is_finished, missing_companion


def is_there(output: Input, *, tidies: bool) -> bool:
    """Tell whether some run has finished an output. If so, what killed runs have left with it may be removed."""
    if output.is_url:
        from resizecli.storage import bucket_stores, remote

        if (is_done := remote.store_time(output.location) is not None) and tidies:
            bucket_stores.remove_leftovers(output.location)
    elif (is_done := is_finished(output.path)) and tidies:
        remove_leftovers(output.path)
    return is_done


def fault_of_store(
    output: Input, source: Input, images: Sequence[str], request: Request, others: list[Path], budget: int
) -> str | None:
    """Return what is wrong with an output that is to hold these images, or only one if there are none."""
    for image in images:
        if fault := fault_of_output(output._replace(part=image), source._replace(part=image), request, others, budget):
            return f"its image {image} {fault}"
    return None if images else fault_of_output(output, source, request, others, budget)


def fault_of_output(output: Input, source: Input, request: Request, others: list[Path], budget: int) -> str | None:
    """Return what is wrong with an output, or None if nothing is. `others` are the further files that its job reads."""
    if name := not output.is_url and missing_companion(output.path, source, request.writing.policy):
        return f"lacks {name}"
    made = _time_of(output, is_rounded_up=True)
    if (
        made < _time_of(source) <= time.time_ns()
        if source.is_url or source.part
        else _newer_than(made, own_files(source))
    ):
        return "is older than its input"
    if newer := _newer_than(made, sorted({*others} - {*source.slices})):
        return f"is older than {newer}"
    plan = _plan(source, Wanted(request, output.name), budget, None)
    if isinstance(plan, Exception):
        raise plan
    try:
        found = files.read(output, ReadOptions(auto_orient=request.reading.auto_orient))
        fault = _difference(found, plan.task.image, request)
        if fault and questions(plan.original, [plan.resized], source.as_matched).is_mask:
            # Only its samples can tell whether the input is a mask, whose output may have another type.
            as_mask = _plan(source, Wanted(request, output.name), budget, Findings(is_mask=True))
            if not (isinstance(as_mask, Exception) or _difference(found, as_mask.task.image, request)):
                fault = None
        if fault:
            return fault
        _read_last_sample((found, *found.further_pages)[-1].samples, budget)
        if request.writing.pyramid and found.levels:
            _read_last_sample(found.levels[-1].samples(), budget)
    except (ResizeError, OSError, ValueError, EOFError, RuntimeError) as error:
        return f"cannot be read ({describe(error, output.location)})"
    return None


def _plan(source: Input, wanted: Wanted, budget: int, findings: Findings | None) -> OutputPlan | Exception:
    return Planner(budget, details=False).plan(source, [wanted], 1, findings)[0]


def changes_own_result(source: Input, request: Request) -> bool:
    """Tell whether doing a request twice differs from doing it once, as with a scale but not with a fit."""
    request = request.for_input(source)
    once = resize(files.read(source, request.reading), request.recipe).image
    try:
        return resize(once, request.recipe).image.samples.original is not once.samples.original
    except ResizeError:
        return True


def fault_of_copy(output: Path, source: Path) -> str | None:
    if _newer_than(_time_of(Input.at(output)), [source]):
        return "is older than its input"
    return None if os.path.getsize(output) == os.path.getsize(source) else f"is no copy of {source}"


def _time_of(image: Input, is_rounded_up: bool = False) -> int:
    """Return when an image was last changed, or 0 if that is not known."""
    if is_bucket(image.location):
        from resizecli.storage import outboxes, remote

        return (remote.store_time(image.location) or 0) + outboxes.ROUNDING * is_rounded_up
    paths = (path / image.part if path.is_dir() else path for path in image.files)
    return max((each for path in paths for each in change_times(path)), default=0)


def _newer_than(made: int, inputs: Iterable[Path]) -> Path | None:
    """Return an input that has changed since this time. A time in the future comes from a wrong clock."""
    now = time.time_ns()
    return next((path for path in inputs if any(made < changed <= now for changed in change_times(path))), None)


def _difference(found: Raster, planned: Raster, request: Request) -> str | None:
    if found.bare or found.guess:  # Its file does not say which axes are space.
        sizes = [sorted(length for length in each.samples.shape if length > 1) for each in (found, planned)]
    else:
        sizes = [[length for length in each.size.values() if length > 1] for each in (found, planned)]
    if sizes[0] != sizes[1]:
        return f"is {found.size_as_text} and not {planned.size_as_text}"
    if found.samples.dtype != planned.samples.dtype:
        return f"holds {found.samples.dtype} and not {planned.samples.dtype}"
    if request.recipe.colour and found.colour and not found.picture.from_palette and found.channels != planned.channels:
        return f"has {found.channels} channels and not {planned.channels}"
    for number, (page, wanted) in enumerate(zip(found.further_pages, planned.further_pages, strict=False), 2):
        if fault := _difference(page, wanted, request):
            return f"has a page or scene {number} that {fault}"
    return None


def _read_last_sample(samples: Source, budget: int) -> None:
    """Read the sample that a file which was cut short would lack."""
    with samples.open(Demand((1,) * len(samples.shape)), Resources(1, budget)) as read:
        read(tuple(range(length - 1, length) for length in samples.shape))
