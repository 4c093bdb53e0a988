"""JPEG XL."""

from resizecli.formats.format import Format

FORMAT = Format(
    "jpegxl",
    module="resizecli.formats.pictures.jpegxl",
    suffixes=(".jxl",),
    signature=rb"\xff\x0a|\0\0\0\x0cJXL ",
    signature_weak=True,
    settings=("quality", "compression"),
    copied_to="any suffix",
)
