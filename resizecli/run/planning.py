"""Planning an input's outputs from its header, once for all the inputs that have the same one.

A plan is kept for a whole header with its size, and not for a kind of image, because the mapping, the fitting and the
cutting take the time, and they depend on the size.
"""

from collections.abc import Hashable, Sequence
from dataclasses import fields
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from resizecli.formats import files, registry
from resizecli.formats.files import Input
from resizecli.formats.interface import ReadOptions
from resizecli.frozen import replace
from resizecli.messages import Note, ResizeError, option, parts_of
from resizecli.model.raster import Raster
from resizecli.run.budget import sample_memory
from resizecli.run.request import Request
from resizecli.run.task import Task
from resizecli.sources.looking import Shared, Slot
from resizecli.sources.planner import Demand
from resizecli.sources.source import Resources
from resizecli.sources.stored import Flat
from resizecli.steps.recipe import Recipe
from resizecli.steps.resize import ResizePlan, prepared, resize_prepared
from resizecli.steps.survey import Findings, questions, with_findings

_SAMPLE_LOSSES = ("alpha-flattened", "depth-scaled", "frames-dropped")
_MOST_KINDS = 16  # whose plans are kept
_LARGEST_ALIKE = 8 << 20  # bytes; a larger image takes far longer to make than to plan
# Every other field is compared as it is, so one that is added later cannot be overlooked.
_COMPARED_APART = ("samples", "levels", "metadata", "stored", "to_input")
_FACTS_OF = attrgetter(*(field.name for field in fields(Raster) if field.name not in _COMPARED_APART))


class Wanted(NamedTuple):
    """One output of an input."""

    request: Request
    name: str
    in_place: bool = False


class OutputPlan(NamedTuple):
    """All that headers can tell of one output."""

    original: Raster
    resized: ResizePlan
    task: Task
    notes: tuple[Note, ...]
    details: dict[str, Any] | None
    is_mask: bool

    def details_without_survey(self, source: Input) -> dict[str, Any] | None:
        """Return the details as a dry run tells them, which cannot know what only the samples say."""
        if self.details and questions(self.original, [self.resized], source.as_matched).is_mask:
            return self.details | {"recipe": self.details["recipe"] | {"labels": None}}
        return self.details


class _Opened:
    """An image with the steps that all its outputs share. If it `is_shared`, it is decoded once for all of them."""

    def __init__(self, image: Raster, recipe: Recipe, resources: Resources, is_shared: bool) -> None:
        self.slot = Slot(image.samples)
        self.original = replace(image, samples=self.slot)
        self.prepared, self.holders = prepared(self.original, recipe), list[Slot | Shared]((self.slot,))
        if is_shared and not isinstance(image.samples.original, Flat):  # A plain file is as quick to read again.
            shared = Shared(self.prepared.samples, resources._replace(memory=sample_memory(resources.memory)))
            self.prepared = replace(self.prepared, samples=shared)
            self.holders.append(shared)


class Planner:
    """Plans the outputs of one input after another. With `details`, each plan describes itself for the user.

    A plan reads its samples through a slot. So a later input of the same kind only has to put its own there.
    """

    def __init__(self, budget: int, details: bool) -> None:
        self._budget, self._details = budget, details
        self._known: dict[Hashable, tuple[_Opened, list[OutputPlan | Exception]]] = {}
        self._opened: dict[ReadOptions, _Opened] = {}  # the latest input, by how it was read

    def plan(
        self, source: Input, outputs: Sequence[Wanted], threads: int, findings: Findings | None
    ) -> list[OutputPlan | Exception]:
        """Return the plan of each output, or what is wrong with it. They are good until the next call."""
        self._opened, kind, plans = {}, None, list[OutputPlan | Exception]()
        for wanted in outputs:
            try:
                request = wanted.request.for_input(source)
                if not plans or request.reading not in self._opened:
                    image = _read(source, request, findings)
                    kind = None if plans else _kind_of(image, source, request, outputs, threads)
                    if known := self._known.get(kind):
                        self._opened[request.reading] = known[0]
                        known[0].slot.hold(image.samples)
                        return known[1]
                    resources = Resources(threads, self._budget)
                    self._opened[request.reading] = _Opened(image, request.recipe, resources, len(outputs) > 1)
                plans.append(self._plan(source, wanted, request, threads))
            except Exception as error:
                plans.append(error)
        if kind and all(map(_serves_others, plans)):
            if len(self._known) == _MOST_KINDS:
                del self._known[next(iter(self._known))]
            (opened,) = self._opened.values()
            self._known[kind] = opened, plans
        return plans

    def _plan(self, source: Input, wanted: Wanted, request: Request, threads: int) -> OutputPlan:
        opened, recipe = self._opened[request.reading], request.recipe
        writing = replace(request.writing, in_place=True) if wanted.in_place else request.writing
        resized = resize_prepared(opened.prepared, recipe)
        task = Task(opened.original, resized.image, wanted.name, writing, Resources(threads, self._budget))
        notes, details = task.image.notes, None
        if recipe.reference and not wanted.request.recipe.reference:
            notes += recipe.reference.notes
        if not request.format_is_chosen:
            notes += _check_unchosen_format(resized.image, task.image, source, wanted.name)
        if self._details:
            from resizecli.run import records

            details = records.details(opened.original, opened.prepared, resized, task.image, request)
        is_mask = resized.method.labels and not wanted.request.recipe.labels
        return OutputPlan(opened.original, resized, task, notes, details, is_mask)

    def release(self) -> None:
        """Let go of whatever has been decoded of the latest input."""
        for opened in self._opened.values():
            for holder in opened.holders:
                holder.release()


