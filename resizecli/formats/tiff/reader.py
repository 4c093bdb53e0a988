"""A TIFF's header as a Raster."""

import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
from tifffile import PHOTOMETRIC

from resizecli.arrays import Array
from resizecli.failures import hearing_warnings
from resizecli.formats.binary import ends_early
from resizecli.formats.interface import ReadOptions
from resizecli.formats.tiff import codecs, geo, imagej, instruments, ome, slides, tags
from resizecli.formats.tiff.display import Display, colours, display
from resizecli.formats.tiff.header import TiffHeader
from resizecli.formats.tiff.layout import (
    Layout,
    Opener,
    layout_of,
    open_file,
    opened,
    opener_of_part,
    page_layout,
    stored_levels,
)
from resizecli.formats.tiff.samples import array_source, planes_source
from resizecli.frozen import replace
from resizecli.messages import Note, ResizeError, option
from resizecli.model.raster import WHITE_IS_ZERO, AxesGuess, Level, Mask, Measurement, Picture, Raster
from resizecli.sources.source import Mapped, Source
from resizecli.steps import validity
from resizecli.steps.orientation import upright

_INVERTED = Note(WHITE_IS_ZERO, "its lowest values are meant to be white (WhiteIsZero); they are not inverted")

# tifffile warns and goes on where other libraries raise, so none of its warnings may go unheard.
# It skips a tag whose value is cut off. These say how the samples are stored, and what they mean.
_CUT_OFF = r"TiffTag (25[6-9]|26[26]|27[0347-9]|28[2-4]|317|32[02-5]|33[89]|347|34675) @\d+> invalid (value|data)"
_INCOMPLETE = (
    r"not stitched|Missing data|incompletely written|focal planes do not match|unknown order|missing required tags"
    r"|OME series (contains|expected|failed|cannot)|_load_virtual_frames|_ndpi_load_pages|SonyRawFileType"
)
# We read or check these ourselves, or they tell of a repair that loses nothing.
_SETTLED = (
    r"GDAL_NODATA|ByteCounts|StripOffsets|shaped series|is not a valid|coercing invalid ASCII|correcting LSM"
    r"|subfiletype|read_colormap|GeoKeyDirectoryTag|series level \d+ is empty"
)
_WHOSE = r"^<tifffile\.Tiff(File|Pages?|Frame) (?:'.*'|\".*\"|[^>]*)[^>]*> "  # a file's name may hold any of our words


def read(path: Path, options: ReadOptions) -> Raster:
    with hearing_warnings("tifffile") as warnings, open_file(path) as tiff:
        if maker := slides.maker_of(tiff):
            return slides.read_as(path, maker, "tiff")
        layout = layout_of(tiff)
        _check_warnings(warnings)  # before a missing tag is mistaken for something else
        image = _with_further_pages(path, layout, options)
    return replace(image, notes=(*image.notes, *_check_warnings(warnings)))


def read_mask(path: Path, page: int | None = None) -> Source:
    """Return GDAL's validity mask: one page, or a whole .msk file. With one for each band, a pixel needs them all."""
    opener = partial(opened, path, page=page)
    with opener() as layout:
        first = layout.keyframe
        if first.dtype is None or first.imagedepth > 1:
            raise ResizeError("its validity mask is not a plain picture; make it again, or remove it")
        displays = {run.keyframe.offset: Display(first.samplesperpixel, first.dtype, None) for run in layout.runs}
        bands = (first.samplesperpixel,) if first.samplesperpixel > 1 else ()
        shape = (layout.page_count, first.imagelength, first.imagewidth, *bands)
        stored = planes_source(opener, layout, displays, shape)

    def validity_of(values: Array) -> Array:
        return np.where(values.all(axis=-1) if bands else values, validity.VALID, 0)

    return Mapped(stored, validity_of, np.uint8, rank=3)


def _check_warnings(warnings: Iterable[str]) -> tuple[Note, ...]:
    """Refuse a file whose pixels tifffile could not give in full. Return a note for whatever else it could not read."""
    unsettled = []
    for warning in (re.sub(_WHOSE, "", each) for each in warnings):
        if re.search(_CUT_OFF, warning):
            raise ends_early()
        if re.search(_INCOMPLETE, warning):
            raise ResizeError(f"it cannot be read in full (tifffile says: {warning}); export it as a plain TIFF")
        if not re.search(_SETTLED, warning):
            unsettled.append(warning)
    return tuple(Note("metadata-dropped", f"a part of its header cannot be read ({each})") for each in unsettled[:1])


