"""The metadata that goes into an output: what the policy keeps, made true for the new samples.

Most images have none, so the code for each kind of metadata is imported only where that kind is found.
"""

import re
from functools import partial
from pathlib import Path

from resizecli.frozen import replace
from resizecli.messages import HarmlessNote, Note, option
from resizecli.metadata.privacy import EXIF_TAGS, Policy, is_caption
from resizecli.model.raster import Block, OfOldGrid, Raster
from resizecli.model.units import states_scale

LOST_VIDEO = Note("pictures-dropped", "only the still of this motion photo is kept, not its video")

_LOST_LOCATION = Note(
    "location-dropped",
    "it tells where it was taken, which is left out; to keep that, add ",
    option("keep_metadata", True),
)
_VIDEO = rb"""(?:Camera:(?:MotionPhoto|MicroVideo)|Item:Mime)\s*(?:=\s*["']|>)\s*(?:1|video/)"""
_CAPTIONS = ("description", "caption")
_SQUARE_WITHIN = 0.01


def permitted(image: Raster, policy: Policy) -> Raster:
    """Return the image with only the metadata that the policy keeps."""
    if image.metadata.xmp and announces_video(image.metadata.xmp):
        image = replace(image, notes=(*image.notes, LOST_VIDEO))
    if policy.level != "nothing" and (image.metadata.text or image.metadata.exif):
        image = _without_old_scale(image)  # first, so that the user hears of a scale that the policy would drop
    if policy.level != "everything":
        if image.header and (header := image.header.keeping(policy)) is not image.header:
            had_place = policy == Policy() and image.header.without_location() is not image.header
            notes = (_LOST_LOCATION,) if had_place and header.without_location() is header else ()
            image = replace(image, header=header, notes=(*image.notes, *notes))
        image = _with_listed_metadata(image, policy)
    if policy.strips_location:
        from resizecli.metadata.location import without_location

        image = without_location(image)
    return image


def announces_video(xmp: bytes) -> bool:
    """Tell whether this is a motion photo's packet."""
    return re.search(_VIDEO, xmp) is not None


def _without_old_scale(image: Raster) -> Raster:
    """Drop the text that may state the old size of a pixel. Any description that is a program's record may."""
    from resizecli.metadata import exif
    from resizecli.metadata.placement import placement_of

    old = image.metadata
    stale = [key for key, text in old.text.items() if states_scale(text) or _is_record(key, text)]
    in_exif = bool(old.exif) and states_scale(exif.text(old.exif or b"", exif.DESCRIPTION))
    if not (stale or in_exif) or placement_of(image).keeps_scale:
        return image
    text = {key: value for key, value in old.text.items() if key not in stale}
    new = replace(old, text=text, exif=exif.without(old.exif, exif.DESCRIPTION) if old.exif and in_exif else old.exif)
    names = ", ".join([f"the text '{key}'" for key in stale] + ["EXIF's description"] * in_exif)
    return replace(image, metadata=new).noting("metadata-dropped", f"dropped, as it may state the old scale: {names}")


def _is_record(key: str, text: str) -> bool:
    return key.lower() in _CAPTIONS and not is_caption(text)


def _with_listed_metadata(image: Raster, policy: Policy) -> Raster:
    old = image.metadata
    if not (old.exif or old.xmp or old.iptc or old.text):
        return image if old.blocks is tuple else image.with_metadata(blocks=tuple)
    from resizecli.metadata import exif, iptc, location

    if policy == Policy() and location.names_place(old):
        image = replace(image, notes=(*image.notes, _LOST_LOCATION))
    tags = set(EXIF_TAGS)
    if not is_caption(exif.text(old.exif or b"", exif.DESCRIPTION)):
        tags.remove(exif.DESCRIPTION)
    records = [key for key, value in old.text.items() if _is_record(key, value)]
    xmp = None
    if old.xmp and policy.level == "listed":
        from resizecli.metadata import xmp_packet

        xmp = xmp_packet.with_only(old.xmp, old.extended_xmp, partial(policy.keeps, "xmp"))
    return image.with_metadata(
        exif=exif.with_only(old.exif, tags) if old.exif and policy.level == "listed" else None,
        xmp=xmp,
        extended_xmp=None,
        iptc=old.iptc and iptc.with_only(old.iptc, partial(policy.keeps, "iptc")),
        text={key: value for key, value in old.text.items() if policy.keeps("text", key) and key not in records},
        blocks=tuple,
    )


