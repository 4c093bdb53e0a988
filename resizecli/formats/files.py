"""Reading and writing an image in any format."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from resizecli.formats import companions, registry
from resizecli.formats.interface import Destination, ReadOptions, WriteOptions, WritePlan
from resizecli.formats.table import Format, UsualSuffix
from resizecli.frozen import replace
from resizecli.messages import ResizeError, UsageError, is_loss, missing_extra, option, parts_of
from resizecli.metadata.carrying import has_oblong_pixels, made_true, permitted
from resizecli.model.raster import MOST_CHANNELS, Companion, Raster, Stored
from resizecli.paths import fields_in, is_bucket
from resizecli.sources.source import Resources
from resizecli.sources.stored import InMemory
from resizecli.steps.colour import is_linear_light
from resizecli.steps.pixels import with_straight_alpha

_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_LIKELY_COMPRESSION = 4
_COPIES_OF_FILE = 4
_SYNONYMS = dict.fromkeys(("jpeg", "jpe", "jfif", "mpo"), "jpg") | {
    "tiff": "tif",
    "apng": "png",
    "avifs": "avif",
    "img": "hdr",
}


class Input(NamedTuple):
    """Where an image is read from: a file, a store, one series of a DICOM folder, or the slices of a stack."""

    location: str  # a path, or a URL without any password or query
    name: str  # the last part of that
    is_url: bool = False
    series: str = ""  # its name, if it is one series of DICOM
    one_of_several: bool = False  # the folder holds other series of images
    slices: tuple[Path, ...] = ()  # in order, as absolute paths; with a series, the files that it is among
    listed: bool = False  # the user has chosen each slice
    folder: str = ""  # its value for the field `dir`, if a template needs one
    address: str = ""  # a URL as it was typed, which no message may show
    part: str = ""  # the path of one image in a store that holds several

    @classmethod
    def at(cls, place: str | os.PathLike[str]) -> "Input":
        """Return the input at a path, or at a URL that is given as text."""
        if not (isinstance(place, str) and is_url(place)):
            return cls(str(path := Path(place)), path.name)
        from urllib.parse import unquote

        location = shown_location(place)
        last = location.rstrip("/").rpartition("/")[2]
        if is_bucket(location):
            place = location
        else:
            last = unquote(last)
        name = re.sub(r"[/\\:\0]", "_", last).strip(".") or "_"  # It will name an output.
        return cls(location, name, is_url=True, address=place)

    @property
    def path(self) -> Path:
        assert not self.is_url
        return Path(self.location)

    @property
    def files(self) -> tuple[Path, ...]:
        """Its own file or folder, and any slices. A URL has none."""
        return () if self.is_url else (Path(self.location), *self.slices)

    @property
    def as_matched(self) -> str:
        """The path that patterns and mask words are sought in. All of a web address counts as its folder's name."""
        is_served = self.address and not is_bucket(self.location)
        return f"{self.location.replace('/', ' ')}/{self.name}" if is_served else self.location

    def absolute(self) -> "Input":
        return self if self.is_url else self._replace(location=str(path := self.path.absolute()), name=path.name)

    def shown(self, name: str) -> str:
        """Return its name for messages, given that of its location."""
        if self.part:
            return f"{name}/{self.part}"
        return f"{name} (series {self.series})" if self.one_of_several else name

    def fields(self, template: str) -> dict[str, str]:
        """Return its values for the fields `stem`, `ext`, `series` and `dir` of a template."""
        stem, suffix = registry.split_name(self.name if self.name not in ("", "..") else self.path.resolve().name)
        fields = {"stem": stem, "ext": suffix, "series": self.series or stem}
        # An empty folder at the start of a template would make it start at the root.
        fields["dir"] = self.folder or ("." if template[:6] == "{dir}/" else "")
        if self.one_of_several and "series" not in fields_in(template):
            fields["stem"] += f"_{self.series}"  # any template then tells a folder's series apart
        return fields

    def own_suffixes(self) -> tuple[str, ...]:
        """Return the suffix for an output in its own format, and then those to fall back on."""
        if self.slices and not self.series:
            return (".tif",)
        if self.is_url and not registry.by_name(self.name):
            return registry.stores().suffixes[:1]
        return registry.own_suffixes(self.location if not self.is_url else self.name)


