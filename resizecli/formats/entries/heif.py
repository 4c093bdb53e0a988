"""HEIF."""

from resizecli.formats.format import Format

FORMAT = Format(
    "heif",
    module="resizecli.formats.pictures.heif",
    suffixes=(".heic", ".heif", ".hif"),
    signature=rb"....ftyp(....){0,8}(he[iv][cxms]|mif1)",
    precedence=2,  # an AVIF has the brand mif1 too
    extra=("heif", "pillow_heif", "1.9"),
    written_as=".jpg",
    fallbacks=(".png", ".webp", ".avif", ".tif"),
)
