"""The pixels of one DICOM file. pydicom reads the plain kinds, and imagecodecs the JPEG families."""

from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import encaps, uid
from pydicom.pixels.processing import apply_color_lut, convert_color_space
from pydicom.pixels.utils import pixel_array

from resizecli.errors import ResizeError
from resizecli.imaging.samples import Array

_JPEG_FAMILIES = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)
_LOSSY_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)


def load(path: Path, header_only: bool) -> pydicom.Dataset:
    with path.open("rb") as file:
        dataset = pydicom.dcmread(file, stop_before_pixels=header_only, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:  # old files have no preamble, and pydicom has guessed
        implicit, little = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    return dataset


def frame_count(dataset: pydicom.Dataset) -> int:
    return int(dataset.get("NumberOfFrames") or 1)


def layout(dataset: pydicom.Dataset) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and type of a frame as `decode` gives it."""
    syntax, colour = dataset.file_meta.TransferSyntaxUID, dataset.get("PhotometricInterpretation")
    if syntax not in (*_JPEG_FAMILIES, *uid.UncompressedTransferSyntaxes, uid.RLELossless):
        raise ResizeError(f"its compression, {syntax.name}, is not supported; convert it to plain DICOM")
    if "ModalityLUTSequence" in dataset:
        raise ResizeError("its real values come from a modality look-up table, which is not supported")
    plane, samples = (int(dataset.Rows), int(dataset.Columns)), dataset.get("SamplesPerPixel") or 1
    if samples not in (1, 3):
        raise ResizeError(f"{colour} pixels, of {samples} samples, are not supported")
    if colour == "PALETTE COLOR":
        return (*plane, 3), apply_color_lut(np.zeros((1, 1), _stored_type(dataset)), dataset).dtype
    return (plane if samples == 1 else (*plane, 3)), _stored_type(dataset)


def decode(path: Path) -> Array:
    """All the frames of a file, as stored values or RGB."""
    dataset = load(path, header_only=False)
    if not any(name in dataset for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise ResizeError(f"the pixel data of {path.name} is missing; the file is truncated")
    shape, dtype = layout(dataset)
    count = frame_count(dataset)
    if dataset.file_meta.TransferSyntaxUID in _JPEG_FAMILIES:
        packed = encaps.generate_frames(dataset.PixelData, number_of_frames=count)
        frames = np.stack([_decode_jpeg(frame, dataset) for frame in packed])
    else:
        frames = pixel_array(dataset)
    if dataset.get("PhotometricInterpretation") == "PALETTE COLOR":
        frames = apply_color_lut(frames, dataset)
    if frames.shape[-len(shape) :] != shape or frames.size != count * np.prod(shape):
        raise ResizeError(f"the pixels of {path.name} do not agree with its header; the file is damaged")
    return frames.reshape(count, *shape).astype(dtype, copy=False)


def _stored_type(dataset: pydicom.Dataset) -> np.dtype[Any]:
    kind = "f" if "PixelRepresentation" not in dataset else "i" if dataset.PixelRepresentation else "u"
    bits = dataset.BitsAllocated
    if bits not in ((32, 64) if kind == "f" else (1, 8, 16, 32, 64)):
        raise ResizeError("the header does not give a usable pixel type; the file is truncated or damaged")
    return np.dtype(f"{kind}{max(bits // 8, 1)}")


def _decode_jpeg(data: bytes, dataset: pydicom.Dataset) -> Array:
    import imagecodecs

    syntax, colour = dataset.file_meta.TransferSyntaxUID, dataset.get("PhotometricInterpretation", "")
    if syntax in uid.JPEG2000TransferSyntaxes:
        frame = imagecodecs.jpeg2k_decode(data)
    elif syntax in uid.JPEGLSTransferSyntaxes:
        frame = imagecodecs.jpegls_decode(data)
    elif dataset.get("SamplesPerPixel") != 3:
        frame = imagecodecs.jpeg8_decode(data)
    elif syntax in _LOSSY_JPEG and (colour != "RGB" or data[6:10] == b"JFIF"):  # JFIF is always YCbCr
        frame, colour = imagecodecs.jpeg8_decode(data, outcolorspace="RGB"), "RGB"
    else:
        frame = imagecodecs.jpeg8_decode(data, colorspace="RGB", outcolorspace="RGB")
    if colour.startswith("YBR_FULL"):
        frame = convert_color_space(frame, "YBR_FULL", "RGB")
    # These codecs may not know that the values are signed, so the top stored bit is spread upwards.
    dtype = _stored_type(dataset)
    unused = 8 * dtype.itemsize - dataset.BitsStored
    stored: Array = frame.astype(dtype) << unused >> unused
    return stored
