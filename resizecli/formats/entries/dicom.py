"""DICOM."""

from resizecli.formats.format import Format

FORMAT = Format(
    "dicom",
    module="resizecli.formats.dicom.reader",
    suffixes=(".dcm", ".dicom", ".ima"),
    signature=rb".{128}DICM",
    precedence=0,  # its preamble may be a TIFF header
    signature_optional=True,
    reads_folders=True,
    extra=("dicom", "pydicom", "3.0.1"),
    written_as=".nii.gz",
)