def is_url(name: str) -> bool:
    return _URL.match(name) is not None and not os.path.lexists(name)


def shown_location(name: str) -> str:
    """Return a path as it is, and a URL without the password and the query that may give access to it.

    A key in a bucket is spelt in one way, so that an output can be told from an input.
    """
    if not is_url(name):
        return name
    scheme, _, rest = name.partition("://")
    if is_bucket(start := f"{scheme.lower()}://"):
        bucket, *parts = rest.split("/")
        return start + "/".join([bucket, *(part for part in parts if part not in ("", "."))])
    host, slash, path = re.split("[?#]", rest)[0].partition("/")
    return f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"


def store_root(source: Input) -> Path | str:
    """Return a store's folder or file, or the URL that it is read from."""
    return source.address if source.is_url else source.path


def is_store(source: Input) -> bool:
    """Tell whether a store can be opened there."""
    return not lacks_extra(registry.stores()) and bool(module_of(registry.stores()).is_store(store_root(source)))


def images_in(source: Input) -> tuple[str, ...]:
    """Return the paths of the images in a store that holds several, such as a plate. Any other input has none."""
    with suppress(ResizeError, OSError):  # Reading it fails in the same way.
        if source.is_url or registry.by_name(source.name) is registry.stores() or registry.store_format(source.path):
            paths: tuple[str, ...] = module_of(registry.stores()).images_in(store_root(source))
            return paths
    return ()


def read(source: Input, options: ReadOptions) -> Raster:
    """Read an input's header. Its samples are decoded when they are asked for."""
    return corrected(read_uncorrected(source, options), options)


def read_uncorrected(source: Input, options: ReadOptions) -> Raster:
    """Read a header with the axes and spacing that the file itself gives."""
    if source.is_url or source.part:  # Any other file has been copied to this machine.
        image: Raster = module_of(registry.stores()).read(store_root(source), options, source.part)
        return image
    if source.series or source.slices:
        options = replace(options, series=source.series or None, slices=source.slices, slices_are_listed=source.listed)
    if source.slices and not source.series:
        from resizecli.formats import stack

        each = ReadOptions(auto_orient=options.auto_orient, labels=options.labels)
        return stack.read(options, partial(_read_slice, options=each))
    path, format = Path(source.location), registry.by_content(source.location)
    if format.reads_folders and not source.slices and path.is_dir():
        are_slices = (registry.by_name(file.name) is format or companions.is_slice(file) for file in path.iterdir())
        if not any(are_slices):
            raise ResizeError("this is a folder; expected one picture or volume, or a folder with one DICOM series")
    image = module_of(format).read(path, options)
    is_overruled = bool(options.labels or options.axes or options.input_spacing)
    return as_read_from(image, source.location, is_overruled)


def corrected(image: Raster, options: ReadOptions) -> Raster:
    """Take the user's word for an image's axes and spacing, in place of the file's."""
    if not (options.axes or options.input_spacing or image.guess or image.further_pages):
        return image
    from resizecli.formats import corrections

    return corrections.corrected(image, options)


def as_read_from(image: Raster, path: str, is_overruled: bool) -> Raster:
    """Return an image with the companions of its file, and a record of how it was before any change."""
    if found := companions.found_beside(path):
        from resizecli.formats.sidecars import carrying

        image = carrying.attach(image, Path(path), found)
    return replace(image, stored=Stored(image, path, is_overruled))


def _read_slice(path: Path, options: ReadOptions) -> Raster:
    image = read_uncorrected(Input.at(path), options)
    if image.mask:
        raise ResizeError("it has a validity mask, which a stack cannot hold; resize the slices one by one")
    if image.companions:
        return image.noting("metadata-dropped", "not kept in a stack: the companion files of its slices")
    return image


def read_header(source: Input, options: ReadOptions | None = None) -> Raster:
    """Read a file's header when there is no target to say how many axes of a bare array are space."""
    return with_likely_rank(partial(read, source), options or ReadOptions())


