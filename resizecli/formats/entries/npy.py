"""NumPy's arrays."""

from resizecli.formats.format import Format

FORMAT = Format(
    "npy",
    module="resizecli.formats.volumes.npy",
    suffixes=(".npy",),
    signature=rb"\x93NUMPY",
    writes_in_order=True,
    keeps_samples=True,
    uncompressed_suffixes=(".npy",),
)
