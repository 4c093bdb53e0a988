"""FreeSurfer's MGH and MGZ."""

from resizecli.formats.format import GZIP_MAGIC, Format

FORMAT = Format(
    "mgh",
    module="resizecli.formats.volumes.mgh",
    suffixes=(".mgz", ".mgh"),
    signature=rb"\0\0[\0-\x05]\x01\0\0",
    signature_weak=True,
    may_be_gzipped=True,
    settings=("compression",),
    writes_in_order=True,
    keeps_samples=True,
    uncompressed_suffixes=(".mgh",),
    suffix_by_content=lambda start: ".mgz" if start == GZIP_MAGIC else ".mgh",
)
