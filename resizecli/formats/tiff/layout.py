"""Which pages of a TIFF are the image and its smaller levels, and along which axes they lie."""

import itertools
import json
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import field
from functools import cache
from pathlib import Path
from typing import Any, cast

from tifffile import TiffFile, TiffFrame, TiffPage, TiffPageSeries

from resizecli.failures import decoding, hearing_warnings
from resizecli.formats.binary import ends_early
from resizecli.formats.tiff import geo, imagej, ome, tags
from resizecli.formats.tiff.codecs import decodes_whole_page
from resizecli.formats.tiff.header import Kind
from resizecli.frozen import record, replace
from resizecli.messages import Note, ResizeError, damaged

# Instruments' dialects, whose axes tifffile knows.
SLIDES = ("svs", "scn", "qpi", "ndpi", "bif", "philips", "avs")
_DIALECTS = ("lsm", "fluoview", "stk", "sis", "scanimage", "nih", "mdgel", *SLIDES)


@record()
class Run:
    """The samples of `count` pages that lie end to end from `page` on. Only the first needs a directory."""

    page: TiffPage | TiffFrame
    count: int = 1

    @property
    def keyframe(self) -> TiffPage:
        assert self.page.keyframe is not None
        return self.page.keyframe


@record()
class Layout:
    kind: Kind
    runs: list[Run]
    axes: str  # tifffile's letters; I is a sequence with no stated meaning
    shape: tuple[int, ...]
    fields: dict[str, Any] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    squeezed: tuple[int, ...] | None = None  # where the JSON's shape has further axes, of length 1
    xml: str | None = None  # OME's, for these pages alone
    further_scenes: Sequence["Layout"] = ()  # the other OME images, if they make no one array with this
    is_dialect: bool = False  # its description and XMP are an instrument's own
    # Where the levels of a pyramid may be: in tifffile's series, or else below the pages or among these others.
    series: Sequence[TiffPageSeries] = ()
    reduced: Sequence[TiffPage] = ()
    mask: int | None = None  # the number of the page that says which pixels hold data

    @property
    def keyframe(self) -> TiffPage:
        return self.runs[0].keyframe

    @property
    def page_count(self) -> int:
        return sum(run.count for run in self.runs)


Opener = Callable[[], AbstractContextManager[Layout]]  # opens the file again, and finds the same pages


def page_layout(page: TiffPage) -> Layout:
    return Layout("plain", [Run(page)], page.axes, page.shape)


def has_tiles(tiff: TiffFile) -> bool:
    return any(page.aspage().is_tiled for page in tiff.pages)


def open_file(path: Path) -> TiffFile:
    # One input is one file: these flags stop tifffile from reading its neighbours.
    with decoding("its header"):
        return TiffFile(path, is_mmstack=False, is_ndtiff=False)


@contextmanager
def opened(path: Path, *, page: int | None = None, scene: int = 0, level: int | None = None) -> Iterator[Layout]:
    """Open a file again to read its samples, or one page's or level's. Its warnings were heeded with its header."""
    with open_file(path) as tiff:
        if page is not None:  # The other pages' tags are not read.
            with decoding("its list of pages"):
                only = tiff.pages[page].aspage()
            yield _with_extents_checked(page_layout(only))
        else:
            layout = layout_of(tiff)
            layout = (layout, *layout.further_scenes)[scene]
            yield layout if level is None else _with_extents_checked(stored_levels(layout)[level][0])


def opener_of_part(path: Path, part: Layout) -> Opener:
    """Return an opener that goes straight to some pages. Laying out the file for each part would take too long."""
    places = [(run.page.index, run.page.offset, run.keyframe.offset, run.count) for run in part.runs]
    indices = {run.keyframe.offset: run.keyframe.index for run in part.runs}
    kind, axes, shape = part.kind, part.axes, part.shape

    @contextmanager
    def opener() -> Iterator[Layout]:
        @cache
        def keyframe(offset: int) -> TiffPage:
            tiff.filehandle.seek(offset)
            return TiffPage(tiff, indices[offset])

        with open_file(path) as tiff:
            with decoding("its list of pages"):
                runs = [
                    Run(
                        keyframe(key) if at == key else TiffFrame(tiff, index, offset=at, keyframe=keyframe(key)), count
                    )
                    for index, at, key, count in places
                ]
            yield _with_extents_checked(Layout(kind, runs, axes, shape))

    return opener


