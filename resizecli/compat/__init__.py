"""Other libraries' resizing functions, with their signatures and results, so that only an import has to change."""

from resizecli.compat._ndimage import zoom
from resizecli.compat._nnunet import resample_data_or_seg_to_shape
from resizecli.compat._skimage import resize

__all__ = ["resample_data_or_seg_to_shape", "resize", "zoom"]
