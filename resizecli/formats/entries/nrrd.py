"""NRRD."""

from resizecli.formats.format import Format

FORMAT = Format(
    "nrrd",
    module="resizecli.formats.volumes.nrrd",
    suffixes=(".nrrd", ".nhdr"),
    signature=rb"NRRD00[0.]",
    settings=("compression",),
    writes_in_order=True,
    keeps_samples=True,
)