def layout_of(tiff: TiffFile) -> Layout:
    layout = _layout(tiff, _count_directories(tiff))
    for scene in (layout, *layout.further_scenes):
        _with_extents_checked(scene)
    return layout


def _layout(tiff: TiffFile, directories: int) -> Layout:
    first = _checked(tiff.pages.first)
    if first.is_dng or "CFAPattern" in first.tags:
        raise ResizeError("this is a camera raw file; develop it first")
    if tiff.is_ome:
        ome.check_structure(first.description)
    elif _has_copied_description(first, directories):
        ignored = Note("metadata-dropped", "its description is of another file, so it is ignored")
        return _plain(tiff, directories, (ignored,))
    if tiff.is_ome and (
        ome.claims_more_planes(first.description, directories, first.samplesperpixel)
        or ome.names_other_files(first.description, tiff.filename)
    ):
        tiff.is_ome = False  # or tifffile would look for the other files
    with decoding("its list of pages"):
        # A picture that was cut from a Ventana slide may keep the scanner's tags.
        if first.is_bif and not has_tiles(tiff):
            tiff.is_bif = False  # type: ignore[attr-defined]
        dialect = any(getattr(tiff, f"is_{name}") for name in _DIALECTS)
        series = list(tiff.series) if dialect or tiff.is_ome or tiff.is_imagej or tiff.is_shaped else []
    for each in series:
        _checked(each.keyframe)
        if len(each.axes) != len(each.shape) or not all(isinstance(size, int) and size > 0 for size in each.shape):
            raise damaged("its description gives an impossible shape")
    kind = series[0].kind if series else "generic"
    if first.is_ome and kind not in ("ome", "imagej") and directories > 1:
        raise ResizeError("the OME planes are missing or spread over several files; export them as one file")
    if kind in ("generic", "uniform"):
        if tiff.is_imagej and not first.is_ome:
            raise ResizeError("there are fewer planes than ImageJ's header says; the file is truncated")
        foreign = Note("metadata-dropped", "the OME metadata is about other files, and is not kept")
        return _plain(tiff, directories, (foreign,) if first.is_ome else ())
    if kind not in ("shaped", "imagej", "ome"):
        note = f"only the main image of this {kind.upper()} file is kept, without the instrument's metadata"
        # A Leica slide begins with its overview.
        main = max(series, key=lambda each: each.size) if kind == "scn" else series[0]
        own: Kind = "plain" if main.size == main.keyframe.size else "shaped"
        dropped = Note("pictures-dropped", note)
        return Layout(own, _runs_of(main), *_squeezed(main), notes=(dropped,), is_dialect=True, series=[main])
    if any(each.keyframe.is_mask for each in series) or (kind == "shaped" and _are_single_pages(series)):
        return _plain(tiff, directories, ())

    previews = tuple(at for at, each in enumerate(series) if kind == "ome" and _is_preview(each, series[0]))
    notes = tuple(Note("pictures-dropped", f"the image named {series[at].name!r} is not kept") for at in previews)
    series = [each for at, each in enumerate(series) if at not in previews]
    series = [each for each in series if not each.keyframe.is_reduced] or series
    if kind == "ome":
        if len(series) + len(previews) != ome.image_count(first.description):
            raise ResizeError("some of the OME images have no planes in this file; export them one by one")
        return replace(_scenes(series, ome.without_images(first.description, previews)), notes=notes)
    if len({(each.shape, each.axes) for each in series}) > 1:
        raise _unequal([each.keyframe for each in series])
    layout = _stacked(cast(Kind, kind), series)
    axes = layout.axes
    fields: dict[str, Any] = {}
    squeezed = None
    if kind == "shaped":
        text = first.shaped_description or ""
        with decoding("its description"):
            fields = json.loads(text) if text.startswith("{") else {}
        if tuple(fields.get("shape", ())) != series[0].shape:
            fields = {}  # another program has rewritten the file
        fields.pop("truncated", None)  # its word for a single directory
        if "axes" not in fields:
            axes = axes.replace("Q", "I")
        if len(series) > 1:
            fields = {key: value for key, value in fields.items() if key not in ("shape", "axes")}
        elif fields:
            lengths = zip(series[0].axes, series[0].shape, strict=True)
            squeezed = tuple(at for at, (axis, length) in enumerate(lengths) if length == 1 and axis not in "XY")
    return replace(layout, axes=axes, fields=fields, squeezed=squeezed)


