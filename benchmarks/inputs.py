"""Made-up inputs that compress like real ones: flat pictures would flatter the codecs."""

import struct
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import PIL.ImageCms
from PIL.ExifTags import Base

from resizecli import imresize, imresize3

Array = np.ndarray
CORPUS = Path(__file__).parent.parent.parent / "shared/corpus"
ATLAS = CORPUS / "volumes/bench/labels_allen.nii.gz"
PHONE_PHOTO = CORPUS / "photos/dog_exif_extended_xmp_icc.jpg"

PORTRAIT = 6  # the orientation tag of a phone that is held upright
P3_PRIMARIES = {
    b"rXYZ": (0.51512, 0.24120, -0.00105),
    b"gXYZ": (0.29198, 0.69225, 0.04189),
    b"bXYZ": (0.15710, 0.06657, 0.78407),
}


def is_at_hand(path: Path) -> bool:
    """Whether this file of the outside test data is there. If not, say so."""
    if not path.exists():
        print(f"Passed over the rows that need {path}.", file=sys.stderr)
    return path.exists()


@cache
def photo(width: int, height: int) -> Array:
    """Detail at every scale, colours that vary slowly, and sensor noise. As PNG it takes about 12 bits a pixel."""
    random = np.random.default_rng(width)
    values = 120 + random.standard_normal((height, width, 3), np.float32) * 1.5
    for octave in range(1, 9):
        shape = (max(2, height >> octave), max(2, width >> octave), 3 if octave > 4 else 1)
        values += imresize(random.standard_normal(shape, np.float32) * (2 + 2.5 * octave), size=(height, width))
    return values.clip(0, 255).astype(np.uint8)


def mixed_photos(count: int, shortest: int, longest: int) -> Iterator[Array]:
    """Parts of one large photo. If the range has room for them, no two have the same size."""
    whole, random, sides = photo(2040 + longest, 1356 + longest), np.random.default_rng(0), longest - shortest + 1
    for size in random.choice(sides**2, count, replace=count > sides**2):
        (height, width), (top, left) = np.add(divmod(size, sides), shortest), random.integers(0, (1356, 2040))
        yield whole[top : top + height, left : left + width].copy()


def cut_out(width: int, height: int) -> Array:
    """An RGBA photo of one opaque subject with a ragged, soft edge, in empty surroundings."""
    y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    angle = np.arctan2(y, x)
    depth = 0.75 + 0.1 * np.sin(5 * angle) + 0.02 * np.sin(41 * angle) - np.hypot(x, y)
    return np.dstack([photo(width, height), (255 * (100 * depth).clip(0, 1)).astype(np.uint8)])


def display_p3() -> bytes:
    """The profile of Display P3, which is sRGB's with other primaries."""
    srgb = PIL.ImageCms.ImageCmsProfile(PIL.ImageCms.createProfile("sRGB")).tobytes()
    profile = bytearray(srgb.replace("sRGB built-in".encode("utf-16-be"), "P3 of a phone".encode("utf-16-be")))
    for tag, primary in P3_PRIMARIES.items():
        (start,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, start + 8, *(round(65536 * value) for value in primary))
    return bytes(profile)


def write_photo(path: Path, size: tuple[int, int], orientation: int | None = None, profile: bytes = b"") -> Path:
    exif = PIL.Image.Exif()
    exif.update({Base.Make: "A phone"} | ({Base.Orientation: orientation} if orientation else {}))
    PIL.Image.fromarray(photo(*size)).save(path, quality=92, exif=exif, icc_profile=profile)
    return path


def write_scan(path: Path, array: Array, affine: Array) -> Path:
    image = nibabel.Nifti1Image(array, affine)
    image.set_qform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    nibabel.save(image, path)
    return path


def organs(shape: tuple[int, int, int]) -> Array:
    """A label map of a few dozen smooth regions in a body, with background round it."""
    scores = np.random.default_rng(0).standard_normal((40, 10, 10, 5), np.float32)
    x, y = np.ogrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]
    labels = imresize3(scores, size=shape, axes=(1, 2, 3), kernel="linear", argmax_axis=0)
    return labels * ((x / 0.8) ** 2 + (y / 0.55) ** 2 < 1)[..., None]


def atlas() -> Array:
    """The Allen Institute's atlas of the human brain, from the outside test data."""
    return np.asarray(nibabel.load(ATLAS).dataobj)


@cache
def ct(shape: tuple[int, int, int] = (512, 512, 300)) -> Array:
    """A body with organs and noise in air, inside a round field of view."""
    random = np.random.default_rng(0)
    x, y = np.ogrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]
    tissue = imresize3(random.standard_normal((24, 24, 12), np.float32) * 120, size=shape)
    values = np.where(((x / 0.8) ** 2 + (y / 0.55) ** 2 < 1)[..., None], tissue, np.float32(-1000))
    values += random.standard_normal(shape, np.float32) * 12
    values[x**2 + y**2 > 1] = -1024
    return values.astype(np.int16)