def _read(source: Input, request: Request, findings: Findings | None) -> Raster:
    image = files.read(source, request.reading)
    if findings is None:
        return image
    as_labels = partial(files.read, source, replace(request.reading, labels=True))
    return with_findings(image, findings, request.recipe, as_labels)


def _kind_of(image: Raster, source: Input, request: Request, outputs: Sequence[Wanted], threads: int) -> Hashable:
    """Return all that planning some outputs looks at, or None if they need something that only this image has."""
    metadata, samples, outline = image.metadata, image.samples, [request, threads, registry.split_name(source.name)[1]]
    has_own_metadata = metadata.exif or metadata.xmp or metadata.iptc or metadata.text
    # These take its levels, its blocks of metadata, or a reference or mask of its own.
    takes_more = request.recipe.draft or request.writing.keep_metadata or outputs[0].request.templates
    if has_own_metadata or image.geometry or takes_more or source.is_url or files.may_have_companions(image):
        return None
    for wanted in outputs:
        if wanted.in_place:
            return None
        outline += wanted.request, registry.split_name(wanted.name)[1]
    if (memory := samples.cost(Demand(samples.shape)).memory) > _LARGEST_ALIKE:
        return None
    colours = metadata.icc, metadata.dpi, metadata.gamma, metadata.chromaticities
    storage = type(samples), samples.shape, samples.dtype, memory.bit_length(), image.to_input.tobytes()
    try:
        hash(facts := _FACTS_OF(image))
    except TypeError:  # Arrays and most headers cannot be compared.
        return None
    return *outline, facts, colours, storage


def _serves_others(plan: OutputPlan | Exception) -> bool:
    """Tell whether a plan holds for any input of its kind. One that changes no sample may copy its own file."""
    return isinstance(plan, OutputPlan) and plan.resized.image.samples.original is not plan.original.samples.original


def lost_samples(image: Raster, adapted: Raster) -> Note | None:
    """Return the note on any alpha, depth or frames that were lost in fitting an image to a format."""
    return next((note for note in adapted.notes if note.code in _SAMPLE_LOSSES and note not in image.notes), None)


def _check_unchosen_format(image: Raster, adapted: Raster, source: Input, name: str) -> tuple[Note, ...]:
    """Refuse to lose samples to the input's own format. If that format is not written, return a note that says so."""
    suffix = registry.split_name(name)[1][1:]
    if loss := lost_samples(image, adapted):
        way_out = "add ", option("format", "png"), " to keep it, or ", option("format", suffix), " to allow it"
        raise ResizeError("more than resolution would be lost (", *parts_of(loss), "); ", *way_out)
    own = registry.by_name(source.name) or next((f for f in registry.all_formats() if f.name == image.format), None)
    if own and own.fallbacks and (written := registry.by_name(name)):
        cause = f"{image.format.upper()} is not written, so the output is a {written.name.upper()}"
        return (Note("format-changed", f"{cause}; choose another with ", option("format")),)
    return ()
