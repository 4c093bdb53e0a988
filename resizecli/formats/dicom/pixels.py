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
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut, convert_color_space
from pydicom.pixels.utils import as_pixel_options, get_j2k_parameters

from resizecli.arrays import Array
from resizecli.errors import ResizeError
from resizecli.formats.binary import damaged, unpack
from resizecli.formats.codec_errors import decoding
from resizecli.formats.dicom.fields import integer, items, text, value
from resizecli.notes import Listener
from resizecli.sources.source import UNLIMITED

_JPEG_FAMILIES = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)
_LOSSY_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_PIXEL_FIELDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_OVERLAY_BITS = 0x60000100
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
    """The shape and type of a frame as `Pixels` gives it."""
    syntax, colour = _syntax(dataset), text(dataset, "PhotometricInterpretation")
    if syntax not in (*_JPEG_FAMILIES, *uid.UncompressedTransferSyntaxes, uid.RLELossless):
        raise ResizeError(f"its compression, {syntax.name}, is not supported; convert it to plain DICOM")
    rows, columns, samples = _stored_shape(dataset)
    if min(rows, columns) < 1:
        raise damaged("its header gives no rows or no columns")
    if samples not in (1, 3):
        raise ResizeError(f"{colour} pixels, of {samples} samples, are not supported")
    dtype = _looked_up(np.zeros((1, 1), _stored_type(dataset)), dataset).dtype
    return ((rows, columns, 3) if is_colour(dataset) else (rows, columns)), dtype


def is_colour(dataset: Dataset) -> bool:
    return integer(dataset, "SamplesPerPixel") == 3 or _has_palette(dataset)


def memory(path: Path, dataset: Dataset) -> int:
    """Return about how many bytes a file's `Pixels` hold."""
    unpacked = math.prod(_stored_shape(dataset)) * frame_count(dataset) * integer(dataset, "BitsAllocated") // 8
    syntax = _syntax(dataset)
    copies = 2 if syntax.is_compressed else 1  # while the data is being cut into frames
    return copies * path.stat().st_size + (3 * unpacked if syntax.is_deflated else 0)


