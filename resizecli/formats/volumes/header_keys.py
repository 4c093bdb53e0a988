"""The free keys of NRRD and MetaImage, and what a resize does to those that 3D Slicer and ITK write."""

import re
from collections.abc import Mapping

from resizecli.formats.volumes import marks
from resizecli.formats.volumes.text_headers import spelt
from resizecli.model.raster import Raster

_SEGMENT = re.compile(r"Segment(\d+|ation)_")
_REFERENCE_GEOMETRY = re.compile(r"(?:^|(?<=&))(Reference image geometry\|)[^|&]*")
# ITK copies these from the NIfTI, NRRD or DICOM that it converted. They only repeat that file's grid.
_COPY_OF_GRID = re.compile(
    r"ITK_original_\w+|(pix)?dim\[\d\]|srow_[xyz]|qoffset_[xyz]|quatern_[bcd]|qto_xyz|qfac|dim_info"
    r"|slice_(start|end|code|duration)|datatype|bitpix|vox_offset|NRRD_thicknesses\[\d\]"
    r"|0018\|(0050|0088)|0020\|(0032|0037|1041)|0028\|(0008|0010|0011|0030)"
)


def is_segmentation(keys: Mapping[str, str]) -> bool:
    return any(_SEGMENT.match(key) for key in keys)


def has_gradients(keys: Mapping[str, str]) -> bool:
    return any(key.startswith("DWMRI_") for key in keys)


def format_only_metadata(keys: Mapping[str, str]) -> list[str]:
    return ["segment names"] if is_segmentation(keys) else []


def following(keys: Mapping[str, str], image: Raster) -> tuple[dict[str, str], list[str]]:
    """Return the keys that are true of `image`, without any marks, and the names of what had to go."""
    kept = {key: value for key, value in marks.other_keys(keys, image).items() if not _COPY_OF_GRID.fullmatch(key)}
    if is_segmentation(kept) and not image.labels:  # blended values are no segments
        return {key: value for key, value in kept.items() if not _SEGMENT.match(key)}, ["segment names"]
    # Slicer's boxes of voxels become the whole volume. One that is too large does no harm.
    extent = [end for length in image.space.lengths for end in (0, length - 1)]
    for key, value in kept.items():
        if re.fullmatch(r"Segment\d+_Extent", key):
            kept[key] = spelt(extent)
        elif key == "Segmentation_ReferenceImageExtentOffset":
            kept[key] = "0 0 0"
        elif key == "Segmentation_ConversionParameters":  # the grid is an affine to RAS, row by row, and then a box
            grid = f"{spelt([*image.geometry.affine.flat, *extent], ';')};" if image.geometry else ""
            kept[key] = _REFERENCE_GEOMETRY.sub(rf"\g<1>{grid}", value)
    return kept, []
