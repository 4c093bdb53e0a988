"""TIFF, with its ImageJ and OME kinds."""

from resizecli.formats.format import Format

FORMAT = Format(
    "tiff",
    module="resizecli.formats.tiff",
    suffixes=(".tif", ".tiff", ".ome.tif", ".ome.tiff"),
    signature=rb"II[*+]\0|MM\0[*+]",
    settings=("compression", "pyramid", "chunks"),
    tile_settings=("quality",),
    writes_in_order=True,
    keeps_samples=True,
)