def made_true(image: Raster, format: str, policy: Policy, is_copied: bool = False) -> Raster:
    """Make whatever counts samples true for the image, or drop it with a note. Do this once, just before writing.

    `is_copied` says that the file's compressed picture goes into the output as it is.
    """
    lost: list[str] = []
    if image.header is not None:
        header, names = image.header.made_true(image)
        if header is not image.header:
            image = replace(image, header=header)
        lost += names
    if image.metadata.blocks is not tuple:
        image = _with_fitting_blocks(image, format, is_copied)
    if image.metadata.exif or image.metadata.xmp or image.metadata.text or has_oblong_pixels(image):
        image = _with_picture_metadata(image, lost)
    return replace(image, notes=(*image.notes, *notes_on_untrue(lost, policy))) if lost else image


def notes_on_untrue(lost: list[str], policy: Policy) -> list[Note]:
    """Return the note that names what could not be made true, unless the user wanted none of it."""
    if not lost or policy.level == "nothing":
        return []
    kind = HarmlessNote if all(isinstance(name, OfOldGrid) for name in lost) else Note
    return [kind("metadata-dropped", f"dropped, as it would no longer be true: {', '.join(dict.fromkeys(lost))}")]


def trailer_of(path: Path, end: int) -> list[Block]:
    """Return what a file has after the end of its picture, unless that is padding. No output keeps it."""
    with path.open("rb") as file:
        file.seek(end)
        data = file.read()
    return [Block("the data after the picture", data, None)] if data.strip(b"\0\xff\r\n ") else []


def has_oblong_pixels(image: Raster) -> bool:
    """Tell whether the DPI differs between the axes, as a fax's does."""
    dpi = image.metadata.dpi
    return dpi is not None and abs(dpi[0] - dpi[1]) > _SQUARE_WITHIN * dpi[0]


def _with_fitting_blocks(image: Raster, format: str, is_copied: bool) -> Raster:
    """Keep the blocks that the output can hold. None outlives a crop, since it may hide the whole picture."""
    from resizecli.metadata.placement import placement_of

    blocks = image.metadata.blocks()
    fits = not (blocks and placement_of(image).is_cropped)
    kept, dropped = [], []
    for each in blocks:
        if fits and each.format == format and (is_copied or not each.has_pictures):
            kept.append(each)
        elif not isinstance(each.name, OfOldGrid):
            dropped.append(each)
    image = image.with_metadata(blocks=partial(tuple, kept))
    if any(each.has_pictures for each in kept):
        return replace(image, notes=tuple(note for note in image.notes if note.code != "pictures-dropped"))
    if any(each.has_pictures for each in dropped) and not any(note.code == "pictures-dropped" for note in image.notes):
        image = image.noting("pictures-dropped", "only the main picture is kept, not the others in its file")
    if names := ", ".join(dict.fromkeys(each.name for each in dropped if not each.has_pictures)):
        cause = "not kept" if fits else "dropped, as it may show what the crop cuts off"
        return image.noting("metadata-dropped", f"{cause}: {names}")
    return image


def _with_picture_metadata(image: Raster, lost: list[str]) -> Raster:
    from resizecli.metadata import exif
    from resizecli.metadata.location import holds_picture
    from resizecli.metadata.placement import placement_of

    new, placement = image.metadata, placement_of(image)
    if new.dpi and has_oblong_pixels(image) and not (image.geometry or new.has_new_dpi):
        # Such a DPI gives the picture its shape. Rounding the size to whole pixels is no stretch.
        stretch = abs(placement.scales[1] / placement.scales[0])
        if abs(stretch - 1) > 1 / min(placement.size):
            dpi = new.dpi[0], new.dpi[1] * stretch
            new = replace(new, dpi=dpi, exif=new.exif and exif.with_dpi(new.exif, dpi))
    if new.text and placement.is_cropped:
        # ImageMagick copies a maker's note, with its preview, into the text as numbers.
        text = {key: value for key, value in new.text.items() if not (holds_picture(value) or key.startswith("exif:"))}
        lost += [f"the text '{key}'" for key in new.text if key not in text]
        new = replace(new, text=text)
    if new.xmp:
        from resizecli.metadata import xmp_packet, xmp_placement

        try:
            xmp = xmp_placement.made_true(new, placement, new.has_new_dpi or new.dpi != image.metadata.dpi, lost)
        except xmp_packet.UnreadableError as error:
            xmp, image = None, image.noting("metadata-dropped", f"{error}, and so left out: its XMP")
        new = replace(new, xmp=xmp, extended_xmp=None)
    return replace(image, metadata=replace(new, exif=new.exif and exif.made_true(new.exif, placement, lost)))
