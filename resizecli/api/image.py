"""`resizecli.open` and `resizecli.Image`.

An `Image` pickles as its origin and its requests, and not as sources. Options such as `labels` change how a file is
read, so the origin must be kept in any case.
"""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from resizecli.api import origins
from resizecli.api.quiet import quiet_libraries
from resizecli.arrays import Array, DType
from resizecli.failures import errors_prefixed_with
from resizecli.formats import files, in_memory
from resizecli.formats.interface import ReadOptions, WriteOptions
from resizecli.frozen import cached_property, replace
from resizecli.messages import Note, ResizeError, UsageError, for_python
from resizecli.model.raster import Raster
from resizecli.run import budget, options
from resizecli.run.request import Request, read_options, resolve_request, write_options
from resizecli.run.task import Task
from resizecli.sources.looking import Slot, least_memory
from resizecli.sources.source import Resources
from resizecli.steps.foreground import foreground_of
from resizecli.steps.pixels import real_values
from resizecli.steps.recipe import Foreground, Recipe, Reference
from resizecli.steps.reference import reference_of
from resizecli.steps.resize import ResizePlan, resize
from resizecli.steps.survey import questions, survey, with_findings
from resizecli.storage.write_rule import WriteRule

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

Method = TypeVar("Method", bound=Callable[..., Any])


@quiet_libraries()
def open(
    source: Any,
    *,
    axes: str | None = None,
    affine: "ArrayLike | None" = None,
    spacing: Any = None,
    auto_orient: bool = True,
    input_spacing: Any = None,
    stack: bool = False,
    series: int | str | None = None,
) -> "Image":
    """Open a picture, stack or volume. Only a file's header is read until the samples are needed.

    `source` is a path or a URL (of a file, a Zarr store, a DICOM folder or an archive), a file's bytes, an open
    binary file, a nibabel, Pillow, SimpleITK, MONAI or TorchIO image, or an array. A picture is turned upright as its
    orientation tag says, unless `auto_orient` is False.

    stack          `source` is a folder or a list of files, which in natural order are the slices of one volume.
    series         Which series of a DICOM folder: its number, or part of its description.
    input_spacing  The spacing, x first, if the file lacks it or has it wrong.
    axes           For a file, a letter for each axis as it is stored, slowest first, in place of the file's own.

    An array is not copied, and is read as a .npy file is unless these say more about it:

    axes     A letter for each axis, as the array is indexed: X, Y and Z for space, S for a pixel's colours and
             alpha (last), C for channels, T for time, Q for anything else. A colour picture is "YXS".
    affine   The 4x4 matrix from the index (x, y, z, 1) to RAS millimetres. Without `axes`, x, y and z come first.
    spacing  The distance between samples, x first, in millimetres or as text with a unit.

        small = resizecli.open("ct.nii.gz").resize(spacing=1)
        small.save("ct_1mm.nii.gz")
    """
    given = {"auto_orient": auto_orient, "input_spacing": input_spacing, "stack": stack, "series": series}
    if stack or origins.describes_itself(source):  # an array's axes are part of its origin
        given["axes"], axes = axes, None
    values = options.parsed(given, options.OPTIONS)
    reading = read_options(values)
    chooses_files = values.get("stack") or "series" in values
    if isinstance(source, Image):
        if chooses_files or not (axes is None and affine is None and spacing is None and reading == ReadOptions()):
            raise ResizeError("this is already an Image; say how to read it when opening it")
        return source
    if not chooses_files:
        origin = origins.origin_of(source, axes, affine, spacing)
    elif affine is not None or spacing is not None:
        raise ResizeError("affine and spacing describe an array; for files, give input_spacing")
    else:
        origin = origins.stack_origin(source) if stack else origins.series_origin(source, values["series"])
    return Image(origin, reading)._planned()


def _taking_options(call: options.Call) -> Callable[[Method], Method]:
    """List a call's options in the signature and the docstring of the method that takes them."""

    def describe(method: Any) -> Any:
        table, signature = options.options_of(call), inspect.signature(method)
        fixed = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        keywords = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in table]
        method.__signature__ = signature.replace(parameters=fixed + keywords)
        lines = (f"{name:<18}{each.help}" for name, each in table.items())
        method.__doc__ = inspect.cleandoc(method.__doc__ or "") + "\n\n" + "\n".join(lines)
        return method

    return describe