def _stacked(kind: Kind, series: list[TiffPageSeries], xml: str | None = None) -> Layout:
    """Lay out series of one shape as one array."""
    runs = [run for each in series for run in _runs_of(each)]
    axes, shape = _squeezed(series[0])
    if len(series) > 1:
        axes, shape = ("Q" if kind == "ome" else "I") + axes, (len(series), *shape)
    if sum(run.count * run.keyframe.size for run in runs) != math.prod(shape):
        raise ResizeError("the number of pages does not agree with the header; the file is damaged")
    return Layout(kind, runs, axes, shape, xml=xml, series=series)


def _scenes(series: list[TiffPageSeries], xml: str) -> Layout:
    """Lay out OME's images as one array if they are alike, and otherwise each by itself."""

    def look(scene: TiffPageSeries) -> tuple[object, ...]:
        page = scene.keyframe
        storage = page.dtype, page.bitspersample, page.photometric, page.extrasamples
        return scene.shape, scene.axes, storage, tags.marks_labels(page)

    if len(series) == 1 or (len(set(map(look, series))) == 1 and ome.has_one_spacing(xml)):
        return _stacked("ome", series, xml)
    first, *others = (_stacked("ome", [each], own) for each, own in zip(series, ome.split(xml), strict=True))
    return replace(first, further_scenes=others)


def _has_copied_description(first: TiffPage, directories: int) -> bool:
    """Tell whether another program has resized a stack or taken pages from it, and kept its description."""
    with decoding("its description"):
        if (first.shaped_description or "").startswith("{"):
            described = json.loads(first.shaped_description or "")["shape"]
            shape, own = ([length for length in each if length != 1] for each in (described, first.shape))
            if shape[len(shape) - len(own) :] != own:
                return True
            pages = math.prod(shape) // first.size
        else:
            pages = int(imagej.parse(first.imagej_description or "").get("images", 1))
        # libtiff puts a directory after its samples. A stack that was cut short, or has one directory, starts with it.
        return bool(pages > directories and 0 < first.offset - first.dataoffsets[0] < pages * first.nbytes)


def _are_single_pages(series: list[TiffPageSeries]) -> bool:
    """Tell whether pictures that tifffile saved one by one are a document's pages, or cannot be stacked."""
    if len(series) == 1 or any(each.size != each.keyframe.size for each in series):
        return False
    shapes = {each.shape for each in series if not each.keyframe.is_reduced}
    return len(shapes) > 1 or tags.is_document_page(series[0].keyframe)


def _is_preview(series: TiffPageSeries, main: TiffPageSeries) -> bool:
    """Tell whether this is one of the small pictures of a slide and its label that scanners add."""
    named = series.name.lower().removesuffix(" image") in ("thumbnail", "label", "macro", "overview")
    return named and series.size < main.size and series.keyframe.shape[:2] != main.keyframe.shape[:2]


