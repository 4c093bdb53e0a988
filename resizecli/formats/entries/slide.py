"""Slide scanners' own TIFFs. They are read as any TIFF is, and written as one that is no scanner's."""

from resizecli.formats.format import Format

_SUFFIXES = (".svs", ".ndpi", ".scn", ".bif", ".qptiff")

FORMAT = Format(
    "slide",
    module="resizecli.formats.tiff",
    suffixes=_SUFFIXES,
    signature=rb"II[*+]\0|MM\0[*+]",
    precedence=2,  # by its contents alone, it is a TIFF
    found_by_signature=_SUFFIXES,
    written_as=".tif",
)
