"""Windows bitmaps."""

from resizecli.formats.format import Format

FORMAT = Format(
    "bmp",
    module="resizecli.formats.pictures.bmp",
    suffixes=(".bmp",),
    signature=rb"BM.{12}[\x0c\x10\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    uncompressed_suffixes=(".bmp",),
)
