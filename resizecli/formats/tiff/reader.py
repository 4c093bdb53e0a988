"""A TIFF's header as a Raster."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from tifffile import TiffFile

from resizecli.errors import ResizeError
from resizecli.formats.options import ReadOptions
from resizecli.formats.tiff import codecs, imagej, ome, tags
from resizecli.formats.tiff.display import Display, colours, display
from resizecli.formats.tiff.header import Header
from resizecli.formats.tiff.layout import Layout, opened
from resizecli.formats.tiff.samples import array_source, planes_source
from resizecli.model.raster import Raster
from resizecli.notes import Note
from resizecli.pipeline.orientation import upright

# tifffile's other letters for what are channels here.
_CHANNELS = str.maketrans("E", "C")
_UNNAMED_AXES = Note("unnamed-axes", "the file does not say what its axes are")


def read(path: Path, options: ReadOptions) -> Raster:
    with opened(path) as (tiff, layout):
        page = layout.runs[0].keyframe
        displays = _displays(layout, options)
        shown = displays[page.offset]
        axes, shape = _dimensions(layout, shown)
        header = _header(tiff, layout, shown, axes, shape)
        orientation = tags.orientation(page)
        has_spacing = header.kind == "ome" or imagej.has_unit(header)
        image = Raster(
            planes_source(path, layout, displays, shape) if _is_paged(layout) else array_source(path, layout, shape),
            axes,
            "tiff",
            colour=shown.colour,
            alpha=shown.alpha,
            metadata=tags.metadata(page, with_dpi=not has_spacing),
            lossless=page.compression not in codecs.JPEG,
            header=header,
            header_warnings=(_UNNAMED_AXES,) if "II" in layout.axes else (),
            notes=(*layout.notes, *shown.notes, *tags.losses(page)),
        )
    if options.labels and shown.colormap is not None:
        table = colours(shown.colormap)
        palette = (table >> 8 * (table.itemsize - 1)).astype(np.uint8)
        image = replace(image, palette=palette, labels=True)
    image = ome.calibrated(image, header.xml) if header.xml else imagej.calibrated(image, header)
    # Microscopes' software ignores the tag, and its calibration and regions are in the stored order.
    is_stored_order = header.kind in ("imagej", "ome") or image.geometry
    return upright(image, orientation) if options.auto_orient and not is_stored_order else image


def _displays(layout: Layout, options: ReadOptions) -> dict[int, Display]:
    """How to show the pages, by the offset of their keyframe."""
    pages = {run.keyframe.offset: run.keyframe for run in layout.runs}
    first = layout.runs[0].keyframe
    if not _is_paged(layout):
        assert first.dtype is not None
        return dict.fromkeys(pages, Display(first.samplesperpixel, first.dtype, None))
    stack = any(axis not in "YXS" for axis in layout.axes[: -first.ndim] + first.axes)
    # In a microscope's stack, a palette or WhiteIsZero is only a way to look at the intensities.
    keep_values = options.labels or (stack and layout.kind in ("imagej", "ome"))
    displays = {offset: display(page, stack=stack, keep_values=keep_values) for offset, page in pages.items()}
    for offset, shown in displays.items():
        if shown != displays[first.offset] or tags.orientation(pages[offset]) != tags.orientation(first):
            raise ResizeError("the pages differ in depth, colour or orientation; split the file")
    return displays


def _is_paged(layout: Layout) -> bool:
    """Whether each page is a plane. tifffile also stores arrays such as XYZ, whose pages mean nothing."""
    page = layout.runs[0].keyframe
    endings = (page.axes, page.axes.replace("S", "C") if page.axes == "YXS" else page.axes)
    return layout.axes.endswith(endings) and layout.shape[-page.ndim :] == page.shape


def _dimensions(layout: Layout, shown: Display) -> tuple[str, tuple[int, ...]]:
    axes, shape = layout.axes, layout.shape
    if _is_paged(layout):
        page = layout.runs[0].keyframe
        plane = {"Z": page.imagedepth, "Y": page.imagelength, "X": page.imagewidth, "S": shown.samples}
        plane = {axis: length for axis, length in plane.items() if axis in "YX" or length > 1}
        axes, shape = axes[: -page.ndim] + "".join(plane), (*shape[: -page.ndim], *plane.values())
    if "X" not in axes or "Y" not in axes:
        raise ResizeError(f"the axes {axes} have no X and Y to resize")
    if axes.count("I") == 1 and "Z" not in axes:
        axes = axes.replace("I", "Z")
    axes = axes[:-1].replace("S", "C").translate(_CHANNELS) + axes[-1]
    return "".join(
        axis if axis in "XYZTCS" and axis not in axes[index + 1 :] else "Q" for index, axis in enumerate(axes)
    ), shape


def _header(tiff: TiffFile, layout: Layout, shown: Display, axes: str, shape: tuple[int, ...]) -> Header:
    page, fields, extras = layout.runs[0].keyframe, layout.fields, {}
    if layout.kind == "imagej":
        fields = imagej.parse(page.imagej_description or "")
        extras = page.tags.valueof("IJMetadata")
    return Header(
        layout.kind,
        axes,
        shape,
        shown.dtype,
        fields=fields,
        extras=extras if isinstance(extras, dict) else {},
        xml=ome.without_images(tiff.ome_metadata or "", layout.previews) if layout.kind == "ome" else None,
        samples=page.samplesperpixel,
        resolution=tags.resolution(page) or (1.0, 1.0),
        planar=page.shaped[0] > 1
        and axes.endswith("YXS")
        and _is_paged(layout)
        and (layout.kind != "plain" or not shown.colour),
        inverted=shown.inverted,
        colormap=shown.colormap,
        squeezed=layout.squeezed if len(axes) == len(layout.axes) else None,
        iptc=tags.binary(page, "IPTCNAA"),
    )
