"""GIF. Pillow decodes each frame as a GIF of its own, since it disposes of frames unlike browsers."""

import struct
from collections.abc import Container, Iterator
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import PIL.Image
from PIL import GifImagePlugin

from resizecli.arrays import Array
from resizecli.failures import MOST_FRAMES, check_count, decoding
from resizecli.formats.binary import decode_text, take, unpack
from resizecli.formats.interface import Destination, ReadOptions, WriteOptions
from resizecli.formats.pictures import fitting, reading
from resizecli.frozen import record
from resizecli.messages import Listener, ResizeError, damaged, truncated
from resizecli.metadata.carrying import trailer_of
from resizecli.model.raster import Animation, Block, Metadata, Picture, Raster
from resizecli.sources.source import Resources

_SHORTEST_DELAY = 20  # milliseconds; browsers show any shorter frame for 100
_ABILITIES = fitting.Abilities("GIF", 65535, alpha=True, palette=True, frames=True)
_DISPOSALS: dict[int, reading.Disposal] = {2: "clear", 3: "restore"}
_CONTROL, _COMMENT, _APPLICATION = 0xF9, 0xFE, 0xFF
_HAS_TABLE, _INTERLACED = 0x80, 0x40
_SPARE_PIXELS = 1 << 22  # a frame may overhang the canvas, and is then cropped
_GREYS = np.arange(256, dtype=np.uint8).repeat(3).reshape(256, 3)


@record()
class _Frame(reading.Patch):
    palette: Array
    interlaced: int
    start: int
    end: int

    def indices(self, file: BinaryIO) -> Array:
        size = (self.width, self.height)
        header = struct.pack("<6sHH3xc4xHHB", b"GIF89a", *size, b",", *size, self.interlaced)
        file.seek(self.start)
        alone = BytesIO(header + take(file, self.end - self.start) + b";")
        with decoding("a frame", size[0] * size[1]), GifImagePlugin.GifImageFile(alone) as frame:
            return np.asarray(frame)

    def colours(self, file: BinaryIO) -> Array:
        table = np.full((256, 4), (0, 0, 0, 255), np.uint8)
        table[: len(self.palette), : self.palette.shape[1]] = self.palette
        return table.take(self.indices(file), axis=0)


class _Extension(NamedTuple):
    """A block that the frames do not need, such as a comment."""

    label: int
    data: bytes
    start: int
    end: int


def read(path: Path, options: ReadOptions) -> Raster:
    with path.open("rb") as file:
        width, height, flags, aspect = unpack(file, "<6xHHBxB")
        frames, plays, extensions = _read_blocks(file, _read_table(file, flags, _GREYS))
        end = file.tell()
        comments = [decode_text(each.data) for each in extensions if each.label == _COMMENT]
    first = frames[0]
    # Browsers enlarge the canvas for the first frame only.
    width, height = max(width, first.left + first.width), max(height, first.top + first.height)
    if any(frame.width * frame.height > width * height + _SPARE_PIXELS for frame in frames):
        raise damaged("a frame is far larger than its picture")
    labels = options.labels or reading.LABELS_IN_TEXT in comments
    comment = "\n".join(each for each in comments if each != reading.LABELS_IN_TEXT)
    keeps_indices = labels and len(frames) == 1 and (first.width, first.height) == (width, height)
    channels = 1 if keeps_indices else 3 + reading.can_show_through(frames, width, height)

    def decoded(_: Listener) -> Iterator[Array]:
        with path.open("rb") as file:
            if keeps_indices:
                yield first.indices(file)
                return
            layers = ((frame, frame.colours(file)) for frame in frames)
            for canvas in reading.composite(layers, (height, width, 4)):
                yield canvas if channels == 4 else np.stack(np.unstack(canvas, axis=2)[:3], axis=2)

    working = width * height * (36 if len(frames) > 1 else 14)
    samples = reading.frames_source((height, width, channels), np.uint8, decoded, len(frames), working)
    picture = Picture(
        palette=first.palette if keeps_indices else None,
        from_palette=not keeps_indices,
        animation=Animation(tuple(frame.duration for frame in frames), plays) if len(frames) > 1 else None,
    )
    metadata = Metadata(text={"Comment": comment} if comment else {}, blocks=partial(_blocks, path, extensions, end))
    image = reading.image_of(samples, "gif", options, picture, metadata=metadata, labels=labels)
    return reading.noting_pixel_aspect(image, aspect + 15, 64) if aspect else image  # as GIF89a codes the ratio


