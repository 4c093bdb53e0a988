"""MRC and CCP4 maps."""

from resizecli.formats.format import GZIP_MAGIC, Format

_PLAIN = (".mrc", ".mrcs", ".map", ".rec", ".st", ".ali", ".ccp4")
_SHARED = (".map", ".rec", ".st", ".ali")  # with linkers, source maps, Philips scanners, Smalltalk and Ada

FORMAT = Format(
    "mrc",
    module="resizecli.formats.volumes.mrc",
    suffixes=(*_PLAIN, *(f"{suffix}.gz" for suffix in _PLAIN)),
    # The mode, and then the word MAP. Old files lack that, and are known by their axis order.
    signature=rb".{12}(?:.\0\0\0|\0\0\0.)(?:.{192}MAP|.{48}(?:(?:[\1-\3]\0\0\0){3}|(?:\0\0\0[\1-\3]){3}))",
    signature_weak=True,
    may_be_gzipped=True,
    extra=("mrc", "mrcfile", "1.5.4"),
    found_by_signature=(*_SHARED, *(f"{suffix}.gz" for suffix in _SHARED)),
    settings=("compression",),
    writes_in_order=True,
    keeps_samples=True,
    uncompressed_suffixes=_PLAIN,
    suffix_by_content=lambda start: ".mrc.gz" if start == GZIP_MAGIC else ".mrc",
)
