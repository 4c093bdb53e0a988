"""AVIF."""

from resizecli.formats.format import Format

FORMAT = Format(
    "avif",
    module="resizecli.formats.pictures.avif",
    suffixes=(".avif", ".avifs"),
    signature=rb"....ftyp(....){0,8}avi[fs]",
    settings=("quality",),
    copied_to="any suffix",
)
