"""Windows icons."""

from resizecli.formats.format import Format

FORMAT = Format(
    "ico",
    module="resizecli.formats.pictures.ico",
    suffixes=(".ico",),
    signature=rb"\0\0\x01\0[^\0]\0",
    signature_weak=True,
    written_as=".png",
)
