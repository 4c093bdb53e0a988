"""Make a study of scans with masks, four of which have a fault: python samples/study.py FOLDER"""

import sys
from pathlib import Path

import nibabel
import numpy as np

FAULTS = {17: "empty mask", 58: "shifted mask", 101: "wrong spacing", 163: "damaged file"}


def case(random, side):
    """Return a CT of a trunk with an organ, a lesion in that, and a spine; its labels; and its affine."""
    shape = np.array([side, side, round(side * random.uniform(0.3, 0.6))])
    spacing = np.array([*[random.uniform(300, 400) / side] * 2, random.choice([480, 640]) / side])
    x, y, z = np.ogrid[tuple(slice(-1, 1, length * 1j) for length in shape)]

    def ellipsoid(centre, radii):
        return sum(((axis - at) / radius) ** 2 for axis, at, radius in zip((x, y, z), centre, radii, strict=True)) < 1

    centre = np.array([0.3, 0.1, 0]) + random.uniform(-0.1, 0.1, 3)
    organ, lesion = (
        ellipsoid(centre, (0.4, 0.33, 0.6)),
        ellipsoid(centre + random.uniform(-0.1, 0.1, 3), (0.13, 0.13, 0.2)),
    )
    trunk, spine = ellipsoid((0, 0, 0), (0.9, 0.68, 3)), ellipsoid((0, -0.45, 0), (0.12, 0.12, 9))
    scan = np.select([lesion, organ, spine, trunk], [-150, 200, 700, -50], -1000) + random.normal(0, 25, shape)
    affine = np.diag([*spacing, 1])
    affine[:3, 3] = -shape * spacing / 2
    return scan.astype(np.int16), np.select([lesion, organ], [2, 1]).astype(np.uint8), affine


def write_study(folder, numbers=range(200), side=96):
    for number in numbers:
        scan, labels, affine = case(np.random.default_rng(number), side)
        fault, mask_affine = FAULTS.get(number), affine
        if fault == "empty mask":
            labels[:] = 0
        elif fault == "shifted mask":
            mask_affine = affine + np.outer([-60, 0, 0, 0], [0, 0, 0, 1])
        elif fault == "wrong spacing":  # A converter has lost the distance between the slices.
            affine[2, 2] = 1
        paths = Path(folder, f"images/case_{number:03}_0000.nii.gz"), Path(folder, f"labels/case_{number:03}.nii.gz")
        for path, samples, own in zip(paths, (scan, labels), (affine, mask_affine), strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            nibabel.Nifti1Image(samples, own).to_filename(path)
        if fault == "damaged file":
            paths[0].write_bytes(paths[0].read_bytes()[:-2000])


if __name__ == "__main__":
    write_study(sys.argv[1])
