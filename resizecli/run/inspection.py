"""Looking at the samples of inputs and outputs, for what headers cannot tell: whether they are labels, and how many."""

import math
from contextlib import suppress
from functools import partial
from typing import Any

from resizecli.analysis import labels
from resizecli.formats import files
from resizecli.formats.files import Input
from resizecli.formats.interface import ReadOptions
from resizecli.frozen import replace
from resizecli.messages import Note
from resizecli.model.raster import Raster
from resizecli.run.planning import OutputPlan, Planner, Wanted
from resizecli.sources.looking import Slot
from resizecli.sources.source import Resources
from resizecli.steps.recipe import Recipe
from resizecli.steps.survey import Findings, may_be_mask, questions, survey, with_findings

# One process reads the input and the output again, which would hold up a cluster's work on a larger image.
MOST_SAMPLES = 1 << 31


def as_surveyed(image: Raster, source: Input, reading: ReadOptions, resources: Resources) -> Raster:
    """Return an image as a label map, if a resize would take it for one."""
    asked = Findings(is_mask=not image.labels and may_be_mask(image, source.as_matched))
    found = survey(image, asked, Recipe(), source.as_matched, resources)
    return with_findings(image, found, Recipe(), partial(files.read_header, source, replace(reading, labels=True)))


def read_output(output: Input, is_mask: bool, rank: int) -> Raster:
    """Read an output that has so many spatial axes, which a bare array does not say."""
    return replace(files.read(output, ReadOptions(labels=is_mask, array_rank=rank)), labels=is_mask)


class LabelVolumes:
    """The volume of each label of a job's input. A file that cannot be read has none, and its job will tell why."""

    def __init__(self, plan: OutputPlan, source: Input, resources: Resources) -> None:
        self._resources, self._planned = resources, plan.task.image
        self._input, self._counts = plan.original, None
        sizes = (math.prod(image.samples.shape) for image in (plan.original, self._planned))
        self._has_scores = plan.resized.recipe.argmax
        self._is_mask = plan.resized.method.labels or self._has_scores
        may_be_blank = plan.original.channels == 1 and may_be_mask(plan.original, source.as_matched)
        if max(sizes) <= MOST_SAMPLES and (self._is_mask or may_be_blank):
            with suppress(Exception):
                self._counts = self._count(plan.original)

    def _count(self, image: Raster) -> labels.Counts | None:
        if self._has_scores:
            return {}
        if isinstance(image.samples, Slot):
            image = replace(image, samples=image.samples.for_looking(self._resources))
        if self._is_mask:
            counts = labels.counts_of(labels.alike(image, self._planned)[0], self._resources)
            return None if image.alpha and not counts else counts  # Its shapes may lie in its alpha.
        return {} if labels.is_blank(image, self._resources) else None  # Nothing tells an empty mask from a scan.

    def beside(self, output: Input) -> dict[str, dict[str, float | None]] | None:
        """Return each label's volume before and after, in mm³ or mm², or else in the input's samples."""
        before, after = self._counts, None
        if before is None or not self._is_mask:
            return None if before is None else {}
        with suppress(Exception):
            written = labels.alike(
                read_output(output, is_mask=True, rank=len(self._planned.size)),
                self._planned if self._has_scores else self._input,
            )[0]
            after = labels.counts_of(written, self._resources)
        if after is None:
            return None
        old, new = labels.sample_volume(self._input), labels.sample_volume(self._planned)
        if not (old and new):
            old, new = old or 1, (old or 1) * labels.spanned(self._planned.to_input, self._planned)
        return {
            name: {
                "before": None if self._has_scores else labels.volume(before, name, old),
                "after": labels.volume(after, name, new),
            }
            for name in sorted(before | after, key=labels.number_of)
        }


def of_earlier_job(
    source: Input, wanted: Wanted, output: Input, budget: int
) -> tuple[tuple[Note, ...], dict[str, Any] | None]:
    """Return the notes and the details of a job whose output is there already. Its recipe is not known."""
    planner, resources, path = Planner(budget, details=True), Resources(1, budget), source.as_matched
    with suppress(Exception):  # It has been skipped all the same.
        (plan,) = planner.plan(source, [wanted], 1, None)
        assert isinstance(plan, OutputPlan)
        asked = Findings(questions(plan.original, [plan.resized], path).is_mask)
        if any(findings := survey(plan.original, asked, plan.resized.recipe, path, resources)):
            (plan,) = planner.plan(source, [wanted], 1, findings)
            assert isinstance(plan, OutputPlan)
        volumes = LabelVolumes(plan, source, resources).beside(output)
        return plan.notes, (plan.details or {}) | {"recipe": None, "label_volumes": volumes}
    return (), None
