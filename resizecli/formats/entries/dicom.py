"""DICOM."""

from resizecli.formats.format import Format

FORMAT = Format(
    "dicom",
    module="resizecli.formats.dicom.reader",
    suffixes=(".dcm", ".dicom", ".ima"),
    # Old files have no preamble. They start with a group's length, or with the character set, image type or SOP class.
    signature=rb".{128}DICM|[\x02\x08]\0\0\0(?:UL\x04\0|\x04\0\0\0)....[\x02\x08]\0[\x01-\x18]\0"
    rb"|\x08\0[\x05\x08\x16]\0(?:CS.\0|UI.\0|.\0\0\0)[ -~]{2}",
    precedence=0,  # its preamble may be a TIFF header
    signature_optional=True,
    reads_folders=True,
    extra=("dicom", "pydicom", "3.0.1"),
    written_as=".nii.gz",
)
