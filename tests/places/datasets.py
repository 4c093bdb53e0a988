"""Small datasets, and archives of them as the standard library writes and reads them."""

import io
import json
import tarfile
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image

import resizecli
from tests.batch.running import contents
from tests.formats.dicom_support import write_slices
from tests.support import noise, save_picture


def encoded(seed, format="PNG", shape=(24, 32, 3)):
    file = io.BytesIO()
    PIL.Image.fromarray(noise(shape, "uint8", seed)).save(file, format)
    return file.getvalue()


def samples(count, start=0):
    """The members of a WebDataset shard, in an order that sorting would change."""
    members = {}
    for number in reversed(range(start, start + count)):
        members[f"{number:05}.txt"] = f"caption {number}".encode()
        members[f"{number:05}.jpg"] = encoded(number, "JPEG")
        members[f"{number:05}.json"] = json.dumps({"id": number}).encode()
    return members


def mixed_tree(folder):
    """Write inputs that need other files, or their names, to be read rightly. Return all the files."""
    folder = Path(folder)
    save_picture(folder / "a b#%41?é.png", noise((24, 32, 3), "uint8"))
    save_picture(folder / "masks/1.png", np.kron(noise((6, 8), "bool"), np.ones((4, 4), bool)).astype("uint8") * 255)
    save_picture(folder / "maps/sheet.png", noise((24, 32), "uint8", 2))
    (folder / "maps/sheet.pgw").write_text("2\n0\n0\n-2\n100\n200\n")
    (folder / "no_suffix").write_bytes(encoded(3))
    (folder / "notes.pdf").write_bytes(b"%PDF-1.4 no picture")
    (folder / "scans").mkdir()
    scan = nibabel.Nifti1Image(noise((8, 10, 6), "int16"), np.diag([1.0, 1, 2, 1]))
    for name in ("pair.hdr", "detached.nhdr", "1.2.3.mhd", "store.zarr", "zipped.ozx"):
        resizecli.open(scan).save(folder / "scans" / name)
    header = (folder / "scans/detached.nhdr").read_text()
    (data,) = folder.glob("scans/detached.nhdr.*")
    (folder / "odd").mkdir()
    (folder / "odd/other.nhdr").write_text(header.replace(data.name, "samples.bin"))
    (folder / "odd/samples.bin").write_bytes(data.read_bytes())
    (folder / "bids/sub-1/dwi").mkdir(parents=True)
    nibabel.Nifti1Image(noise((8, 10, 6, 2), "int16"), scan.affine).to_filename(
        folder / "bids/sub-1/dwi/sub-1_dwi.nii.gz"
    )
    (folder / "bids/sub-1/dwi/sub-1_dwi.bvec").write_text("0 1\n0 0\n0 0\n")
    (folder / "bids/dwi.bval").write_text("0 1000\n")
    (folder / "bids/dwi.json").write_text('{"EchoTime": 0.1, "PatientName": "Doe"}')
    (folder / "bids/dataset_description.json").write_text('{"Name": "x", "BIDSVersion": "1.9.0"}')
    slices = sorted(write_slices(folder / "export/A", noise((6, 8, 8), "int16")).iterdir())
    (folder / "export/B").mkdir()
    for number, path in enumerate(slices):  # The series goes on in a second folder, and its files have no suffix.
        path.rename(folder / "export" / "AB"[number >= 3] / f"IM{number}")
    return contents(folder)


def tar_bytes(members, mode="w", **options):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode, **options) as archive:
        for name, data in members.items() if isinstance(members, dict) else members:
            info = data if isinstance(data, tarfile.TarInfo) else tarfile.TarInfo(name)
            info.name, info.mtime, info.uname = name, 1_700_000_000, "jane"
            if info is not data:
                info.size = len(data)
            archive.addfile(info, None if info is data else io.BytesIO(data))
    return file.getvalue()


def pack(path, members):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
    else:
        packer = {".gz": "gz", ".tgz": "gz", ".bz2": "bz2", ".xz": "xz"}.get(path.suffix.lower(), "")
        path.write_bytes(tar_bytes(members, f"w:{packer}"))
    return path


def members_of(archive):
    """Return the members of an archive, which is a path or bytes, in their order."""
    file = io.BytesIO(archive if isinstance(archive, bytes) else Path(archive).read_bytes())
    if file.getvalue().startswith(b"PK"):
        with zipfile.ZipFile(file) as opened:
            return {name: opened.read(name) for name in opened.namelist()}
    with tarfile.open(fileobj=file) as opened:
        return {info.name: opened.extractfile(info).read() for info in opened}


def write_files(folder, files):
    for name, data in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return Path(folder)
