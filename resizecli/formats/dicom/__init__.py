"""DICOM, which is only read."""
