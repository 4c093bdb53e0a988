"""Each format: reading and shrinking beside the field's decoder alone, and saving beside its encoder alone."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import imagecodecs
import mrcfile
import nibabel
import numpy as np
import OpenEXR
import PIL.Image
import pillow_heif
import pyvips
import SimpleITK
import tensorstore
import tifffile

import resizecli
from benchmarks import dicom_series
from benchmarks.file_to_file import SCAN_AFFINE, scratch
from benchmarks.inputs import Array, ct, cut_out, photo
from benchmarks.timing import OURS, Row, race

Writer = Callable[[Path, Array], object]
PICTURE_SIZE, SCAN_SHAPE = (2040, 1356), (512, 512, 60)


def _pillow(mode: str | None = None, **options: Any) -> Writer:
    return lambda path, array: PIL.Image.fromarray(array).convert(mode).save(path, **options)


def _codec(encode: Callable[..., bytes], **options: Any) -> Writer:
    return lambda path, array: path.write_bytes(encode(array, **options))


def _tiff(compression: str | None = None, **options: Any) -> Writer:
    return partial(tifffile.imwrite, compression=compression, **options)


def _interlaced_png(path: Path, array: Array) -> None:
    pyvips.Image.new_from_array(array).pngsave(str(path), interlace=True)


def _heic(path: Path, array: Array) -> None:
    pillow_heif.from_pillow(PIL.Image.fromarray(array)).save(path, quality=60, enc_params={"preset": "ultrafast"})


def _exr(path: Path, array: Array) -> None:
    OpenEXR.File({"compression": OpenEXR.ZIP_COMPRESSION}, {"RGB": array}).write(str(path))


def _nifti(path: Path, array: Array) -> None:
    nibabel.save(nibabel.Nifti1Image(array.T, SCAN_AFFINE), path)


def _itk(path: Path, array: Array, compress: bool = False) -> None:
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(array), path, compress, 1)


def _mrc(path: Path, array: Array) -> None:
    mrcfile.write(path, array, overwrite=True)


def _store(path: Path, **spec: Any) -> dict[str, Any]:
    return {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path)}, **spec}


def _zarr(path: Path, array: Array) -> None:
    grid = {"name": "regular", "configuration": {"chunk_shape": np.minimum(array.shape, 128).tolist()}}
    metadata = {"chunk_grid": grid, "codecs": [{"name": "zstd"}], "dimension_names": ["z", "y", "x"]}
    store = tensorstore.open(_store(path, metadata=metadata), create=True, dtype=array.dtype, shape=array.shape)
    store.result().write(array).result()


def _dicom(syntax: Any = None) -> Writer:
    return lambda path, array: dicom_series.write_series(path, array.T, syntax)


def _read_with_itk(path: Path) -> SimpleITK.Image:
    return SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else path)


DECODERS: dict[str, Callable[[Path], object]] = {
    "imagecodecs": partial(imagecodecs.imread, memmap=False),
    "Pillow": lambda path: PIL.Image.open(path).load(),
    "pillow-heif": lambda path: np.asarray(pillow_heif.open_heif(path)),
    "OpenEXR": lambda path: OpenEXR.File(str(path)),
    "tifffile": tifffile.imread,
    "nibabel": lambda path: np.asarray(nibabel.load(path, mmap=False).dataobj),
    "SimpleITK": _read_with_itk,
    "mrcfile": mrcfile.read,
    "NumPy": np.load,
    "TensorStore": lambda path: tensorstore.open(_store(path)).result().read().result(),
}
SAMPLES: dict[str, Callable[[], Array]] = {
    "rgb": lambda: photo(*PICTURE_SIZE),
    "rgba": lambda: cut_out(*PICTURE_SIZE),
    "deep": lambda: photo(*PICTURE_SIZE) * np.uint16(256) + photo(*PICTURE_SIZE)[::-1],
    "half": lambda: photo(*PICTURE_SIZE) / np.float16(255),
    "scan": lambda: np.ascontiguousarray(ct(SCAN_SHAPE).T),
}
STACK = {"photometric": "minisblack", "metadata": {"axes": "ZYX"}}

# Each case has a file's name, its samples, what writes it, and the decoder.
PICTURES = (
    ("baseline.jpg", "rgb", _pillow(quality=92), "imagecodecs"),
    ("progressive.jpg", "rgb", _pillow(quality=92, progressive=True), "imagecodecs"),
    ("cmyk.jpg", "rgb", _pillow("CMYK", quality=92), "Pillow"),
    ("grey.jpg", "rgb", _pillow("L", quality=92), "imagecodecs"),
    ("rgb.png", "rgb", _pillow(), "imagecodecs"),
    ("rgba.png", "rgba", _pillow(), "imagecodecs"),
    ("16-bit.png", "deep", _codec(imagecodecs.png_encode), "imagecodecs"),
    ("palette.png", "rgb", _pillow("P"), "imagecodecs"),
    ("interlaced.png", "rgb", _interlaced_png, "imagecodecs"),
    ("lossy.webp", "rgb", _pillow(quality=85), "imagecodecs"),
    ("lossless.webp", "rgb", _pillow(lossless=True, method=1, quality=20), "imagecodecs"),
    ("lossy.avif", "rgb", _pillow(speed=9), "Pillow"),
    ("lossy.heic", "rgb", _heic, "pillow-heif"),
    ("lossy.jxl", "rgb", _codec(imagecodecs.jpegxl_encode, distance=1, effort=3), "imagecodecs"),
    ("lossless.jp2", "rgb", _codec(imagecodecs.jpeg2k_encode), "imagecodecs"),
    ("palette.gif", "rgb", _pillow("P"), "imagecodecs"),
    ("rgb.bmp", "rgb", _pillow(), "Pillow"),
    ("rgb.ppm", "rgb", _pillow(), "Pillow"),
    ("half.exr", "half", _exr, "OpenEXR"),
    *(
        (f"{codec or 'raw'}.tif", "rgb", _tiff(codec), "tifffile")
        for codec in (None, "lzw", "zlib", "zstd", "packbits")
    ),
    ("jpeg-tiles.tif", "rgb", _tiff("jpeg", tile=(256, 256)), "tifffile"),
)
VOLUMES = (
    ("raw-stack.tif", "scan", _tiff(**STACK), "tifffile"),
    ("zlib-stack.tif", "scan", _tiff("zlib", **STACK), "tifffile"),
    *((f"ct.{suffix}", "scan", _nifti, "nibabel") for suffix in ("nii", "nii.gz", "mgz")),
    *((f"raw.{suffix}", "scan", _itk, "SimpleITK") for suffix in ("nrrd", "mha")),
    *((f"zlib.{suffix}", "scan", partial(_itk, compress=True), "SimpleITK") for suffix in ("nrrd", "mha")),
    ("ct.mrc", "scan", _mrc, "mrcfile"),
    ("ct.npy", "scan", np.save, "NumPy"),
    ("ct.zarr", "scan", _zarr, "TensorStore"),
    ("DICOM raw", "scan", _dicom(), "SimpleITK"),
    *((f"DICOM {syntax.keyword}", "scan", _dicom(syntax), "SimpleITK") for syntax in dicom_series.ENCODERS),
)
# Each case has a file's name, its samples, our options, and the encoder's name and call with the nearest settings.
WRITTEN = (
    ("rgb.jpg", "rgb", {"quality": 85}, "imagecodecs", _codec(imagecodecs.jpeg8_encode, level=85)),
    ("rgb.png", "rgb", {"compression": 4}, "imagecodecs", _codec(imagecodecs.png_encode, level=4)),
    ("rgba.png", "rgba", {"compression": 4}, "imagecodecs", _codec(imagecodecs.png_encode, level=4)),
    ("16-bit.png", "deep", {"compression": 4}, "imagecodecs", _codec(imagecodecs.png_encode, level=4)),
    ("lossy.webp", "rgb", {"quality": 85}, "Pillow", _pillow(quality=85)),
    ("lossless.webp", "rgb", {}, "Pillow", _pillow(lossless=True, quality=75)),
    ("lossy.avif", "rgb", {"quality": 75}, "Pillow", _pillow(quality=75)),
    ("lossy.jxl", "rgb", {"quality": 90}, "imagecodecs", _codec(imagecodecs.jpegxl_encode, distance=1, effort=5)),
    ("lossless.jp2", "rgb", {}, "imagecodecs", _codec(imagecodecs.jpeg2k_encode)),
    *((f"rgb.{suffix}", "rgb", {}, "Pillow", _pillow()) for suffix in ("gif", "bmp", "ppm")),
    ("half.exr", "half", {}, "OpenEXR", _exr),
    ("raw.tif", "rgb", {"compression": 0}, "tifffile", _tiff()),
    ("zlib.tif", "rgb", {}, "tifffile", _tiff("zlib", compressionargs={"level": 4})),
    ("zlib-stack.tif", "scan", {}, "tifffile", _tiff("zlib", compressionargs={"level": 4}, **STACK)),
    *((f"ct.{suffix}", "scan", {}, "nibabel", _nifti) for suffix in ("nii", "nii.gz", "mgz")),
    *((f"raw.{suffix}", "scan", {"compression": 0}, "SimpleITK", _itk) for suffix in ("nrrd", "mha")),
    ("zlib.nrrd", "scan", {"compression": 1}, "SimpleITK", partial(_itk, compress=True)),
    ("ct.mrc", "scan", {}, "mrcfile", _mrc),
    ("ct.npy", "scan", {}, "NumPy", np.save),
    ("ct.zarr", "scan", {"chunks": 128}, "TensorStore", _zarr),
)


def _shrink(path: Path, scale: str) -> Array:
    return np.asarray(resizecli.open(path).resize(scale=scale))


def _reading(cases: tuple[tuple[str, str, Writer, str], ...], scale: str, rounds: int) -> Iterator[Row]:
    for name, samples, write, peer in cases:
        with scratch() as folder:
            write(folder / name, SAMPLES[samples]())
            contenders = {OURS: partial(_shrink, folder / name, scale), peer: partial(DECODERS[peer], folder / name)}
            yield from race(f"reading and shrinking {name}", contenders, rounds)


def picture_decoders(rounds: int = 3) -> Iterator[Row]:
    return _reading(PICTURES, "1/4", rounds)


def volume_decoders(rounds: int = 2) -> Iterator[Row]:
    return _reading(VOLUMES, "1/4x1/4x1/4", rounds)


def _in_new_folder(parent: Path, name: str, write: Callable[..., object], *arguments: Any, **options: Any) -> None:
    write(Path(tempfile.mkdtemp(dir=parent)) / name, *arguments, **options)


def encoders(rounds: int = 2) -> Iterator[Row]:
    for name, samples, options, peer, write in WRITTEN:
        array = SAMPLES[samples]()
        place = {"axes": "ZYX", "affine": SCAN_AFFINE} if samples == "scan" else {"axes": "YXS"}
        with scratch() as folder:
            contenders = {
                OURS: partial(_in_new_folder, folder, name, resizecli.open(array, **place).save, **options),
                peer: partial(_in_new_folder, folder, name, write, array),
            }
            yield from race(f"writing {name}", contenders, rounds)
