"""What slide scanners record in their own ways."""

import re

from tifffile import TiffPage

from resizecli.formats.tiff import tags
from resizecli.formats.tiff.header import measured

_NUMBER = r"([\d.eE+-]+)"
_APERIO = re.compile(rf"\|\s*MPP\s*=\s*{_NUMBER}")
_VENTANA = re.compile(rf'\bScanRes="{_NUMBER}"')
_PHILIPS = re.compile(rf'"DICOM_PIXEL_SPACING"[^>]{{0,500}}>\s*(?:"|&quot;){_NUMBER}(?:"|&quot;|\s)+{_NUMBER}')
_MICROMETRE = 1e-3


def pixel_size(page: TiffPage) -> tuple[float, float] | None:
    """Return the pixel's width and height in mm, for the scanners that keep them elsewhere than in the resolution."""
    x = y = None
    if page.is_svs and (found := _APERIO.search(page.description)):
        # Other programs copy the description to pictures that they have resized.
        is_own = f"{page.imagewidth}x{page.imagelength}" in page.description
        if is_own or (page.is_tiled and not tags.spacing_unit(page, is_stack=False)):
            x = y = measured(found[1], _MICROMETRE)
    elif page.is_philips and (found := _PHILIPS.search(page.description)):
        y, x = map(measured, found.groups())  # DICOM gives the rows' spacing first
    elif page.is_bif and (found := _VENTANA.search((tags.binary(page, "XMP") or b"").decode("latin-1"))):
        x = y = measured(found[1], _MICROMETRE)
    return (x, y) if x and y else None