def _checked(call: options.Call, given: Mapping[str, Any]) -> dict[str, Any]:
    """Parse the keywords that were given to `resize` or `save`."""
    table = options.options_of(call)
    aliases = {each.alias: name for name, each in table.items() if each.alias and name not in given}
    given = {aliases.get(name, name): value for name, value in given.items()}
    for name in given:
        if name not in table:
            known = options.OPTIONS.get(name)
            advice = f"; it is for {known.calls[0]}()" if known else for_python(options.instead_of(name))
            raise TypeError(f"{call}() got an unexpected keyword argument {name!r}{advice}")
    return options.parsed(given, table)


@dataclass(frozen=True, eq=False, repr=False)
class Image:
    """A picture, stack or volume, with any resizes that are still to be done. Get one from `resizecli.open`.

    It is immutable and lazy: `resize` only plans, and the samples are made by `save`, `numpy.asarray`,
    `to_nibabel`, `to_pillow` and `to_simpleitk`. It can be pickled, as its source and its resizes.
    """

    _origin: origins.Origin
    _reading: ReadOptions
    _requests: tuple[Request, ...] = ()
    _limits: Mapping[str, int] = field(default_factory=dict)  # jobs and max_memory, where they were given

    def __reduce__(self) -> tuple[Any, ...]:
        return Image, (self._origin, self._reading, self._requests, self._limits)

    def __repr__(self) -> str:
        return f"<resizecli.Image {'x'.join(map(str, self.size))} {self.dtype}, axes {self.axes}>"

    @property
    def size(self) -> tuple[int, ...]:
        """The length of each spatial axis, x first."""
        return tuple(self._outline.size.values())

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of its array."""
        return tuple(int(self._laid_out.samples.shape[at]) for at in self._laid_out.user_order)

    @property
    def axes(self) -> str:
        """A letter for each axis of its array, such as YXS for a colour picture and XYZ for a NIfTI volume."""
        return "".join(self._laid_out.axes[at] for at in self._laid_out.user_order)

    @property
    def dtype(self) -> DType:
        """The type of its array, which holds real values: any slope and intercept are applied."""
        return real_values(self._laid_out).samples.dtype

    @property
    def spacing(self) -> tuple[float | None, ...] | None:
        """The distance between samples in millimetres, x first. None stands for what is not known."""
        geometry = self._outline.geometry
        return tuple(geometry.spacing.get(axis) for axis in self._outline.size) if geometry else None

    @property
    def affine(self) -> Array | None:
        """The 4x4 matrix from the index (x, y, z, 1) to RAS millimetres, or None if it is unplaced or uneven."""
        geometry = self._outline.geometry
        return geometry.affine.copy() if geometry and geometry.placed and not geometry.uneven else None

    @property
    def labels(self) -> bool:
        """Whether it is a label map. Before any resize, only its header and its format can say so."""
        return bool(self._raster.labels)

    @property
    def to_input(self) -> Array | None:
        """The matrix from its index (x, y, [z,] 1) to the position in the source as stored, before any EXIF turn.

        It is None once uneven slices have been sampled by position, since no matrix leads to those.
        """
        return None if np.isnan(self._outline.to_input).any() else self._outline.index_map_to(self._original)

    @property
    def notes(self) -> tuple[Note, ...]:
        """What was changed or lost on the way to this image. Before any resize, also what is odd about its header.

        Notes on vanished labels or a new type depend on the samples. Asking for them does the resize once, unless
        it has been done already.
        """
        raster = self._raster
        if not self._requests:
            return tuple(dict.fromkeys((*raster.header_warnings, *raster.notes, *vars(self).get("_found", ()))))
        recipes = [request.recipe for request in self._requests]
        depends_on_samples = raster.labels or any(recipe.labels or recipe.dtype for recipe in recipes)
        if depends_on_samples and "_found" not in vars(self):
            with self._making(self._limits) as resources:
                for _ in raster.samples.slabs(resources._replace(memory=budget.sample_memory(resources.memory))):
                    pass
        about_references = (note for recipe in recipes if recipe.reference for note in recipe.reference.notes)
        return tuple(dict.fromkeys((*raster.notes, *about_references, *vars(self).get("_found", ()))))

    @_taking_options("resize")
    @quiet_libraries()
    def resize(self, **given: Any) -> "Image":
        """Return this image resized. Nothing is computed yet.

        The keywords are the command's options, and obey its rules. Each takes the command's text or a Python
        value: a number, a Fraction, or a tuple with x first. `like` and `crop_to` also take anything that `open`
        does, and `kernel` an array. Give one target: scale, size, fit, cover, short_side, area, buckets, spacing
        or like.
        """
        values = {"auto_orient": self._reading.auto_orient} | _checked("resize", given)
        paths: tuple[Path, ...] = ()
        for name in ("like", "crop_to"):
            if not isinstance(values.get(name, ""), str):
                with errors_prefixed_with(name):
                    other = values[name]
                    other = other if isinstance(other, Image) else open(other, auto_orient=values["auto_orient"])
                    values[name] = other._as_reference() if name == "like" else other._as_foreground()
                paths += other._files
        if self._origin.labels is False and not (self._requests or "masks" in values):
            values.setdefault("labels", False)
        if self._requests and (late := values.keys() & {"axes", "input_spacing"}):
            raise ResizeError(f"{min(late)} applies only to open, or to the first resize")
        request = resolve_request(values, self._reading)
        if request.templates or request.masks:
            if not self._origin.input:
                what = "masks" if request.masks else f"a template in {request.templates[0][0]}"
                raise ResizeError(f"{what} needs an image that was opened from a file")
            request = request.for_input(self._origin.input)
        request = replace(request, files=tuple(path.absolute() for path in (*request.files, *paths)))
        if self._requests and request.reading.auto_orient != self._reading.auto_orient:
            raise ResizeError("auto_orient applies only to open, or to the first resize")
        reading = self._reading if self._requests else request.reading
        return Image(self._origin, reading, (*self._requests, request), _limits(self._limits, values))._planned()

    @_taking_options("save")
    @quiet_libraries()
    def save(self, path: str | os.PathLike[str], **given: Any) -> tuple[Note, ...]:
        """Write the bytes that the command would, in the format of the path's suffix. Missing folders are made.

        An existing file is an error unless `overwrite` is True. The file gets its name only once it is whole.
        Returns the image's notes, with those on what the format could not hold.
        """
        values, destination = _checked("save", given), Path(path)
        writing = write_options(values, self._requests[-1].recipe if self._requests else Recipe())
        if len(values.get("format", ())) > 1:
            raise UsageError("save writes one file, so give one format, and call it again for another")
        files.check_format_agrees(destination.name, next(iter(values.get("format", ())), None))
        others = [*self._files[1:], *(file for request in self._requests for file in request.files)]
        settings = self._reading, [request.recipe for request in self._requests]
        rule = WriteRule(values.get("overwrite", False), self._origin.input, others, settings)
        writing = replace(writing, in_place=rule.is_in_place(destination))
        limits = _limits(self._limits, values)
        image = self._surveyed(limits)
        if not self._requests and (writing.pyramid or image.hides_labels):  # labels matter even with no resize
            image = self._with_findings([resize(image, Recipe())], _resources(limits)) or image
        task = Task(self._original, self._as_written(image), destination.name, writing, _resources(limits))
        with self._making(limits) as resources, _writing_to(path, rule) as place:
            task.check(place)
            task.run(place, rule, resources.note)
        # A copy of the whole file has what the reader passed over.
        own = [note for note in self.notes if note in task.image.notes or note not in self._raster.notes]
        return tuple(dict.fromkeys((*own, *task.image.notes)))

    def __array__(self, dtype: "DTypeLike | None" = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an Image makes a new array each time, so copy=False cannot be honoured")
        raster = real_values(self._raster)
        array = self._read(raster).transpose(raster.user_order)
        # Without a resize, the samples may be the caller's own array or a decoder's read-only one.
        return np.array(array, dtype, copy=None if self._requests and array.flags.writeable else True)

    @quiet_libraries()
    def to_nibabel(self, *, keep_metadata: bool = False) -> Any:
        """Return the nibabel image that loading the command's NIfTI output would give."""
        image = self._as_written(self._raster)
        return in_memory.export("nibabel", image, self._read, WriteOptions(keep_metadata=keep_metadata))

    def to_pillow(self, *, keep_metadata: bool = False) -> Any:
        """Return a Pillow image, with the colour profile and EXIF in its `info`. What Pillow cannot hold is refused."""
        return in_memory.export("pillow", self._raster, self._read, WriteOptions(keep_metadata=keep_metadata))

    def to_simpleitk(self) -> Any:
        """Return a SimpleITK image of real values, with its spacing, origin and direction."""
        return in_memory.export("simpleitk", self._as_written(self._raster), self._read, WriteOptions())

    @cached_property
    @quiet_libraries()
    def _original(self) -> Raster:
        self._origin.check_unchanged()
        if not self._requests:
            return files.with_likely_rank(self._read_header, self._reading)
        image = self._read_header(self._reading)
        return replace(image, samples=Slot(image.samples))

    @property
    def _files(self) -> tuple[Path, ...]:
        return self._origin.input.files if self._origin.input else ()

    def _read_header(self, reading: ReadOptions) -> Raster:
        return files.corrected(self._origin.read(reading), reading)

    @cached_property
    def _plans(self) -> list[ResizePlan]:
        """Its resizes, as the header alone would have them."""
        return self._resizes_of(self._original)

    def _resizes_of(self, raster: Raster) -> list[ResizePlan]:
        plans: list[ResizePlan] = []
        for request in self._requests:
            plans.append(resize(plans[-1].image if plans else raster, request.recipe))
        return plans

    @property
    def _outline(self) -> Raster:
        """The image from its header alone, which has the right grid."""
        return self._plans[-1].image if self._plans else self._original

    @property
    def _laid_out(self) -> Raster:
        """The image with the right channels. Only a palette's depend on the samples, as a mask keeps its indices."""
        return self._raster if self._original.picture.from_palette else self._outline

    @property
    def _raster(self) -> Raster:
        return self._surveyed(self._limits)

    def _as_written(self, image: Raster) -> Raster:
        """Leave out the axis of one channel that MONAI and TorchIO give to every image."""
        if not self._origin.is_tensor:
            return image
        kept = [at for at, axis in enumerate(image.axes) if axis != "C" or image.samples.shape[at] > 1]
        return image.arranged(image.axis_layout(kept))

    def _surveyed(self, limits: Mapping[str, int]) -> Raster:
        """Return the image, once a survey has said what its values are."""
        if "_decided" not in vars(self):
            found = self._with_findings(self._plans, _resources(limits)) if self._plans else None
            vars(self)["_decided"] = self._resizes_of(found)[-1].image if found else self._outline
        raster: Raster = vars(self)["_decided"]
        return raster

    @quiet_libraries()
    def _with_findings(self, plans: list[ResizePlan], resources: Resources) -> Raster | None:
        """Return the original with what a survey finds for these plans, or None if it is what its header says."""
        image, recipe = self._original, plans[0].recipe
        path = self._origin.input and self._origin.input.as_matched
        if any(asked := questions(image, plans, path)):
            self._origin.check_unchanged()
            budget.check_memory(least_memory(image.samples), resources.memory, "reading it")
        if not any(found := survey(image, asked, recipe, path, resources)):
            return None
        as_labels = partial(self._read_header, replace(self._reading, labels=True))
        return with_findings(image, found, recipe, as_labels)

    def _as_reference(self) -> Reference:
        return reference_of(self._outline, "the reference")

    def _as_foreground(self) -> Foreground:
        with self._making(self._limits) as resources:
            return foreground_of(self._raster, "the mask", resources)

    def _planned(self) -> "Image":
        """Plan now, so that a mistake is reported by the call that made it."""
        _ = self._outline
        return self

    def _read(self, raster: Raster) -> Array:
        if raster.further_pages:
            raise ResizeError(
                "its pages or scenes differ in size, kind or spacing, so they make no one array; save it as a .tif"
            )
        with self._making(self._limits) as resources:
            array = raster.samples.read(budget.resources_to_hold(raster.samples, resources))
        self._origin.check_unchanged()
        return array

    @contextmanager
    def _making(self, limits: Mapping[str, int]) -> Iterator[Resources]:
        """Give the resources for making the samples, and keep the notes that turn up."""
        self._origin.check_unchanged()
        found: list[Note] = []
        with quiet_libraries():
            yield _resources(limits)._replace(note=found.append)
        vars(self)["_found"] = tuple(found)


@contextmanager
def _writing_to(path: str | os.PathLike[str], rule: WriteRule) -> Iterator[str | Path]:
    """Give the place where an output is made. A file for a bucket is made on this machine, and then uploaded."""
    if not (target := files.Input.at(path)).is_url:
        yield Path(path)
        return
    from resizecli.storage import outboxes

    with outboxes.uploading(target.location, rule) as place:
        yield place


def _resources(limits: Mapping[str, int]) -> Resources:
    return budget.resources_within(limits.get("jobs"), limits.get("max_memory"))


def _limits(old: Mapping[str, int], values: Mapping[str, Any]) -> dict[str, int]:
    return {**old, **{each.name: values[each.name] for each in options.RESOURCES if each.name in values}}
