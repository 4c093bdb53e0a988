"""The formats that are read and written, and those that are refused by name. Importing this loads no codec."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from resizecli.messages import ResizeError

GZIP_MAGIC = b"\x1f\x8b"


class UsualSuffix(str):
    """The suffix that a format's name stands for. Unlike one that was typed, it agrees with all the format's others."""


class Format(NamedTuple):
    """A format's facts. Its code is in `module`, which is imported on first use and has:

    read(path, options) -> Raster
        From headers alone. Bad data is refused with a ResizeError, then or when the samples are read.
    adapt(image, suffix, options) -> Raster
        What the format can hold of an image, with a note for each loss, or a ResizeError. `suffix` is in lower case.
    write(image, destination, options, resources)
        Writes an adapted image. The bytes depend on neither the threads nor the regions.
    encoder_memory(image, options, threads) -> float
        The bytes that writing takes beside the samples. It is needed only if `writes_in_order` is False.
    plan_write(image, options, resources, disk) -> WritePlan
        What writing takes, given a first guess at the file's size. It is needed only with `plans_own_write`.
    with_metadata(data, metadata) -> bytes
        A file's compressed picture, with this metadata in place of all its own. It is needed only with `copied_to`.

    The module of a store has these too:

    read(root, options, part) -> Raster
        `root` may be a URL, and `part` the path of one image among those of `images_in(root)`.
    is_store(root) -> bool, pack(folder, file)
        `pack` makes one file of a finished store, for a name with one of the `decisive_suffixes`.
    finish_collection(source, contents, options) -> list[Note]
        Writes what holds a store's several images together, once they are all there.
    check_replaceable(folder, in_place, images), check_nothing_lost(folder, image, options)
        Each raises a ResizeError if replacing a store, by anything or by this image, would delete more than one image.
    write_regions(image, options, assignment, resources) -> list[Note]
        Writes a part of the store, in any process.
    """

    name: str
    module: str
    suffixes: tuple[str, ...]
    signature: bytes  # a pattern that the file's first bytes match; empty for a store, which is known by its name
    precedence: int = 1  # when several signatures match, the lowest wins
    signature_optional: bool = False
    signature_weak: bool = False  # other files start so too, so a search reads the header of one that lacks the suffix
    data_suffixes: tuple[str, ...] = ()  # of files that hold bare samples, and so have no signature
    may_be_gzipped: bool = False
    has_parts: bool = False  # an image may be several files, such as a header and its data
    may_be_no_image: bool = False  # it holds any array, such as a caption's embedding
    reads_folders: bool = False  # a folder of its files is one image
    folder_markers: tuple[str, ...] = ()  # a folder that holds a file of such a name is a store: one image
    extra: tuple[str, str, str] | None = None  # our extra that it needs, the library in that, and its oldest version
    found_by_signature: tuple[str, ...] = ()  # suffixes that other programs use too, so a search checks the signature
    decisive_suffixes: tuple[str, ...] = ()  # of its files that start as another format's do, and are known by name
    borrowed_suffixes: tuple[str, ...] = ()  # suffixes that its files have too, but which stand for another format

    written_as: str | None = None  # for a format that is only read, the suffix of its outputs
    fallbacks: tuple[str, ...] = ()  # the suffixes that are tried in turn for a result that `written_as` cannot hold
    settings: tuple[str, ...] = ()  # which of the `WriteOptions` from `quality` to `zarr_version` its writer takes
    tile_settings: tuple[str, ...] = ()  # those that it takes only together with `pyramid` or `chunks`
    writes_in_order: bool = False  # its writer takes the samples slab by slab, and not all at once
    plans_own_write: bool = False  # it cuts the samples in its own way, such as into tiles
    keeps_samples: bool = False  # whatever it accepts, it gives back exactly
    copied_to: Literal["any suffix", "its own suffix"] | None = None  # if its unchanged samples need no encoding
    uncompressed_suffixes: tuple[str, ...] = ()
    preferred_suffix: str | None = None  # for the format's name in --format, if that is not the first suffix
    suffix_by_content: Callable[[bytes], str] | None = None  # from its first two bytes, for a file that has no suffix

    def shares(self, name: str) -> bool:
        """Tell whether a name has one of its suffixes that other programs use too."""
        return bool(self.found_by_signature) and name.lower().endswith(self.found_by_signature)

    def settings_taken(self, *, tiled: bool) -> tuple[str, ...]:
        """Return the settings that its writer takes, with or without `pyramid` or `chunks`."""
        return self.settings + self.tile_settings if tiled else self.settings


_MRC = (".mrc", ".mrcs", ".map", ".rec", ".st", ".ali", ".ccp4")
# Linkers, source maps, Philips scanners, Smalltalk and Ada use these too.
_SHARED_BY_MRC = (".map", ".rec", ".st", ".ali")
# The only plugins that are used, with how their files start. None of them runs another program, as that of EPS does.
PILLOW_PLUGINS = {
    "Blp": rb"BLP[12][\0\x01]\0\0\0",
    "Dcx": rb"\xb1\x68\xde\x3a",
    "Dds": rb"DDS \x7c\0\0\0",
    "Dib": rb"[\x28\x34\x38\x6c\x7c]\0\0\0..\0\0..(?:\0\0|\xff\xff)\x01\0[\x01\x04\x08\x10\x18\x20]\0[\0-\x03]\0\0\0",
    "Ftex": rb"FTEX.\0\0\0",
    "Gbr": rb"\0\0..\0\0\0\x02.{12}GIMP",
    "Icns": rb"icns[\0-\x08]",
    "Im": rb"Image type: [^\n]+ image\r?\n",
    "Msp": rb"(?:DanM|LinS).{22}\0{6}",
    "Pcx": rb"\x0a[\0\x02-\x05]\x01[\x01\x02\x04\x08].{61}[\x01-\x04]",
    "Pixar": rb"\x80\xe8\0\0.{420}[\x08\x0e\x0f]\0",
    "Qoi": rb"qoif.{8}[\x03\x04]",
    "Sgi": rb"\x01\xda[\0\x01][\x01\x02]\0[\x01-\x03]",
    "Sun": rb"\x59\xa6\x6a\x95",
    # TGA has no signature. This is its usual header, and the others are known only by their suffix.
    "Tga": rb".(?:\0[\x02\x03\x0a\x0b]\0{4}[\0\x18\x20]|\x01[\x01\x09]\0\0.[\0\x01][\x10\x18\x20])\0{4}"
    rb"(?:(?!\0\0)..){2}(?:[\x08\x18][\0\x20]|[\x10\x20][\0\x01\x08\x20\x21\x28])",
    "Xbm": rb"\s*(?:/\*(?:(?!\*/).)*\*/\s*)*+#define \S*width +\d+\s+#define \S*height .{0,300}_bits\[\] = {",
    "Xpm": rb"/\* XPM \*/",
    "XVThumb": rb"P7 332\n",
}
# Other programs use these too, such as for bigWig's tracks, Gerber's circuit boards and Windows' patches.
_SHARED_BY_RASTERS = (
    *(".blp", ".bw", ".dcx", ".dds", ".dib", ".ftc", ".ftu", ".gbr", ".icb"),
    *(".im", ".msp", ".pxr", ".ras", ".rgb", ".rgba", ".sun", ".vda", ".vst"),
)
_SHARED_BY_SLIDES = (".svs", ".ndpi", ".scn", ".bif", ".qptiff", ".vms", ".vmu")

FORMATS = [
    Format(
        "avif",
        module="resizecli.formats.pictures.avif",
        suffixes=(".avif", ".avifs"),
        signature=rb"....ftyp(....){0,8}avi[fs]",
        settings=("quality",),
        copied_to="any suffix",
    ),
    Format(
        "bmp",
        module="resizecli.formats.pictures.bmp",
        suffixes=(".bmp",),
        signature=rb"BM.{12}[\x0c\x10\x28\x34\x38\x40\x6c\x7c]\0\0\0",
        uncompressed_suffixes=(".bmp",),
    ),
    Format(
        "dicom",
        module="resizecli.formats.dicom.reader",
        suffixes=(".dcm", ".dicom", ".ima"),
        # Old files have no preamble. They start with a group's length, the character set, image type or SOP class.
        signature=rb".{128}DICM|[\x02\x08]\0\0\0(?:UL\x04\0|\x04\0\0\0)....[\x02\x08]\0[\x01-\x18]\0"
        rb"|\x08\0[\x05\x08\x16]\0(?:CS.\0|UI.\0|.\0\0\0)[ -~]{2}",
        precedence=0,  # its preamble may be a TIFF header
        signature_optional=True,
        reads_folders=True,
        extra=("dicom", "pydicom", "3.0.1"),
        written_as=".nii.gz",
        has_parts=True,
    ),
    Format(
        "exr",
        module="resizecli.formats.pictures.exr",
        suffixes=(".exr",),
        signature=rb"\x76\x2f\x31\x01",
        extra=("exr", "OpenEXR", "3.5.5"),
    ),
    Format(
        "gif",
        module="resizecli.formats.pictures.gif",
        suffixes=(".gif",),
        signature=rb"GIF8[79]a",
        copied_to="any suffix",
    ),
    Format(
        "heif",
        module="resizecli.formats.pictures.heif",
        suffixes=(".heic", ".heif", ".hif"),
        signature=rb"....ftyp(....){0,8}(he[iv][cxms]|mif1)",
        precedence=2,  # an AVIF has the brand mif1 too
        extra=("heif", "pillow_heif", "1.9"),
        written_as=".jpg",
        fallbacks=(".png", ".webp", ".avif", ".tif"),
    ),
    Format(
        "ico",
        module="resizecli.formats.pictures.ico",
        suffixes=(".ico", ".cur"),
        signature=rb"\0\0[\x01\x02]\0[^\0]\0",
        signature_weak=True,
        found_by_signature=(".cur",),
        written_as=".png",
    ),
    Format(
        "jpeg",
        module="resizecli.formats.pictures.jpeg",
        suffixes=(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
        signature=rb"\xff\xd8\xff",
        settings=("quality",),
        copied_to="any suffix",
    ),
    Format(
        "jpeg2000",
        module="resizecli.formats.pictures.jpeg2000",
        suffixes=(".jp2", ".j2k"),
        signature=rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
        settings=("quality",),
        copied_to="its own suffix",
    ),
    Format(
        "jpeg-ls",
        module="resizecli.formats.pictures.jpegls",
        suffixes=(".jls",),
        signature=rb"\xff\xd8\xff(?:\xf7|\xe8..SPIFF\0.{14}\x06)",  # its frame, or a SPIFF header that announces one
        precedence=0,  # it starts as a JPEG does
        signature_optional=True,
        written_as=".png",
    ),
    Format(
        "jpegxl",
        module="resizecli.formats.pictures.jpegxl",
        suffixes=(".jxl",),
        signature=rb"\xff\x0a|\0\0\0\x0cJXL ",
        signature_weak=True,
        settings=("quality", "compression"),
        copied_to="any suffix",
    ),
    Format(
        "metaimage",
        module="resizecli.formats.volumes.metaimage",
        suffixes=(".mha", ".mhd"),
        signature=rb"\s*(ObjectType|NDims|Comment)\s*[=:]",
        signature_optional=True,
        signature_weak=True,
        settings=("compression",),
        writes_in_order=True,
        keeps_samples=True,
        has_parts=True,
    ),
    Format(
        "mgh",
        module="resizecli.formats.volumes.mgh",
        suffixes=(".mgz", ".mgh"),
        signature=rb"\0\0[\0-\x05]\x01\0\0",
        signature_weak=True,
        may_be_gzipped=True,
        settings=("compression",),
        writes_in_order=True,
        keeps_samples=True,
        uncompressed_suffixes=(".mgh",),
        suffix_by_content=lambda start: ".mgz" if start == GZIP_MAGIC else ".mgh",
    ),
    Format(
        "mrc",
        module="resizecli.formats.volumes.mrc",
        suffixes=(*_MRC, *(f"{suffix}.gz" for suffix in _MRC)),
        # The mode, and then the word MAP. Old files lack that, and are known by their axis order.
        signature=rb".{12}(?:.\0\0\0|\0\0\0.)(?:.{192}MAP|.{48}(?:(?:[\1-\3]\0\0\0){3}|(?:\0\0\0[\1-\3]){3}))",
        signature_weak=True,
        may_be_gzipped=True,
        extra=("mrc", "mrcfile", "1.5.4"),
        found_by_signature=(*_SHARED_BY_MRC, *(f"{suffix}.gz" for suffix in _SHARED_BY_MRC)),
        settings=("compression",),
        writes_in_order=True,
        keeps_samples=True,
        uncompressed_suffixes=_MRC,
        suffix_by_content=lambda start: ".mrc.gz" if start == GZIP_MAGIC else ".mrc",
    ),
    Format(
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
        has_parts=True,
    ),
    Format(
        "npy",
        module="resizecli.formats.volumes.npy",
        suffixes=(".npy",),
        signature=rb"\x93NUMPY",
        may_be_no_image=True,
        writes_in_order=True,
        keeps_samples=True,
        uncompressed_suffixes=(".npy",),
    ),
    Format(
        "nrrd",
        module="resizecli.formats.volumes.nrrd",
        suffixes=(".nrrd", ".nhdr"),
        signature=rb"NRRD00[0.]",
        settings=("compression",),
        writes_in_order=True,
        keeps_samples=True,
        has_parts=True,
    ),
    Format(
        "pam",
        module="resizecli.formats.pictures.pnm",
        suffixes=(".pam",),
        signature=rb"P7\s+(WIDTH|HEIGHT|DEPTH|MAXVAL|TUPLTYPE|#)",
        signature_weak=True,
        found_by_signature=(".pam",),
        written_as=".png",
        fallbacks=(".tif",),
    ),
    Format(
        "png",
        module="resizecli.formats.pictures.png",
        suffixes=(".png", ".apng"),
        signature=rb"\x89PNG\r\n\x1a\n",
        settings=("compression",),
        keeps_samples=True,
    ),
    Format(
        "pnm",
        module="resizecli.formats.pictures.pnm",
        suffixes=(".pnm", ".ppm", ".pgm", ".pbm", ".pfm"),
        signature=rb"P[1-6Ff]\s",
        signature_weak=True,
        writes_in_order=True,
        keeps_samples=True,
        uncompressed_suffixes=(".pnm", ".ppm", ".pgm", ".pfm"),
        suffix_by_content=lambda start: ".pfm" if start in (b"PF", b"Pf") else ".pnm",
    ),
    Format(
        "psd",
        module="resizecli.formats.pictures.psd",
        suffixes=(".psd", ".psb"),
        signature=rb"8BPS\0[\x01\x02]",
        written_as=".png",
        fallbacks=(".tif",),
    ),
    Format(
        "radiance",
        module="resizecli.formats.pictures.radiance",
        suffixes=(".rgbe", ".xyze", ".pic"),
        borrowed_suffixes=(".hdr",),
        signature=rb"#\?(RADIANCE|RGBE)|#\?.*\nFORMAT=32-bit_rle_",
        found_by_signature=(".pic",),
        written_as=".tif",
    ),
    Format(
        "raster",
        module="resizecli.formats.pictures.raster",
        suffixes=(".tga", ".icns", ".pcx", ".qoi", ".sgi", ".xbm", ".xpm", *_SHARED_BY_RASTERS),
        signature=b"|".join(PILLOW_PLUGINS.values()),
        signature_optional=True,
        signature_weak=True,
        found_by_signature=_SHARED_BY_RASTERS,
        written_as=".png",
        fallbacks=(".tif",),
    ),
    Format(
        "slide",
        module="resizecli.formats.tiff.slides",
        suffixes=(*_SHARED_BY_SLIDES, ".mrxs", ".svslide"),
        signature=rb"II[*+]\0|MM\0[*+]|(\xef\xbb\xbf)?\s*\[(Uncompressed )?Virtual Microscope Specimen\]",
        precedence=2,  # by its contents alone, it is a TIFF
        found_by_signature=_SHARED_BY_SLIDES,
        decisive_suffixes=(".mrxs", ".svslide"),  # the first is a JPEG of the slide, and the second a database
        written_as=".tif",
        has_parts=True,
    ),
    Format(
        "tiff",
        module="resizecli.formats.tiff",
        suffixes=(".tif", ".tiff", ".ome.tif", ".ome.tiff"),
        signature=rb"II[*+]\0|MM\0[*+]",
        settings=("compression", "pyramid", "chunks"),
        tile_settings=("quality",),
        writes_in_order=True,
        keeps_samples=True,
        plans_own_write=True,
    ),
    Format(
        "webp",
        module="resizecli.formats.pictures.webp",
        suffixes=(".webp",),
        signature=rb"RIFF....WEBP",
        settings=("quality", "compression"),
        copied_to="any suffix",
    ),
    Format(
        "zarr",
        module="resizecli.formats.zarr",
        suffixes=(".zarr", ".ome.zarr", ".ozx", ".zarr.zip"),
        signature=b"",
        decisive_suffixes=(".ozx", ".zarr.zip"),
        folder_markers=("zarr.json", ".zgroup", ".zarray"),
        extra=("zarr", "tensorstore", "0.1.87"),
        settings=("compression", "pyramid", "chunks", "shards", "zarr_version"),
        writes_in_order=True,
        keeps_samples=True,
        plans_own_write=True,
        has_parts=True,
    ),
]


class UnreadError(ResizeError):
    """The file is a picture or volume, but it must be converted before it can be read."""


class Kind(NamedTuple):
    name: str
    converter: str
    suffixes: str  # with spaces between them
    signature: bytes | None = None  # a pattern that the file's first bytes match

    @property
    def refusal(self) -> UnreadError:
        return UnreadError(f"{self.name} files are not read; convert it first, for example with {self.converter}")


_BIO_FORMATS = "Bio-Formats' bfconvert"
_N5 = Kind("N5", "Fiji", ".n5")
# Most camera RAW files are TIFFs whose first picture is a preview. A DNG is known by the tag of its version.
_CAMERA_RAW = Kind(
    "camera RAW",
    "darktable-cli",
    ".3fr .arw .cr2 .cr3 .crw .dcr .dng .erf .iiq .kdc .mef .mos .mrw .nef .nrw .orf .pef .raf .rw2 .rwl .sr2 .srf "
    ".srw .x3f",
    rb"II\*\0....CR\x02|....ftypcrx |FUJIFILMCCD-RAW|IIR[OS]\x08\0|MMOR\0\0|IIU\0[\x08\x18]\0"
    rb"|II\*\0.*\x12\xc6\x01\0\x04\0\0\0|MM\0\*.*\xc6\x12\0\x01\0\0\0\x04",
)
_KINDS = (
    _CAMERA_RAW,
    _N5,
    Kind("HDF5", "h5py and numpy.save", ".h5 .hdf5 .hdf .he5", rb"\x89HDF\r\n\x1a\n"),
    Kind("Imaris", _BIO_FORMATS, ".ims"),
    Kind("CZI", _BIO_FORMATS, ".czi", rb"ZISRAWFILE\0"),
    Kind("ZVI", _BIO_FORMATS, ".zvi"),
    Kind("ND2", _BIO_FORMATS, ".nd2", rb"\xda\xce\xbe\x0a"),
    Kind("LIF", _BIO_FORMATS, ".lif", rb"\x70\0\0\0....\x2a....[<L]\0"),  # also its .lof, a suffix that LaTeX uses
    Kind("Olympus", _BIO_FORMATS, ".oib .oif .oir .vsi"),
    Kind("DigitalMicrograph", "IMOD's dm2mrc", ".dm3 .dm4"),
    Kind("EER", "RELION's relion_convert_to_tiff", ".eer"),
    Kind("iSyntax", "isyntax2raw", ".isyntax"),
    Kind("FITS", "Astropy and numpy.save", ".fits .fts .fits.gz .fits.fz", rb"SIMPLE  = {20}T"),
    Kind("ENVI", "gdal_translate", "", rb"ENVI *\r?\n\s*[\w ]+="),
    Kind("ECW", "gdal_translate", ".ecw"),
    Kind("NITF", "gdal_translate", ".ntf .nitf", rb"NITF0\d\.\d{4}"),
    Kind("MINC", "mnc2nii", ".mnc .mnc.gz"),
    Kind("AFNI", "3dAFNItoNIFTI", ".head .brik .brik.gz"),
    Kind("MRtrix", "mrconvert", ".mih .mif.gz", rb"mrtrix image *\r?\n"),
    Kind("PAR/REC", "dcm2niix", "", rb"# === DATA DESCRIPTION FILE"),
    Kind("ECAT", "dcm2niix", "", rb"MATRIX7\d.{0,5}\0"),
    Kind("GIPL", "SimpleITK", ".gipl .gipl.gz"),
    Kind("VTK image", "3D Slicer", ".vti", rb"# vtk DataFile.{0,400}DATASET\s+STRUCTURED_POINTS"),
    Kind("DPX", "oiiotool", ".dpx", rb"(SDPX|XPDS)....V\d"),
    Kind("JPEG XR", "JxrDecApp", ".jxr .wdp .hdp", rb"II\xbc\x01"),
    Kind("Photo CD", "ImageMagick", "", rb".{2048}PCD_IPI"),  # Pillow reads only a small copy
    Kind("XCF", "GIMP", ".xcf", rb"gimp xcf (file|v\d{3})\0"),
)
_BY_SUFFIX = {suffix: kind for kind in _KINDS for suffix in kind.suffixes.split()}


def by_name(name: str) -> Kind | None:
    """Return the kind that a name's suffix stands for."""
    endings = ("." + ".".join(name.lower().split(".")[1:][-parts:]) for parts in (2, 1))
    return next(filter(None, map(_BY_SUFFIX.get, endings)), None)


def by_signature(start: bytes) -> Kind | None:
    """Return the kind of a file that starts with these bytes."""
    return next((kind for kind in _KINDS if kind.signature and re.match(kind.signature, start, re.DOTALL)), None)


def of_folder(folder: Path) -> Kind | None:
    """Return the kind of a folder that is one image."""
    if by_name(folder.name) is _N5:
        return _N5
    if os.path.isfile(attributes := os.path.join(folder, "attributes.json")):
        with suppress(OSError), open(attributes, "rb") as file:
            return _N5 if re.search(rb'"(n5|blockSize)"\s*:', file.read(4096)) else None
    return None
