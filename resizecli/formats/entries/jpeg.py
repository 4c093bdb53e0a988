"""JPEG."""

from resizecli.formats.format import Format

FORMAT = Format(
    "jpeg",
    module="resizecli.formats.pictures.jpeg",
    suffixes=(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    signature=rb"\xff\xd8\xff",
    settings=("quality",),
    copied_to="any suffix",
)