def _with_further_pages(path: Path, layout: Layout, options: ReadOptions) -> Raster:
    """Return the image, with any pages or scenes that are unlike the first as its further pages."""
    if layout.further_scenes:
        scenes = enumerate((layout, *layout.further_scenes))
        return _together(
            [_scene(path, *each, options) for each in scenes], "scenes, which differ in size, kind or spacing"
        )
    options = _heeding_mark(layout, options)
    if not _has_unlike_pages(layout, options):
        image = _image(partial(opened, path), layout, options, _levels(path, layout, options))
        if layout.mask is None:
            return image
        return replace(image, mask=Mask(read_mask(path, layout.mask), image.to_input, is_internal=True), levels=())
    pages = (page_layout(run.keyframe) for run in layout.runs)
    image = _together(
        [_image(opener_of_part(path, page), page, options) for page in pages], "pages, which differ in size or kind"
    )
    return replace(image, notes=(*layout.notes, *image.notes))


def _heeding_mark(layout: Layout, options: ReadOptions) -> ReadOptions:
    return replace(options, labels=True) if tags.marks_labels(layout.keyframe) else options


def _together(pages: list[Raster], what: str) -> Raster:
    warning = Note("pages-differ", f"this is the first of {len(pages)} {what}")
    return replace(pages[0], further_pages=tuple(pages[1:]), header_warnings=(warning, *pages[0].header_warnings))


def _scene(path: Path, number: int, layout: Layout, options: ReadOptions) -> Raster:
    options = _heeding_mark(layout, options)
    image = _image(opener_of_part(path, layout), layout, options, _levels(path, layout, options, number))
    return replace(image, is_scene=True)


def _image(opener: Opener, layout: Layout, options: ReadOptions, levels: tuple[Level, ...] = ()) -> Raster:
    page, displays = layout.keyframe, _displays(layout, options)
    shown = displays[page.offset]
    axes, shape = _dimensions(layout, shown, options)
    header = _header(layout, shown, axes, shape, _is_document(layout, options))
    metadata = tags.metadata(page, header.kind != "ome" and not imagej.has_unit(header), _unkept(layout, levels))
    white_is_zero = bool(shown.inverted and shown.colour and not options.labels)
    image = Raster(
        planes_source(opener, layout, displays, shape) if _is_paged(layout) else array_source(opener, layout, shape),
        axes,
        "tiff",
        guess=None if _are_pictures(layout, shown, options) else _guess(layout, axes),
        colour=shown.colour,
        alpha=shown.alpha,
        # An instrument's own text would go on stating the old size, and readers would believe it.
        metadata=replace(metadata, text={}, xmp=None) if layout.is_dialect else metadata,
        lossless=page.compression not in codecs.JPEG,
        levels=levels,
        labels=options.labels and tags.marks_labels(page),
        on_map=geo.on_map(header.geo_tags),
        header=header,
        header_warnings=(_INVERTED,) if white_is_zero else (),
        measurement=Measurement(white_is_zero=white_is_zero),
        notes=(*layout.notes, *shown.notes, *tags.losses(page)),
        picture=Picture(visible_bands=shown.visible_bands, from_palette=shown.from_palette),
    )
    if options.labels and shown.colormap is not None:
        table = colours(shown.colormap)
        palette = (table >> 8 * (table.itemsize - 1)).astype(np.uint8)
        image = replace(image, labels=True).with_picture(palette=palette)
    elif header.is_map and page.dtype == bool and axes == "YX" and not (shown.changes_values or shown.inverted):
        black_and_white = np.array([[0] * 3, [255] * 3], np.uint8)  # as GDAL shows them
        image = replace(image, labels=True).with_picture(palette=black_and_white)
    if (marker := geo.nodata(page, np.dtype(page.dtype))) is not None:
        if not shown.changes_values:
            image = replace(image, nodata=marker)
        elif page.samplesperpixel == 1 and axes in ("YX", "YXS"):
            image = validity.masking_markers(image, _as_stored(opener, layout), {0: marker})
        else:
            lost = "its nodata value is not kept, as the stored values are converted to colours"
            image = image.noting("metadata-dropped", lost)
    elif (colour := geo.nodata_colour(header.geo_tags)) and axes == "YXS" and not shown.changes_values:
        image = validity.masking_markers(image, image, dict(enumerate(colour)), needs_all=True)
    image = ome.calibrated(image, header.xml) if header.xml else imagej.calibrated(image, header)
    image = image.with_measurement(window=shown.window) if shown.window else image
    if not image.geometry and not header.is_map and (name := tags.stating_scale(page)):
        advice = "give it with ", option("input_spacing")
        image = image.noting("metadata-dropped", f"its tag {name} may state a pixel size that is not read; ", *advice)
    if options.axes and page.shaped[0] > 1 and axes.endswith("YXS") and not options.axes.endswith("S"):
        return _with_planes_as_stored(image)
    # Microscopes' software ignores the tag, and its calibration and regions are in the stored order.
    is_stored_order = header.kind in ("imagej", "ome") or (image.geometry and not header.tag_unit)
    return upright(image, tags.orientation(page) if options.auto_orient and not is_stored_order else 0)


