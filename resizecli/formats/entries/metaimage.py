"""ITK's MetaImage."""

from resizecli.formats.format import Format

FORMAT = Format(
    "metaimage",
    module="resizecli.formats.volumes.metaimage",
    suffixes=(".mha", ".mhd"),
    signature=rb"\s*(ObjectType|NDims|Comment)\s*[=:]",
    signature_optional=True,
    signature_weak=True,
    settings=("compression",),
    writes_in_order=True,
    keeps_samples=True,
)