class Pixels:
    """The pixel data of a file, from which any thread may decode any frame."""

    def __init__(self, path: Path) -> None:
        self._name, self._dataset = path.name, load(path, header_only=False)
        dataset = self._dataset
        if not any(name in dataset for name in _PIXEL_FIELDS):
            raise ResizeError(f"the pixel data of {path.name} is missing; the file is truncated")
        self._shape, self._dtype = layout(dataset)
        self._syntax, self._count = _syntax(dataset), frame_count(dataset)
        self.may_exceed_bits_stored = self._syntax in _JPEG_FAMILIES
        self._packed = _packed_frames(dataset) if self._syntax.is_compressed else []
        with decoding(f"the pixel data of {path.name}"):
            self._options = as_pixel_options(dataset)
            self._options["pixel_keyword"] = keyword = next(name for name in _PIXEL_FIELDS if name in dataset)
            self._options["pixel_vr"], self._plain = (
                dataset[keyword].VR,
                b"" if self._packed else dataset[keyword].value,
            )
        del dataset[keyword]

    def frame(self, index: int, note: Listener = UNLIMITED.note) -> Array:
        """Return a frame as stored values, as RGB, or as its modality's table has it."""
        if index >= self._count:
            raise ResizeError(f"{self._name} has changed since its header was read")
        if self._syntax in _JPEG_FAMILIES:
            frame = _decode_jpeg(self._packed[index], self._dataset, note)
        else:
            with decoding(f"the pixel data of {self._name}"):
                frame = self._decode_plain(index)
        frame = _looked_up(frame, self._dataset)
        if frame.shape != self._shape:
            raise ResizeError(f"the pixels of {self._name} do not agree with its header; the file is damaged")
        return frame.astype(self._dtype, copy=False)

    def _decode_plain(self, index: int) -> Array:
        decoder, size = get_decoder(self._syntax), self._shape[0] * self._shape[1]
        if self._packed:
            _check_runs(self._packed[index], size)
            options: dict[str, Any] = self._options | {"number_of_frames": 1, "extended_offsets": None}
            return decoder.as_array(encaps.encapsulate([self._packed[index]]), index=0, **options)[0]
        if self._options["bits_allocated"] == 1:  # frames of single bits need not start at a whole byte
            start, skipped = divmod(index * size, 8)
            data = np.frombuffer(self._plain, np.uint8, math.ceil((skipped + size) / 8), start)
            return np.unpackbits(data, bitorder="little")[skipped : skipped + size].reshape(self._shape)
        expected = self._count * math.prod(_stored_shape(self._dataset)) * self._options["bits_allocated"] // 8
        if len(self._plain) >= expected + max(2, expected // self._count):
            raise ResizeError(f"the pixels of {self._name} do not agree with its header; the file is damaged")
        return decoder.as_array(self._plain, index=index, **self._options)[0]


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


def _has_palette(dataset: Dataset) -> bool:
    """A label map's palette only suggests colours for its segments."""
    return text(dataset, "PhotometricInterpretation") == "PALETTE COLOR" and "SegmentationType" not in dataset


def _looked_up(stored: Array, dataset: Dataset) -> Array:
    with decoding("its look-up table"):
        if _has_palette(dataset):
            return apply_color_lut(stored, dataset)
        if items(dataset, "ModalityLUTSequence"):
            return apply_modality_lut(stored.astype(np.int64), dataset)
    return stored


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


def _decode_jpeg(data: bytes, dataset: Dataset, note: Listener) -> Array:
    from resizecli.formats.pictures import embedded

    syntax, colour = _syntax(dataset), text(dataset, "PhotometricInterpretation")
    shape, dtype = _stored_shape(dataset), _stored_type(dataset)
    if dtype.kind == "f":
        raise damaged("its header does not say whether the pixels are signed")
    if syntax in uid.JPEG2000TransferSyntaxes:
        frame = embedded.decode_jpeg2000(data, lambda own: own == shape, note)
    elif syntax in uid.JPEGLSTransferSyntaxes:
        frame = embedded.decode_jpeg_ls(data, shape)
    elif syntax in _LOSSY_JPEG and (colour != "RGB" or data[6:10] == b"JFIF"):  # JFIF is always YCbCr
        frame, colour = embedded.decode_jpeg(data, lambda own: own == shape, note, as_stored=False), "RGB"
    else:
        frame = embedded.decode_jpeg(data, lambda own: own == shape, note, as_stored=True)
    if shape[2] == 1:
        frame = frame[..., 0]
    elif colour.startswith("YBR_FULL"):
        if frame.dtype != np.uint8:
            raise ResizeError("YCbCr of more than 8 bits is not supported; convert it to plain DICOM")
        frame = convert_color_space(frame, "YBR_FULL", "RGB")
    bits, most = integer(dataset, "BitsStored"), 8 * dtype.itemsize
    if not 0 < bits <= most:
        raise damaged("its BitsStored is impossible")
    # Where the stream and the header disagree, the stream is right (PS3.5, 8.2), unless the top bits are an overlay.
    if syntax in uid.JPEG2000TransferSyntaxes:
        bits = max(bits, int(get_j2k_parameters(data).get("precision", 0)))
    elif int(frame.max()) >> bits and not _has_overlay_bits(dataset):
        bits = 8 * frame.itemsize
    if bits > most and int(frame.max()) >> most:
        raise damaged("its compressed pixels have more bits than its header allows")
    # These codecs may not know that the values are signed, so the top stored bit is spread upwards.
    unused = max(most - bits, 0)
    stored: Array = frame.astype(dtype) << unused >> unused
    return stored


def _has_overlay_bits(dataset: Dataset) -> bool:
    with decoding("its overlay"):
        return _OVERLAY_BITS in dataset and dataset[_OVERLAY_BITS].value != 1
