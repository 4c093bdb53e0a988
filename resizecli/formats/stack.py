"""Files of one slice each, read as a single volume."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from resizecli.arrays import Array, Region
from resizecli.failures import errors_prefixed_with
from resizecli.formats.corrections import in_index_order
from resizecli.formats.interface import ReadOptions
from resizecli.formats.slice_names import doubt_about
from resizecli.formats.volumes.affines import unplaced
from resizecli.frozen import replace
from resizecli.messages import Note, ResizeError, Spelling
from resizecli.model.raster import AxesGuess, Metadata, Raster
from resizecli.sources.source import UNLIMITED, Resources
from resizecli.sources.stored import Chunked, Filler
from resizecli.threads import for_each

_BY_LIST = Spelling("list them in order with --files-from", "give a list of their paths")


def read(options: ReadOptions, read_file: Callable[[Path], Raster]) -> Raster:
    """Check every slice's header, and return the volume. A slice is decoded when a region needs it."""
    paths = options.slices
    first = _slice(paths[0], read_file)
    facts, spacing = _facts(first), _spacing(first)
    notes, lossless, memory = dict.fromkeys(_checked_names(options)), True, 0

    def checked(path: Path) -> Raster:
        image = _slice(path, read_file)
        if _facts(image) != facts:
            cause = f"the slice {path.name} is {_facts(image)}, but {paths[0].name} is {facts}"
            raise ResizeError(f"{cause}; leave out the files that do not belong")
        return image

    for path in paths:  # only the first header is kept, so that memory does not grow with the stack
        image = checked(path)
        notes |= dict.fromkeys(image.notes)
        lossless &= image.lossless
        memory = max(memory, image.samples.plan(UNLIMITED, in_one_slab=True).memory)
        if any(spacing) and _spacing(image) != spacing:
            cause = f"{path.name} and {paths[0].name} differ in spacing, so none is used"
            notes[Note("spacings-disagree", cause)] = None
            spacing = [0, 0]
    if first.geometry and first.geometry.placed:
        notes[Note("position-ignored", "the slices are ordered by name, and their own positions are not used")] = None
    if first.header and (lost := first.header.format_only_metadata):
        notes[Note("metadata-dropped", f"not kept in a stack: {', '.join(lost)}")] = None

    @contextmanager
    def opener(resources: Resources) -> Iterator[Filler]:
        def fill(region: Region, into: Array) -> None:
            def decode(at: int) -> None:
                path = paths[region[0][at]]
                samples = checked(path).samples
                with errors_prefixed_with(path.name):
                    into[at] = samples.read(Resources(max(1, resources.threads // len(into)), note=resources.note))

            for_each(decode, range(len(into)), resources.threads)

        yield fill

    shape, old = first.samples.shape, first.metadata
    return Raster(
        Chunked((len(paths), *shape), first.samples.dtype, (1, *shape), opener, memory),
        "Z" + first.axes,
        first.format,
        colour=first.colour,
        alpha=first.alpha,
        metadata=Metadata(icc=old.icc, gamma=old.gamma, chromaticities=old.chromaticities),
        lossless=lossless,
        geometry=unplaced(spacing),
        labels=first.labels,
        nodata=first.nodata,
        guess=first.guess and AxesGuess.of_array((len(paths), *shape), "ZYX", None),
        header_warnings=first.header_warnings,
        notes=tuple(notes),
        picture=first.picture._replace(animation=None),
        measurement=first.measurement._replace(time_step=None),
    )


def _slice(path: Path, read_file: Callable[[Path], Raster]) -> Raster:
    """Read a slice's header, and give it no z."""
    with errors_prefixed_with(path.name):
        image = read_file(path)
        if image.further_pages:
            raise ResizeError("it has several pages, and so is not one slice; leave it out of the stack")
        if image.size.get("Z", 1) > 1 or not {"X", "Y"} <= image.size.keys():
            raise ResizeError(f"it is {image.size_as_text}, and so not one slice; leave it out of the stack")
    if image.bare:
        image = replace(in_index_order(image), bare=False)
    return image.arranged(image.axis_layout([at for at, axis in enumerate(image.axes) if axis != "Z"]))


def _facts(image: Raster) -> str:
    """Say all that the slices of a stack must share."""
    facts = [f"{image.size_as_text} {image.samples.dtype}"]
    if image.axes != "YX":
        facts.append(f"axes {image.axes} {tuple(map(int, image.samples.shape))}")
    if image.colour == "cmyk":
        facts.append("CMYK")
    if image.measurement.rescale != (1, 0):
        facts.append(f"slope {image.measurement.rescale[0]}, intercept {image.measurement.rescale[1]}")
    return ", ".join(facts)


def _spacing(image: Raster) -> list[float]:
    known = image.geometry.spacing if image.geometry else {}
    return [float(f"{known.get(axis, 0):.12g}") for axis in "XY"]


def _checked_names(options: ReadOptions) -> list[Note]:
    """Refuse files whose names suggest a missing slice or a stranger, unless the user has listed them one by one."""
    is_depth = not options.axes or options.axes[0] in "XYZ"  # nothing is blended along any other axis
    if not (is_depth and (doubt := doubt_about(options.slices))):
        return []
    if options.slices_are_listed:
        return [Note("slice-names", f"{doubt}; the slices are taken as listed, and as evenly spaced")]
    raise ResizeError(f"{doubt}; name the slices of one whole stack, or to take these as evenly spaced, ", _BY_LIST)