def _as_stored(opener: Opener, layout: Layout) -> Raster:
    """Return the numbers that a single page stores, such as its palette's indices."""
    page = layout.keyframe
    stored = {page.offset: display(page, stack=False, keep_values=True)}
    return Raster(planes_source(opener, layout, stored, (page.imagelength, page.imagewidth)), "YX", "tiff")


def _guess(layout: Layout, axes: str) -> AxesGuess | None:
    """Return the doubt about pages that may or may not lie along z."""
    if "I" not in layout.axes or "Z" in layout.axes or _are_slices(layout):
        return None
    if "Z" in axes:
        return AxesGuess(axes, axes.replace("Z", "Q" if "T" in axes else "T"), settled_by=3)
    return AxesGuess("Z".join(axes.rsplit("Q", 1)), axes, settled_by=2)


def _are_slices(layout: Layout) -> bool:
    """Tell whether unnamed pages are known to be a volume's, by their writer or by a distance between them."""
    page = layout.keyframe
    fields = imagej.parse(page.imagej_description or "") if layout.kind == "imagej" else layout.fields
    return layout.axes.count("I") == 1 and (page.software == tags.ITK or "spacing" in fields)


def _unkept(layout: Layout, levels: tuple[Level, ...]) -> list[str]:
    """Return the names of what is passed over beside the first page's tags."""
    first, *later = (run.keyframe for run in layout.runs)
    held = {
        "the pictures below its pages": len(first.subifds or ()) > len(levels),
        "the later pages' own text": layout.kind == "plain" and any(tags.has_own_text(page, first) for page in later),
    }
    return [name for name, is_there in held.items() if is_there]


def _with_planes_as_stored(image: Raster) -> Raster:
    """Put separately stored samples back before Y and X, where whoever names the axes expects them."""
    *pages, y, x, (_, samples) = image.axis_layout(range(len(image.axes)))
    image = image.arranged([*pages, ("Q" if "C" in image.axes else "C", samples), y, x])
    return replace(image, colour=None, alpha=False).with_picture(visible_bands=None)


def _levels(path: Path, layout: Layout, options: ReadOptions, scene: int = 0) -> tuple[Level, ...]:
    """Return the stored levels whose pixels are of the image's kind. The file is opened again when one is used."""

    def samples(number: int) -> Source:
        opener = partial(opened, path, scene=scene, level=number)
        with opener() as level:
            displays = _displays(level, options)
            _, shape = _dimensions(level, displays[level.keyframe.offset], options)
            return planes_source(opener, level, displays, shape)

    def shown(layout: Layout) -> Display | None:
        try:
            return _displays(layout, options)[layout.keyframe.offset]
        except ResizeError:
            return None

    return tuple(
        Level(factors, partial(samples, number))
        for number, (level, factors) in enumerate(stored_levels(layout))
        if _is_paged(layout) and shown(level) == shown(layout)
    )


def _is_document(layout: Layout, options: ReadOptions) -> bool:
    """Tell whether the pages are a document's. Asking for three lengths makes them slices all the same."""
    return layout.axes.count("I") == 1 and options.array_rank < 3 and tags.is_document_page(layout.keyframe)


def _are_pictures(layout: Layout, shown: Display, options: ReadOptions) -> bool:
    """Tell whether unnamed pages are each a picture of its own, as a document's are, and any that are in colour."""
    in_colour = shown.colour in ("rgb", "cmyk") and options.array_rank < 3 and not _are_slices(layout)
    return _is_document(layout, options) or (in_colour and layout.axes.count("I") == 1)


def _has_unlike_pages(layout: Layout, options: ReadOptions) -> bool:
    """Tell whether plain pages differ so much that they make no one array."""
    if layout.kind != "plain" or len(layout.runs) == 1:
        return False
    is_document = _is_document(layout, options)
    looks = set()
    for page in (run.keyframe for run in layout.runs):
        shown = display(page, stack=True, keep_values=options.labels)
        looks.add((page.shaped[1:4], shown, tags.orientation(page), tags.dpi(page) if is_document else None))
    return len(looks) > 1


