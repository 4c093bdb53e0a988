"""Save small results of the libraries that are too heavy to install for each test run.

Run `python make.py NAME` where that library is installed. NAME.npz then holds, for each case, the input, the
library's result, and as JSON the settings that ask resizecli for the same.
"""

import json
import sys
from pathlib import Path

import numpy as np

random = np.random.default_rng(0)


def lengths(count, longest):
    return [int(random.choice([1, 2, *range(3, longest)])) for _ in range(count)]


def pillow12():
    import PIL.Image

    filters = {"cubic": "BICUBIC", "linear": "BILINEAR", "lanczos3": "LANCZOS", "box": "BOX", "hamming": "HAMMING"}
    for shape, size in [((30, 20), (7, 18)), ((310, 3), (9, 2)), ((9, 25), (14, 6))]:
        for kernel, name in filters.items():
            array = random.integers(0, 256, (*shape, 3), np.uint8)
            result = PIL.Image.fromarray(array).resize(size[::-1], PIL.Image.Resampling[name])
            yield array, result, {"size": size, "kernel": kernel}


def tensorflow():
    import tensorflow as tf

    methods = {"linear": "bilinear", "cubic": "bicubic", "mitchell": "mitchellcubic"}
    for kernel in ("linear", "cubic", "lanczos3", "lanczos5", "mitchell", "nearest", "area"):
        for antialias in [False] if kernel in ("nearest", "area") else [False, True]:
            for shape, size in [(lengths(2, 20), lengths(2, 20)) for _ in range(3)] + [([7, 9], [7, 4])]:
                array = random.random((*shape, 1), np.float32)
                result = tf.image.resize(array, size, methods.get(kernel, kernel), antialias=antialias)
                yield array, result, {"size": size, "kernel": kernel, "antialias": antialias}


def monai():
    from monai.data import MetaTensor
    from monai.transforms import Spacing

    for kernel, mode in [("linear", "bilinear"), ("nearest", "nearest")] * 6:
        array = random.random(lengths(3, 9), np.float32)
        old, new = random.uniform(0.7, 2, (2, 3)).round(3)
        affine = np.diag([*old * random.choice([-1, 1], 3), 1])
        result = Spacing(tuple(new), mode=mode)(MetaTensor(array[None], affine=affine))
        places = {"affine": affine.tolist(), "new_affine": result.affine.tolist()}
        yield array, result[0], {"spacing": new.tolist(), "kernel": kernel, **places}


def nnunet():
    from nnunetv2.preprocessing.resampling.default_resampling import compute_new_shape, resample_data_or_seg_to_shape

    spacings = [([1.1, 0.9, 1.3], [1.27] * 3), ([0.8, 0.8, 5], [1.13, 0.7, 2.3]), ([1, 1.2, 1], [4.1, 0.9, 0.9])]
    spacings += [([0.5, 2, 2], [0.9, 1.3, 2]), ([4, 1, 1], [4, 0.7, 1.3])]
    for old, new in spacings:
        for dtype, is_seg, order, order_z, force in [
            ("f4", False, 3, 0, None),
            ("i2", False, 3, 0, None),
            ("i1", True, 1, 0, None),
            ("f2", False, 1, 0, None),
            ("f8", False, 3, 3, True),
            ("f8", False, 5, 0, False),
            ("u1", True, 3, 0, None),
            ("i2", True, 0, 1, True),
        ]:
            shape = (1 if is_seg else 2, 7, 5, 3)
            array = (random.integers(0, 4, shape) if is_seg else random.normal(0, 300, shape)).astype(dtype)
            arguments = {"new_shape": compute_new_shape(shape[1:], old, new).tolist(), "current_spacing": old}
            arguments |= {"new_spacing": new, "is_seg": is_seg, "order": order, "order_z": order_z}
            arguments |= {"force_separate_z": force}
            yield array, resample_data_or_seg_to_shape(array, **arguments), arguments


if __name__ == "__main__":
    (name,) = sys.argv[1:]
    inputs, results, settings = zip(*globals()[name](), strict=True)
    arrays = {f"input{at}": array for at, array in enumerate(inputs)}
    arrays |= {f"result{at}": np.asarray(array) for at, array in enumerate(results)}
    np.savez_compressed(Path(__file__).with_name(f"{name}.npz"), settings=json.dumps(settings), **arrays)