def with_likely_rank(read: Callable[[ReadOptions], Raster], options: ReadOptions) -> Raster:
    """Read an image, taking a bare array for a volume if its third axis is too long for a picture's channels."""
    image = read(options)
    if image.bare and len(image.axes) > 2 and image.samples.shape[image.user_order[2]] > MOST_CHANNELS:
        return read(replace(options, array_rank=3))
    return image


def adapt(image: Raster, name: str, options: WriteOptions) -> Raster:
    """Return `image` as a file called `name` will hold it."""
    format, suffix = writable_format(name, options), registry.split_name(name)[1].lower()
    check_even(image)
    if suffix == ".hdr" and is_linear_light(image):
        raise ResizeError("Radiance is read but not written, and this .hdr would be NIfTI's; use .tif or .exr")
    adapted = None
    if image.stored and image.samples.original is image.stored.image.samples:
        from resizecli.formats.unchanged import as_copy

        adapted = as_copy(image, suffix, format, module_of(format), options)
    if may_have_companions(image):
        adapted = _with_companions(image, adapted, name, format, options)
    adapted = adapted or _fitted(image, suffix, format, options)
    if options.in_place and not options.strip:
        _refuse_losses(image, adapted)
    return adapted


def may_have_companions(image: Raster) -> bool:
    """Tell whether an output of an image may have companions. Most have none, and so never load the code for them."""
    if not (stored := image.stored):
        return False
    header = stored.image.header
    has_them_in_header = getattr(header, "gradient_keys", None) or getattr(header, "geo_tags", None)
    may_inherit = companions.is_bids_name(stored.path.rpartition(os.sep)[2])
    return bool(image.companions or image.mask or has_them_in_header or may_inherit)


def _with_companions(image: Raster, copy: Raster | None, name: str, format: Format, options: WriteOptions) -> Raster:
    from resizecli.formats.sidecars import carrying

    suffix = registry.split_name(name)[1].lower()
    image = image if copy else carrying.with_map_beside(image, format.name, suffix, options)
    adapted = copy or _fitted(carrying.prepare(image, format.name), suffix, format, options)
    return carrying.carry(image, adapted, name, format.name, options)


def _fitted(image: Raster, suffix: str, format: Format, options: WriteOptions) -> Raster:
    if format.name == "tiff":
        image = with_straight_alpha(image)
    elif image.further_pages and not format.name == image.format == "exr":
        if image.format != "exr" or not (image.colour or image.picture.visible_bands):
            raise ResizeError(
                f"its pages or scenes differ in size, kind or spacing, which {format.name} cannot hold; write a .tif"
            )
        image = image.noting("channels-dropped", "only .exr and .tif keep its channels of IDs")
        image = replace(image, further_pages=())
    pages = tuple(_fitted(page, suffix, format, options) for page in image.further_pages)
    image = permitted(replace(image, stored=None, further_pages=pages), options.policy)
    image = made_true(image, format.name, options.policy)
    if format.name in companions.SCAN_FORMATS and has_oblong_pixels(image) and not image.geometry:
        from resizecli.formats.pictures.reading import noting_pixel_aspect

        image = noting_pixel_aspect(image, *image.metadata.dpi or ())
    fitted: Raster = module_of(format).adapt(image, suffix, options)
    return fitted


def _refuse_losses(image: Raster, adapted: Raster) -> None:
    """Refuse to replace a file with one that lacks more than the user asked to leave out."""
    from_reader = image.stored.image.notes if image.stored else ()
    asked_for = [note for note in image.notes if note not in from_reader and note.code != "metadata-dropped"]
    for note in adapted.notes:
        if is_loss(note) and note not in asked_for:
            way_out = "); choose another output, or allow it with ", option("strip", True)
            raise ResizeError("in place, more than resolution would be lost (", *parts_of(note), *way_out)


def check_even(image: Raster) -> None:
    """Refuse uneven slices, which no format can hold."""
    if image.geometry and image.geometry.uneven:
        from resizecli.steps import square

        square.check_even(image)