def _plain(tiff: TiffFile, directories: int, notes: tuple[Note, ...]) -> Layout:
    """Lay out a file whose description says nothing of its pages."""
    with decoding("its list of pages"):
        every = [page.aspage() for page in tiff.pages]
    if len(every) < directories:
        raise damaged("some of its pages cannot be read")
    pages = [page for page in map(_checked, every) if not page.is_reduced and not page.is_mask]
    if not pages and every[0].subifds:
        raise ResizeError("only a thumbnail is readable, as in a camera raw file; export it as a plain TIFF")
    pages = pages or every[:1]
    first, *others = pages
    if others and not tags.is_document_page(first):
        if all(_is_half(*pair) for pair in itertools.pairwise(pages)):
            others = []
            notes += (Note("pictures-dropped", "pages that halve the first were taken for a pyramid, and left out"),)
        elif first.is_tiled and all(2 * page.size < first.size for page in others):
            others = []
            notes += (Note("pictures-dropped", "the smaller pages were taken for a slide's previews, and left out"),)
    masks = [page for page in every if page.is_mask and not page.is_reduced and page is not first]
    if masks and (others or masks[0].shaped[1:4] != first.shaped[1:4]):
        raise ResizeError("a validity mask is read only for a single picture of its own size; split the file")
    if not others:
        reduced = [page for page in every if page is not first and not page.is_mask]
        return replace(page_layout(first), notes=notes, reduced=reduced, mask=every.index(masks[0]) if masks else None)
    return Layout("plain", [Run(page) for page in pages], "I" + first.axes, (len(pages), *first.shape), notes=notes)


def _is_half(page: TiffPage, later: TiffPage) -> bool:
    pairs = ((page.imagewidth, later.imagewidth), (page.imagelength, later.imagelength))
    return later.size < page.size and all(abs(2 * half - whole) <= 1 for whole, half in pairs)


def _unequal(pages: list[TiffPage]) -> ResizeError:
    sizes = list(dict.fromkeys(f"{page.imagewidth}x{page.imagelength}" for page in pages))
    detail = " and ".join(sizes[:2]) if len(sizes) > 1 else "in their planes or channels"
    return ResizeError(f"the images differ in size ({detail}); split the file and resize them one by one")


def _squeezed(series: TiffPageSeries) -> tuple[str, tuple[int, ...]]:
    """Return the axes and shape, without lengths of 1 other than X and Y."""
    every = list(zip(series.axes, series.shape, strict=True))
    kept = [(axis, length) for axis, length in every if length != 1 or axis in "XY"] or every[-1:]
    return "".join(axis for axis, _ in kept), tuple(length for _, length in kept)


