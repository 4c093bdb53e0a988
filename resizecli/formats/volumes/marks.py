"""What a header's free keys say of an image's values: our own marks, and the keys that 3D Slicer and ITK write.

Marks record what a format has no field for: that the values are labels, their nodata, and their components. They are
keys with text values. A header with no keys holds them as free text, such as `resizecli_nodata=-9999`.
"""

import re
from collections.abc import Mapping

from resizecli.formats.volumes.text_headers import number, spell
from resizecli.frozen import replace
from resizecli.model.raster import Raster, bounds_of_modality

PREFIX = "resizecli_"
LABELS, NODATA, COMPONENTS = f"{PREFIX}labels", f"{PREFIX}nodata", f"{PREFIX}components"
ITK_INTENT = "intent_code"  # the key in which ITK passes on the intent of a NIfTI that it converts

_ITK_MODALITY = "0008|0060"  # and the modality of a DICOM series
_LABEL_INTENTS = ("1002", "1003")
_IN_TEXT = re.compile(rf"\b({PREFIX}\w++)=([\w.+-]+)")

_SEGMENT = re.compile(r"Segment(\d+|ation)_")
_REFERENCE_GEOMETRY = re.compile(r"(?:^|(?<=&))(Reference image geometry\|)[^|&]*")
# ITK copies these from the NIfTI, NRRD or DICOM that it converted. They only repeat that file's grid.
_COPY_OF_GRID = re.compile(
    r"ITK_original_\w+|(pix)?dim\[\d\]|srow_[xyz]|qoffset_[xyz]|quatern_[bcd]|qto_xyz|qfac|dim_info"
    r"|slice_(start|end|code|duration)|datatype|bitpix|vox_offset|NRRD_thicknesses\[\d\]"
    r"|0018\|(0050|0088)|0020\|(0032|0037|1041)|0028\|(0008|0010|0011|0030)"
)


def of_image(image: Raster) -> dict[str, str]:
    """Return the marks that an image needs."""
    marks = {LABELS: "1"} if image.labels else {}
    if image.nodata is not None:
        marks[NODATA] = repr(float(image.nodata)).removesuffix(".0")
    return marks


def apply(image: Raster, keys: Mapping[str, str]) -> Raster:
    """Return the image with what a header's keys say of its values."""
    has_label_intent = keys.get(ITK_INTENT) in _LABEL_INTENTS and not image.colour
    if keys.get(LABELS) == "1" or has_label_intent or _is_segmentation(keys):
        image = replace(image, labels=True)
    if bounds := bounds_of_modality(keys.get(_ITK_MODALITY, "")):
        image = image.with_measurement(bounds=bounds)
    return replace(image, nodata=number(keys[NODATA])) if NODATA in keys else image


def as_text(marks: Mapping[str, str]) -> bytes:
    return " ".join(f"{key}={value}" for key, value in marks.items()).encode()


def in_text(*texts: bytes) -> dict[str, str]:
    """Return the marks in those fields of free text that hold marks."""
    marked = b" ".join(text for text in texts if text.startswith(PREFIX.encode()))
    return dict(_IN_TEXT.findall(marked.decode("latin-1")))


def _is_segmentation(keys: Mapping[str, str]) -> bool:
    return any(_SEGMENT.match(key) for key in keys)


def has_gradients(keys: Mapping[str, str]) -> bool:
    return any(key.startswith("DWMRI_") for key in keys)


def format_only_metadata(keys: Mapping[str, str]) -> list[str]:
    return ["segment names"] if _is_segmentation(keys) else []


def true_keys(keys: Mapping[str, str], image: Raster) -> tuple[dict[str, str], list[str]]:
    """Return the keys that are true of `image`, without any marks, and the names of what had to go."""
    kept = {key: value for key, value in keys.items() if not (key.startswith(PREFIX) or _COPY_OF_GRID.fullmatch(key))}
    if kept.get(ITK_INTENT) in _LABEL_INTENTS and not image.labels:
        del kept[ITK_INTENT]
    if _is_segmentation(kept) and not image.labels:  # blended values are no segments
        return {key: value for key, value in kept.items() if not _SEGMENT.match(key)}, ["segment names"]
    # Slicer's boxes of voxels become the whole volume. One that is too large does no harm.
    extent = [end for length in image.space.lengths for end in (0, length - 1)]
    for key, value in kept.items():
        if re.fullmatch(r"Segment\d+_Extent", key):
            kept[key] = spell(extent)
        elif key == "Segmentation_ReferenceImageExtentOffset":
            kept[key] = "0 0 0"
        elif key == "Segmentation_ConversionParameters":  # the grid is an affine to RAS, row by row, and then a box
            grid = f"{spell([*image.geometry.affine.flat, *extent], ';')};" if image.geometry else ""
            kept[key] = _REFERENCE_GEOMETRY.sub(rf"\g<1>{grid}", value)
    return kept, []
