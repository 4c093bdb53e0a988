"""Outputs whose samples are the input's own. Those are copied and not encoded again, or in place are left alone."""

from pathlib import Path
from types import ModuleType

import numpy as np

from resizecli.formats.interface import Destination, ReadOptions, WriteOptions
from resizecli.formats.registry import split_name
from resizecli.formats.table import Format
from resizecli.frozen import replace
from resizecli.messages import is_loss
from resizecli.metadata import carrying
from resizecli.model.raster import Raster
from resizecli.sources.source import Resources
from resizecli.steps import colour


def as_copy(image: Raster, suffix: str, format: Format, module: ModuleType, options: WriteOptions) -> Raster | None:
    """Return the image as a copy of its file will hold it, or None if its samples must be written anew."""
    stored, policy = image.stored, options.policy
    if not (stored and _has_stored_samples(image, stored.image)):
        return None
    if stored.is_overruled or options.quality or options.compression is not None or options.tiled:
        return None
    is_turned = not np.array_equal(stored.image.to_input, np.eye(4))
    # Outputs are upright, since many loaders ignore the tag. It stays only where a file is merely being tidied.
    may_keep_tag = not options.strip and (options.in_place or (options.strip_location and not options.recipe.target))
    if is_turned and not may_keep_tag:
        return None
    if options.strip and colour.differs_from_srgb(image):
        return None
    can_copy = image.format == format.name and format.copied_to is not None and not image.labels
    if format.copied_to == "its own suffix" and split_name(stored.path)[1].lower() != suffix:
        can_copy = False
    if policy.level == "everything" and (can_copy or options.in_place) and not _loses_location(image, options):
        # The whole file still has whatever its reader passed over.
        return replace(image, notes=tuple(note for note in image.notes if not is_loss(note)))
    if not can_copy:
        return None
    as_stored = module.read(Path(stored.path), ReadOptions(auto_orient=False)) if is_turned else stored.image
    edited = replace(as_stored, notes=tuple(note for note in image.notes if note.code != "frames-dropped"))
    edited = carrying.made_true(carrying.permitted(edited, policy), format.name, policy, is_copied=True)
    if edited.header and edited.header.is_map:  # of the formats that are copied, only JP2 has such a header
        edited = module.with_place_in_box(edited)
    if options.strip:
        edited = colour.stripped(edited)
    return replace(image, metadata=edited.metadata, notes=edited.notes, stored=stored._replace(is_edited=True))


def _has_stored_samples(image: Raster, stored: Raster) -> bool:
    return (
        image.samples.original is stored.samples
        and (image.axes, image.labels, str(image.nodata)) == (stored.axes, stored.labels, str(stored.nodata))
        and (image.mask is None) == (stored.mask is None)
        and not image.on_reference_grid
        and all(map(_has_stored_samples, image.further_pages, stored.further_pages))
    )


def _loses_location(image: Raster, options: WriteOptions) -> bool:
    if not options.strip_location:
        return False
    from resizecli.metadata.location import without_location

    # Of a file with several pages, only the first page's metadata is known.
    has_pages = image.further_pages or not (image.picture.animation or image.axes in ("YX", "YXS"))
    return bool(has_pages) or without_location(image) is not image


def write_copy(
    image: Raster, destination: Destination, module: ModuleType, options: WriteOptions, resources: Resources
) -> None:
    """Write an image that `as_copy` returned. It is decoded all the same, so that a damaged file is still refused."""
    assert image.stored
    for page in (image, *image.further_pages):
        for _ in page.samples.slabs(resources):
            pass
    if options.in_place and not image.stored.is_edited:
        destination.keep_image()
        return
    old = Path(image.stored.path).read_bytes()
    new = module.with_metadata(old, image.metadata) if image.stored.is_edited else old
    if options.in_place and new == old:
        destination.keep_image()
    else:
        destination.open().write(new)
