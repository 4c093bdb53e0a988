"""Netpbm's formats, and PFM."""

from resizecli.formats.format import Format

FORMAT = Format(
    "pnm",
    module="resizecli.formats.pictures.pnm",
    suffixes=(".pnm", ".ppm", ".pgm", ".pbm", ".pfm"),
    signature=rb"P[1-6Ff]\s",
    signature_weak=True,
    writes_in_order=True,
    keeps_samples=True,
    uncompressed_suffixes=(".pnm", ".ppm", ".pgm", ".pfm"),
    suffix_by_content=lambda start: ".pfm" if start in (b"PF", b"Pf") else ".pnm",
)
