"""Keeping metadata true: whatever counts pixels follows the mapping, or is dropped with a note."""

from dataclasses import replace

from resizecli.model.raster import Raster
from resizecli.notes import Note

LOST_VIDEO = Note("pictures-dropped", "only the still of this motion photo is kept, not its video")

_SQUARE_WITHIN = 0.01


def following(image: Raster, strip: bool = False) -> Raster:
    """Return the image with its EXIF, XMP, DPI and header made true for its samples. Do this once, just before writing.

    Metadata that is about to be stripped gets no note.
    """
    lost: list[str] = []
    if image.header is not None:
        header, names = image.header.following(image)
        if header is not image.header:
            image = replace(image, header=header)
        lost += names
    if image.metadata.exif or image.metadata.xmp or has_oblong_pixels(image):
        image = _with_picture_metadata(image, lost)
    if lost and not strip:
        return image.noting(
            "metadata-dropped", f"dropped, as it would no longer be true: {', '.join(dict.fromkeys(lost))}"
        )
    return image


def has_oblong_pixels(image: Raster) -> bool:
    """Tell whether the DPI differs between the axes, as a fax's does."""
    dpi = image.metadata.dpi
    return dpi is not None and abs(dpi[0] - dpi[1]) > _SQUARE_WITHIN * dpi[0]


def _with_picture_metadata(image: Raster, lost: list[str]) -> Raster:
    from resizecli.model import exif, xmp
    from resizecli.model.placement import placement_of

    new, placement = image.metadata, placement_of(image)
    if new.dpi and has_oblong_pixels(image) and image.geometry is None:
        # Such a DPI gives the picture its shape. Rounding the size to whole pixels is no stretch.
        stretch = abs(placement.scales[1] / placement.scales[0])
        if abs(stretch - 1) > 1 / min(placement.size):
            dpi = new.dpi[0], new.dpi[1] * stretch
            new = replace(
                new, dpi=dpi, exif=new.exif and exif.with_dpi(new.exif, dpi), xmp=new.xmp and xmp.without_dpi(new.xmp)
            )
    if new.xmp and xmp.announces_video(new.xmp):
        image = replace(image, notes=(*image.notes, LOST_VIDEO))
    exif_data = new.exif and exif.following(new.exif, placement, lost)
    xmp_data = new.xmp and xmp.following(new.xmp, placement, lost)
    return replace(image, metadata=replace(new, exif=exif_data, xmp=xmp_data))
