"""Made-up CT series, with a file for each slice."""

from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
from pydicom import uid

from benchmarks.inputs import Array

ENCODERS = {
    uid.JPEGLosslessSV1: partial(imagecodecs.jpeg8_encode, lossless=True, predictor=1, bitspersample=16),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: partial(imagecodecs.jpeg2k_encode, codecformat="j2k", reversible=True),
}


def write_series(folder: Path, scan: Array, syntax: uid.UID | None = None, number: int = 1) -> None:
    """The scan is in Hounsfield units, with z last."""
    folder.mkdir(exist_ok=True)
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.Modality, dataset.SeriesNumber = uid.CTImageStorage, "CT", number
    dataset.StudyInstanceUID = dataset.FrameOfReferenceUID = uid.generate_uid(entropy_srcs=["one study"])
    dataset.SeriesInstanceUID = uid.generate_uid()
    dataset.PixelSpacing, dataset.ImageOrientationPatient = [0.7, 0.7], [1, 0, 0, 0, 1, 0]
    dataset.RescaleSlope, dataset.RescaleIntercept = 1, -1024
    for index, plane in enumerate(scan.T):
        stored = np.ascontiguousarray((plane + 1024).clip(0), np.uint16)
        dataset.InstanceNumber, dataset.ImagePositionPatient = index + 1, [0, 0, 2 * index]
        dataset.file_meta = pydicom.FileMetaDataset()
        dataset.set_pixel_data(stored, "MONOCHROME2", 16)
        if syntax:
            dataset.file_meta.TransferSyntaxUID = syntax
            dataset.add_new("PixelData", "OB", pydicom.encaps.encapsulate([bytes(ENCODERS[syntax](stored))]))
        dataset.save_as(folder / f"{number}-{index}.dcm", enforce_file_format=True)