def _runs_of(series: TiffPageSeries) -> list[Run]:
    with decoding("its list of pages"):
        first = series[0]
        if first is not None and series.dataoffset is not None:
            return [Run(first, series.size // series.keyframe.size)]
        runs = [Run(page) for page in series if page is not None]
    if len(runs) < len(series):
        raise ResizeError("some planes that the header lists are missing; the file is incomplete")
    return runs


def _count_directories(tiff: TiffFile) -> int:
    """Count the directories, and refuse a broken chain of them, where tifffile would stop quietly or loop."""
    file, form = tiff.filehandle, tiff.tiff
    seen: set[int] = set()
    offset = tiff.pages.first.offset if tiff.pages else file.size
    while offset:
        if offset in seen or offset >= file.size:
            raise ResizeError("the list of pages is broken; the file is truncated or damaged")
        seen.add(offset)
        try:
            file.seek(offset)
            (count,) = struct.unpack(form.tagnoformat, file.read(form.tagnosize))
            file.seek(min(offset + form.tagnosize + count * form.tagsize, file.size))
            (offset,) = struct.unpack(form.offsetformat, file.read(form.offsetsize))
        except struct.error:
            raise ends_early() from None
    return len(seen)


def _checked(page: TiffPage) -> TiffPage:
    """Refuse tags of the wrong type or count, which tifffile passes on as tuples, text or floats."""
    sizes = (*page.shaped, page.samplesperpixel, page.rowsperstrip, page.tilewidth, page.tilelength, page.tiledepth)
    codes = (page.compression, page.predictor, page.photometric, page.sampleformat, page.subfiletype, page.fillorder)
    bits = page.bitspersample if isinstance(page.bitspersample, tuple) else (page.bitspersample,)
    if not _are_counts((*sizes, *codes, *bits)) or (page.planarconfig not in (1, 2) and page.samplesperpixel > 1):
        raise damaged("a tag that describes its pixels has an impossible value")
    if not isinstance(page.jpegtables, bytes | None) or not _are_counts(page.extrasamples):
        raise damaged("its JPEG tables or its list of extra samples cannot be read")
    return page


def _are_counts(values: object) -> bool:
    return isinstance(values, tuple) and all(isinstance(value, int) and value >= 0 for value in values)


def _with_extents_checked(layout: Layout) -> Layout:
    for run in layout.runs:
        _check_extent(run)
    return layout


def _check_extent(run: Run) -> None:
    """Refuse strips that are missing or cut off. tifffile would fill in zeros, and JPEG decoders make up the rest."""
    page, keyframe = run.page, run.keyframe
    if not keyframe.size or not page.dataoffsets:
        raise ResizeError("a page has no pixels; the file is damaged")
    if not _are_counts(page.dataoffsets) or not _are_counts(page.databytecounts) or 0 in keyframe.chunks:
        raise damaged("its list of strips or tiles cannot be read")
    if keyframe.is_contiguous and not keyframe.is_subsampled:
        end = page.dataoffsets[0] + run.count * keyframe.nbytes
    elif min(len(page.dataoffsets), len(page.databytecounts)) < math.prod(keyframe.chunked):
        raise ends_early()
    else:
        end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)))
    if end > page.parent.filehandle.size:
        raise ends_early()


def stored_levels(layout: Layout) -> list[tuple[Layout, dict[str, float]]]:
    """Return the layout of each level, and its factors. Damage to a level is no reason to refuse the image."""
    main, found = layout.keyframe, []
    with suppress(ResizeError), hearing_warnings("tifffile"):
        for runs in _possible_levels(layout):
            page = _checked(runs[0].keyframe)
            has_every_plane = sum(run.count for run in runs) == layout.page_count
            is_even = page.axes == main.axes and all(run.keyframe.shaped == page.shaped for run in runs)
            # libtiff, which decodes whole pages, cannot be pointed at a SubIFD.
            is_readable = page.imagedepth == main.imagedepth and not (page.is_subifd and decodes_whole_page(page))
            if has_every_plane and is_even and is_readable and (factors := _level_factors(main, page)):
                found.append((replace(layout, runs=runs, shape=layout.shape[: -page.ndim] + page.shape), factors))
    return found


def _possible_levels(layout: Layout) -> list[list[Run]]:
    with decoding("its pyramid"):
        if layout.series:
            levels = zip(*(series.levels[1:] for series in layout.series), strict=False)
            return [[run for series in level for run in _runs_of(series)] for level in levels]
        below = zip(*(run.keyframe.pages or () for run in layout.runs), strict=False)
        return [[Run(page) for page in pages] for pages in (*below, *zip(layout.reduced))]


def _level_factors(main: TiffPage, page: TiffPage) -> dict[str, float] | None:
    """Return how many of the main page's pixels one of this page's spans, or None if it is some other picture."""
    if not 0 < page.size < main.size:
        return None
    sizes = {"X": (main.imagewidth, page.imagewidth), "Y": (main.imagelength, page.imagelength)}
    whole, part = max(sizes.values())
    ratio = whole / part
    # GDAL's overviews span the whole image. Other writers shrink by a whole factor, and round the size up or down.
    for factor in () if geo.is_gdals(main) else (2 ** round(math.log2(ratio)), round(ratio)):
        if factor > 1 and all(abs(whole / factor - part) < 1 for whole, part in sizes.values()):
            return dict.fromkeys(sizes, factor)
    if page.is_tiled and all(abs(whole / ratio - part) < 2 for whole, part in sizes.values()):
        return {axis: whole / part for axis, (whole, part) in sizes.items()}
    return None
