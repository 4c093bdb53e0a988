"""PNG and animated PNG."""

from resizecli.formats.format import Format

FORMAT = Format(
    "png",
    module="resizecli.formats.pictures.png",
    suffixes=(".png", ".apng"),
    signature=rb"\x89PNG\r\n\x1a\n",
    settings=("compression",),
    keeps_samples=True,
)
