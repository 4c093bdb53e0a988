"""The pixels of one DICOM file. pydicom reads the plain kinds, and imagecodecs the JPEG families."""

import itertools
import math
import zlib
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pydicom
from pydicom import Dataset, encaps, uid
from pydicom.filereader import read_dataset
from pydicom.pixels.processing import apply_color_lut, convert_color_space
from pydicom.pixels.utils import pixel_array

from resizecli.arrays import Array
from resizecli.errors import ResizeError
from resizecli.formats.binary import damaged, unpack
from resizecli.formats.codec_errors import decoding
from resizecli.formats.dicom.fields import integer, text, value

_JPEG_FAMILIES = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)
_LOSSY_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_PIXEL_GROUP = 0x7FE0
_META_START = 144  # after the preamble, the signature and the length of the file's own fields
_MOST_HEADER_BYTES = 32 << 20  # of a deflated file


def load(path: Path, header_only: bool) -> Dataset:
    with path.open("rb") as file:
        _check_inflated_size(file)
        file.seek(0)
        with decoding(path.name):
            dataset = pydicom.dcmread(file, stop_before_pixels=header_only, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:  # old files have no preamble, and pydicom has guessed
        implicit, little = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    return dataset


def frame_count(dataset: Dataset) -> int:
    return integer(dataset, "NumberOfFrames") or 1


def layout(dataset: Dataset) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and type of a frame as `decode` gives it."""
    syntax, colour = _syntax(dataset), text(dataset, "PhotometricInterpretation")
    if syntax not in (*_JPEG_FAMILIES, *uid.UncompressedTransferSyntaxes, uid.RLELossless):
        raise ResizeError(f"its compression, {syntax.name}, is not supported; convert it to plain DICOM")
    if "ModalityLUTSequence" in dataset:
        raise ResizeError("its real values come from a modality look-up table, which is not supported")
    rows, columns, samples = _stored_shape(dataset)
    if min(rows, columns) < 1:
        raise damaged("its header gives no rows or no columns")
    if samples not in (1, 3):
        raise ResizeError(f"{colour} pixels, of {samples} samples, are not supported")
    if colour == "PALETTE COLOR":
        return (rows, columns, 3), _through_palette(np.zeros((1, 1), _stored_type(dataset)), dataset).dtype
    return ((rows, columns) if samples == 1 else (rows, columns, 3)), _stored_type(dataset)


def decode(path: Path) -> Array:
    """All the frames of a file, as stored values or RGB."""
    dataset = load(path, header_only=False)
    if not any(name in dataset for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise ResizeError(f"the pixel data of {path.name} is missing; the file is truncated")
    shape, dtype = layout(dataset)
    count, syntax = frame_count(dataset), _syntax(dataset)
    if syntax in _JPEG_FAMILIES:
        frames = np.stack([_decode_jpeg(frame, dataset) for frame in _packed_frames(dataset)])
    else:
        if syntax == uid.RLELossless:
            for frame in _packed_frames(dataset):
                _check_runs(frame, shape[0] * shape[1])
        with decoding(f"the pixel data of {path.name}"):
            frames = pixel_array(dataset)
    if text(dataset, "PhotometricInterpretation") == "PALETTE COLOR":
        frames = _through_palette(frames, dataset)
    if frames.shape[-len(shape) :] != shape or frames.size != count * np.prod(shape):
        raise ResizeError(f"the pixels of {path.name} do not agree with its header; the file is damaged")
    return frames.reshape(count, *shape).astype(dtype, copy=False)


def _syntax(dataset: Dataset) -> uid.UID:
    return uid.UID(text(dataset.file_meta, "TransferSyntaxUID"))


def _stored_shape(dataset: Dataset) -> tuple[int, int, int]:
    return integer(dataset, "Rows"), integer(dataset, "Columns"), integer(dataset, "SamplesPerPixel") or 1


def _stored_type(dataset: Dataset) -> np.dtype[Any]:
    kind = "f" if "PixelRepresentation" not in dataset else "i" if integer(dataset, "PixelRepresentation") else "u"
    bits = integer(dataset, "BitsAllocated")
    if bits not in ((32, 64) if kind == "f" else (1, 8, 16, 32, 64)) or not 0 <= integer(dataset, "BitsStored") <= 64:
        raise ResizeError("the header does not give a usable pixel type; the file is truncated or damaged")
    return np.dtype(f"{kind}{max(bits // 8, 1)}")


def _through_palette(indices: Array, dataset: Dataset) -> Array:
    with decoding("its palette"):
        return apply_color_lut(indices, dataset)


def _check_inflated_size(file: BinaryIO) -> None:
    """Refuse a deflated file that holds far more than its pixels, as pydicom inflates it with no limit."""
    start = file.read(4096)
    meta_length = int.from_bytes(start[_META_START - 4 : _META_START], "little")
    if uid.DeflatedExplicitVRLittleEndian.encode() not in start[_META_START : _META_START + meta_length]:
        return
    file.seek(_META_START + meta_length)
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    with decoding("its deflated data"):
        head = BytesIO(inflater.decompress(file.read(), _MOST_HEADER_BYTES))
        header = read_dataset(head, False, True, stop_when=lambda tag, *_: tag.group >= _PIXEL_GROUP)
    room = math.prod(_stored_shape(header)) * frame_count(header) * integer(header, "BitsAllocated") // 8
    while not inflater.eof and inflater.unconsumed_tail:
        with decoding("its deflated data"):
            room -= len(inflater.decompress(inflater.unconsumed_tail, _MOST_HEADER_BYTES))
        if room < 0:
            raise damaged("its deflated data is far longer than its header says")


def _packed_frames(dataset: Dataset) -> list[bytes]:
    data, count = value(dataset, "PixelData"), frame_count(dataset)
    with decoding("its list of frames"):
        frames = list(encaps.generate_frames(data, number_of_frames=count))
    if len(frames) != count:
        raise damaged(f"it holds {len(frames)} frames, and its header says {count}")
    return frames


def _check_runs(frame: bytes, pixels: int) -> None:
    """Refuse RLE that does not come to a byte for each pixel. pydicom only warns of too many."""
    from imagecodecs import packbits_decode

    count, *starts = unpack(BytesIO(frame), "<16I")
    for start, end in itertools.pairwise([*starts[:count], len(frame)]):
        with decoding("the RLE data"):
            length = len(packbits_decode(frame[start:end], out=pixels + 1))  # some writers pad it to an even length
        if length < pixels:
            raise damaged("its RLE data holds too few pixels")


def _decode_jpeg(data: bytes, dataset: Dataset) -> Array:
    from resizecli.formats.pictures import embedded

    syntax, colour = _syntax(dataset), text(dataset, "PhotometricInterpretation")
    shape, dtype = _stored_shape(dataset), _stored_type(dataset)
    if dtype.kind == "f":
        raise damaged("its header does not say whether the pixels are signed")
    if syntax in uid.JPEG2000TransferSyntaxes:
        frame = embedded.decode_jpeg2000(data, lambda own: own == shape)
    elif syntax in uid.JPEGLSTransferSyntaxes:
        frame = embedded.decode_jpeg_ls(data, shape)
    elif syntax in _LOSSY_JPEG and (colour != "RGB" or data[6:10] == b"JFIF"):  # JFIF is always YCbCr
        frame, colour = embedded.decode_jpeg(data, lambda own: own == shape, as_stored=False), "RGB"
    else:
        frame = embedded.decode_jpeg(data, lambda own: own == shape, as_stored=True)
    if shape[2] == 1:
        frame = frame[..., 0]
    elif colour.startswith("YBR_FULL"):
        if frame.dtype != np.uint8:
            raise ResizeError("YCbCr of more than 8 bits is not supported; convert it to plain DICOM")
        frame = convert_color_space(frame, "YBR_FULL", "RGB")
    # These codecs may not know that the values are signed, so the top stored bit is spread upwards.
    unused = 8 * dtype.itemsize - integer(dataset, "BitsStored")
    if not 0 <= unused < 8 * dtype.itemsize:
        raise damaged("its BitsStored is impossible")
    stored: Array = frame.astype(dtype) << unused >> unused
    return stored