def _displays(layout: Layout, options: ReadOptions) -> dict[int, Display]:
    """Return how to show the pages, by the offset of their keyframe."""
    pages = {run.keyframe.offset: run.keyframe for run in layout.runs}
    first = layout.keyframe
    if not _is_paged(layout):
        assert first.dtype is not None
        return dict.fromkeys(pages, Display(first.samplesperpixel, first.dtype, None))
    if layout.series and (gel := layout.series[0]).kind == "mdgel" and gel.transform:
        # A gel scanner stores its counts scaled, and mostly as their square roots.
        inverted = first.photometric == PHOTOMETRIC.MINISWHITE
        return {first.offset: Display(1, gel.dtype, None, inverted=inverted, steps=(gel.transform,))}
    stack = any(axis not in "YXS" for axis in layout.axes[: -first.ndim] + first.axes)
    stack = stack and not _is_document(layout, options)
    # In a microscope's stack, a palette or WhiteIsZero is only a way to look at the intensities.
    keep_values = options.labels or (stack and layout.kind in ("imagej", "ome"))
    displays = {offset: display(page, stack=stack, keep_values=keep_values) for offset, page in pages.items()}
    for offset, shown in displays.items():
        if shown != displays[first.offset] or tags.orientation(pages[offset]) != tags.orientation(first):
            raise ResizeError("the pages differ in depth, colour or orientation; split the file")
    return displays


def _is_paged(layout: Layout) -> bool:
    """Tell whether each page is a plane. tifffile also stores arrays such as XYZ, whose pages mean nothing."""
    page = layout.keyframe
    endings = (page.axes, page.axes.replace("S", "C") if page.axes == "YXS" else page.axes)
    return layout.axes.endswith(endings) and layout.shape[-page.ndim :] == page.shape


def _dimensions(layout: Layout, shown: Display, options: ReadOptions) -> tuple[str, tuple[int, ...]]:
    axes, shape = layout.axes, layout.shape
    if _is_paged(layout):
        page = layout.keyframe
        plane = {"Z": page.imagedepth, "Y": page.imagelength, "X": page.imagewidth, "S": shown.samples}
        plane = {axis: length for axis, length in plane.items() if axis in "YX" or length > 1}
        axes, shape = axes[: -page.ndim] + "".join(plane), (*shape[: -page.ndim], *plane.values())
    if not options.axes and ("X" not in axes or "Y" not in axes):
        raise ResizeError(f"the axes {axes} have no X and Y to resize; name them with ", option("axes"))
    if axes.count("I") == 1 and "Z" not in axes and not _are_pictures(layout, shown, options):
        axes = axes.replace("I", "Z")
    axes = axes[:-1].replace("S", "C").replace("E", "C") + axes[-1]  # E is tifffile's letter for wavelengths
    known = (axis if axis in "XYZTCS" and axis not in axes[at + 1 :] else "Q" for at, axis in enumerate(axes))
    return "".join(known), shape


def _header(layout: Layout, shown: Display, axes: str, shape: tuple[int, ...], is_document: bool) -> TiffHeader:
    page, fields, extras = layout.keyframe, layout.fields, {}
    if layout.kind == "imagej":
        fields = imagej.parse(page.imagej_description or "")
        extras = page.tags.valueof("IJMetadata")
    resolution, unit = tags.resolution(page) or (1.0, 1.0), None
    is_uncalibrated = layout.kind != "ome" and "unit" not in fields
    if is_uncalibrated and (steps := instruments.calibration(page)):
        resolution, unit = (10 / steps["X"], 10 / steps["Y"]), "centimeter"
        fields = fields | ({"zunit": "mm", "spacing": steps["Z"]} if "Z" in steps and "Z" in axes else {})
        fields = fields | ({"finterval": steps["T"]} if "T" in steps and "T" in axes else {})
    elif is_uncalibrated and (dpi := tags.dpi(page)):
        is_stack = any(axis not in "YXS" for axis in axes) and not is_document
        if unit := tags.spacing_unit(page, is_stack or layout.is_dialect):
            resolution = dpi if unit == "inch" else (dpi[0] / 2.54, dpi[1] / 2.54)
    has_planes = page.shaped[0] > 1 and axes.endswith("YXS") and _is_paged(layout)
    return TiffHeader(
        layout.kind,
        axes,
        shape,
        shown.dtype,
        fields=fields,
        extras=extras if isinstance(extras, dict) else {},
        xml=layout.xml,
        named_channels=ome.channels(layout.xml) if layout.xml else (),
        samples=page.samplesperpixel,
        resolution=resolution,
        tag_unit=unit,
        is_document=is_document,
        geo_tags=geo.without_bands(geo.read(page)) if shown.from_palette else geo.read(page),
        planar=has_planes and (layout.kind != "plain" or not shown.colour),
        inverted=shown.inverted,
        colormap=shown.colormap,
        squeezed=layout.squeezed if len(axes) == len(layout.axes) else None,
    )
