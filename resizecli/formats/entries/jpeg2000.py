"""JPEG 2000."""

from resizecli.formats.format import Format

FORMAT = Format(
    "jpeg2000",
    module="resizecli.formats.pictures.jpeg2000",
    suffixes=(".jp2", ".j2k"),
    signature=rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    settings=("quality",),
    copied_to="its own suffix",
)
