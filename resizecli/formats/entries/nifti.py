"""NIfTI and Analyze."""

from resizecli.formats.format import GZIP_MAGIC, Format

FORMAT = Format(
    "nifti",
    module="resizecli.formats.volumes.nifti",
    suffixes=(".nii", ".nii.gz", ".hdr", ".img", ".hdr.gz", ".img.gz"),
    # The header's length, with which the preamble of some DICOM files starts too.
    signature=rb"(?!.{128}DICM)(?:\x5c\x01\0\0|\0\0\x01\x5c|\x1c\x02\0\0|\0\0\x02\x1c)",
    data_suffixes=(".img", ".img.gz"),
    may_be_gzipped=True,
    settings=("compression",),
    writes_in_order=True,
    keeps_samples=True,
    uncompressed_suffixes=(".nii", ".hdr", ".img"),
    preferred_suffix=".nii.gz",
    suffix_by_content=lambda start: ".nii.gz" if start == GZIP_MAGIC else ".nii",
)