def _read_table(file: BinaryIO, flags: int, otherwise: Array) -> Array:
    if not flags & _HAS_TABLE:
        return otherwise
    return np.frombuffer(take(file, 6 << (flags & 7)), np.uint8).reshape(-1, 3)


def _read_pieces(file: BinaryIO) -> bytes:
    data, length = bytearray(), take(file, 1)[0]
    while length:
        data += take(file, length + 1)
        length = data.pop()
    return bytes(data)


def _read_blocks(file: BinaryIO, shared_palette: Array) -> tuple[list[_Frame], int, list[_Extension]]:
    """Return the frames, the number of plays and the other blocks. The file is left at its last byte."""
    frames: list[_Frame] = []
    extensions: list[_Extension] = []
    plays, control = 1, b""
    # Some programs leave out the last byte, or put stray ones between blocks.
    while (introducer := file.read(1)) not in (b";", b""):
        if introducer == b",":
            frames.append(_read_frame(file, control, shared_palette))
            check_count(len(frames), "frames", MOST_FRAMES)
            control = b""
        elif introducer == b"!":
            start, label, data = file.tell() - 1, take(file, 1)[0], _read_pieces(file)
            if label == _CONTROL:
                control = data
            elif label == _APPLICATION and data.startswith((b"NETSCAPE2.0\1", b"ANIMEXTS1.0\1")):
                repeats = int.from_bytes(data[12:14], "little")
                plays = repeats + 1 if repeats else 0
            else:
                extensions.append(_Extension(label, data, start, file.tell()))
                check_count(len(extensions) - len(frames), "extensions beside those of its frames")
    if control and not introducer:
        raise truncated()
    if not frames:
        raise damaged("it has no pixels")
    return frames, plays, extensions


def _blocks(path: Path, extensions: list[_Extension], end: int) -> list[Block]:
    others = [each for each in extensions if each.label != _COMMENT]
    data = path.read_bytes() if others else b""
    blocks = [Block("an extension, such as XMP", data[each.start : each.end], "gif") for each in others]
    return blocks + trailer_of(path, end)


def with_metadata(data: bytes, metadata: Metadata) -> bytes:
    file = BytesIO(data)
    _read_table(file, unpack(file, "<10xB2x")[0], _GREYS)
    extensions = _read_blocks(file, _GREYS)[2]
    starts, ends = [0, *(each.end for each in extensions)], [*(each.start for each in extensions), file.tell()]
    picture = b"".join(data[start:end] for start, end in zip(starts, ends, strict=True))
    return b"".join([picture.removesuffix(b";"), *_pack_metadata(metadata), b";"])


def _pack_metadata(metadata: Metadata, mark: str = "") -> Iterator[bytes]:
    for text in filter(None, (metadata.text.get("Comment"), mark)):
        comment = text.encode(errors="replace")
        pieces = (comment[start : start + 255] for start in range(0, len(comment), 255))
        yield b"!\xfe" + b"".join(bytes([len(piece)]) + piece for piece in pieces) + b"\0"
    yield from (block.data for block in metadata.blocks())


def _read_frame(file: BinaryIO, control: bytes, shared_palette: Array) -> _Frame:
    control_flags, delay, key = struct.unpack_from("<BHB", control.ljust(4, b"\0"))
    left, top, width, height, flags = unpack(file, "<4HB")
    palette = _read_table(file, flags, shared_palette)
    if has_key := bool(control_flags & 1):
        palette = np.pad(palette, ((0, max(0, key + 1 - len(palette))), (0, 1)))
        palette[:, 3] = np.where(np.arange(len(palette)) == key, 0, 255)
    start = file.tell()
    take(file, 1)  # the size of the first codes
    _read_pieces(file)
    disposal, interlaced = _DISPOSALS.get(control_flags >> 2 & 7, "keep"), flags & _INTERLACED
    return _Frame(left, top, width, height, has_key, disposal, 10.0 * delay, palette, interlaced, start, file.tell())