def plan_write(image: Raster, name: str, options: WriteOptions, resources: Resources) -> WritePlan:
    """Return what writing an adapted image to a file called `name` takes."""
    format, samples = writable_format(name, options), image.samples
    if image.stored:  # It is decoded only to check it, and then the old file and the new are held.
        size = os.path.getsize(image.stored.path) if image.stored.is_edited or not options.in_place else 0
        return WritePlan(max(samples.plan(resources, in_one_slab=False).memory, _COPIES_OF_FILE * size), size)
    disk = samples.nbytes // (1 if name.lower().endswith(format.uncompressed_suffixes) else _LIKELY_COMPRESSION)
    if format.plans_own_write:
        own: WritePlan = module_of(format).plan_write(image, options, resources, disk)
        return own
    memory = samples.plan(resources, in_one_slab=not format.writes_in_order).memory
    if not format.writes_in_order:  # The input and its decoder are gone before the encoder starts.
        memory = max(memory, samples.nbytes + int(module_of(format).encoder_memory(image, options, resources.threads)))
    return WritePlan(memory, disk)


def write(image: Raster, format: Format, destination: Destination, options: WriteOptions, resources: Resources) -> None:
    """Write an adapted image."""
    if image.stored:
        from resizecli.formats.unchanged import write_copy

        write_copy(image, destination, module_of(format), options, resources)
        return
    if not format.writes_in_order:  # Its writer needs all the samples at once, so they are made here.
        image = replace(image, samples=InMemory(image.samples.read(resources)))
    module_of(format).write(image, destination, options, resources)


def with_data(companion: Companion, image: Raster, resources: Resources) -> Companion:
    """Return an adapted image's companion with its bytes. Those of a validity mask are made only now."""
    if companion.data is not None or companion.is_unchanged:
        return companion
    from resizecli.formats.tiff import writer

    return companion._replace(data=writer.mask_file(image, resources))


def writable_format(name: str, options: WriteOptions) -> Format:
    """Return the format that a file called `name` is written in, if it can be written with these options."""
    format = registry.by_name(name)
    if format is None:
        raise UsageError(f"the name {name} has no format's suffix; add one, such as .png or .nii.gz")
    if format.written_as:
        kind = registry.split_name(name)[1] if format.name == "raster" else format.name  # That entry is many formats.
        raise UsageError(f"{kind} is read but not written; use {format.written_as}")
    for setting in ("quality", "compression", "pyramid", "chunks", "shards", "zarr_version"):
        given = getattr(options, setting)
        if given is not None and given is not False and setting not in format.settings_taken(tiled=options.tiled):
            others = registry.all_formats()
            takers = ", ".join(other.name for other in others if setting in other.settings_taken(tiled=options.tiled))
            raise UsageError(option(setting), f" does not apply to {format.name}, only to {takers}")
    return format


def check_format_agrees(name: str, suffix: str | None) -> None:
    """Refuse a name that would overrule `suffix`. The name may say more, as a.nii.gz does beside .nii."""
    if not suffix:
        return
    format = registry.by_name(name)
    if format and format is registry.by_name(f"a{suffix}"):
        asked, named = (_parts(each) for each in (suffix, registry.split_name(name)[1]))
        if isinstance(suffix, UsualSuffix) or format.folder_markers or asked <= named:  # a store has only one form
            return
    raise UsageError(option("format", suffix[1:]), f" disagrees with the output name {name}; drop one of them")


def _parts(suffix: str) -> set[str]:
    return {_SYNONYMS.get(part, part) for part in suffix.lower().split(".")}


@cache
def lacks_extra(format: Format) -> bool:
    return format.extra is not None and _installed(format.extra[1]) < _numbers(format.extra[2])


def _installed(library: str) -> list[int]:
    """Return a library's version without importing it. That of an absent one is empty."""
    if find_spec(library):
        from importlib.metadata import PackageNotFoundError, version

        with suppress(PackageNotFoundError):
            return _numbers(version(library))
    return []


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


@cache
def module_of(format: Format) -> ModuleType:
    if format.extra and lacks_extra(format):
        verb = "reading" if format.written_as else "reading or writing"
        raise missing_extra(f"{verb} {format.name.upper()}", format.extra[0])
    return import_module(format.module)
