"""GIF."""

from resizecli.formats.format import Format

FORMAT = Format(
    "gif",
    module="resizecli.formats.pictures.gif",
    suffixes=(".gif",),
    signature=rb"GIF8[79]a",
    copied_to="any suffix",
)