def adapt(image: Raster, suffix: str, options: WriteOptions) -> Raster:
    image = fitting.fitted(image, _ABILITIES, options)
    if image.picture.animation and len(_delays(image)) < len(image.picture.animation.durations):
        image = image.noting("frames-dropped", "frames are left out to keep the pace, as GIF shows at most 50 a second")
    if "S" not in image.axes:
        return image
    if image.labels:
        raise ResizeError("GIF would change labels that are colours; use .png or .tif")
    if image.format == "gif":
        return image
    kept = "256 colours and no partial transparency" if image.alpha else "256 colours"
    return image.noting("colours-reduced", f"GIF keeps {kept}")


def _delays(image: Raster) -> dict[int, int]:
    """Return the milliseconds of each frame to write, by its number. A frame that would come too soon is left out."""
    durations = fitting.whole_durations(image, 10)
    # A GIF plays as it did, and frames that have no duration have no pace to keep.
    if image.format == "gif" or not any(durations):
        return dict(enumerate(durations))
    delays, shown = {0: 0}, 0
    for number, duration in enumerate(durations):
        if delays[shown] >= _SHORTEST_DELAY:
            shown = number
        delays[shown] = delays.get(shown, 0) + duration
    return delays | {shown: max(delays[shown], _SHORTEST_DELAY)}


def encoder_memory(image: Raster, options: WriteOptions, threads: int) -> float:
    return fitting.pixel_counts(image)[0] * (55 if "S" in image.axes else 2)


def write(image: Raster, destination: Destination, options: WriteOptions, resources: Resources) -> None:
    file = destination.open()
    file.write(struct.pack("<6sHHB2x", b"GIF89a", image.size["X"], image.size["Y"], 0x70))
    if image.picture.animation and image.picture.animation.plays != 1:
        repeats = min(max(image.picture.animation.plays - 1, 0), 65535)
        file.write(b"!\xff\x0bNETSCAPE2.0\3\1" + struct.pack("<Hx", repeats))
    mark = reading.LABELS_IN_TEXT if image.labels and not options.strip and not image.picture.animation else ""
    file.writelines(_pack_metadata(image.metadata, mark))
    delays = _delays(image)
    for (indices, palette), duration in zip(_indexed_frames(image, delays), delays.values(), strict=True):
        frame = PIL.Image.fromarray(indices)
        frame.putpalette(palette[:256, :3].tobytes().ljust(3 * (int(indices.max()) + 1), b"\0"))
        keys = np.flatnonzero(palette[:256, 3:] == 0)
        settings = {"duration": min(duration, 655350), "disposal": 2 if image.alpha else 1}
        if keys.size:
            settings["transparency"] = int(keys[0])
        file.writelines(GifImagePlugin.getdata(frame, (0, 0), include_color_table=True, **settings))
    file.write(b";")


def _indexed_frames(image: Raster, numbers: Container[int]) -> Iterator[tuple[Array, Array]]:
    """Yield the indices and the palette of the frames that have these numbers."""
    previous = None
    frames = image.samples.pieces(image.samples.shape[1:] if image.picture.animation else image.samples.shape)
    for pixels in (frame for number, frame in enumerate(frames) if number in numbers):
        if pixels.ndim == 2:
            yield pixels, _GREYS if image.picture.palette is None else image.picture.palette
        elif image.alpha:
            yield _keyed(pixels[..., [0, 0, 0] if image.colour == "grey" else [0, 1, 2]], pixels[..., -1] >= 128)
        elif previous is None:
            yield _quantised(pixels, 256)
        else:  # what has not changed shows through, which saves both bytes and colours
            yield _keyed(pixels, (pixels != previous).any(axis=2))
        previous = pixels


def _keyed(colours: Array, visible: Array) -> tuple[Array, Array]:
    indices, palette = np.zeros(visible.shape, np.uint8), np.zeros((0, 3), np.uint8)
    if visible.any():
        (indices[visible],), palette = _quantised(colours[visible][np.newaxis], 255)
    indices[~visible] = len(palette)
    return indices, np.pad(np.pad(palette, ((0, 0), (0, 1)), constant_values=255), ((0, 1), (0, 0)))


def _quantised(colours: Array, count: int) -> tuple[Array, Array]:
    """Return indices and a palette from median cut, which is exact when there are few enough colours."""
    quantised = PIL.Image.fromarray(colours).quantize(count, dither=PIL.Image.Dither.NONE)
    return np.asarray(quantised), np.array(quantised.getpalette(), np.uint8).reshape(-1, 3)[:count]
