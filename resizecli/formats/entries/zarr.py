from resizecli.formats.format import Format

FORMAT = Format(
    "zarr",
    "resizecli.formats.zarr",
    (".zarr", ".ome.zarr"),
    b"",
    folder_markers=("zarr.json", ".zgroup", ".zarray"),
    extra=("zarr", "tensorstore", "0.1.87"),
    settings=("compression", "pyramid", "chunks"),
    writes_in_order=True,
    keeps_samples=True,
)
