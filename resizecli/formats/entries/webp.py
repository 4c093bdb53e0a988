"""WebP."""

from resizecli.formats.format import Format

FORMAT = Format(
    "webp",
    module="resizecli.formats.pictures.webp",
    suffixes=(".webp",),
    signature=rb"RIFF....WEBP",
    settings=("quality", "compression"),
    copied_to="any suffix",
)
