"""MATLAB's imresize of im2double(picture), converted back at the end, as most super-resolution datasets were made."""

from resizecli.arrays import DType
from resizecli.resample.conventions import matlab


class MatlabDouble(matlab.Matlab):
    offers = (matlab.FILTERS,)
    precedence = 1
    takes_custom_kernels = False
    works_in_float64 = True

    def rounds_each_pass(self, dtype: DType) -> bool:
        return False


CONVENTION = MatlabDouble
