"""The records that Python fills in and kernels read."""

from typing import NamedTuple

FRACTION_BITS = 16  # guarded sums are fixed point with this many bits after the point


class Taps(NamedTuple):
    """A table bound to a memory layout. Each array has a row for each output."""

    per_output: int
    offsets: int  # address of int64: where each tap's row starts, in bytes from `src`
    weights: int  # address of float64
    quick_weights: int = 0  # address of float32 (guarded) or int16 (paired)
    margin: int = 0  # guarded: a bound on the sum's error; paired: the weights' fraction bits


class Step(NamedTuple):
    """Outputs `first` to `first + count` of one pass, for each of `lines` lines."""

    kernel: int
    taps: int
    first: int
    count_: int
    width: int  # samples that lie between one output and the next
    lines: int
    src_buffer: int
    src_offset: int
    src_line_bytes: int
    dst_buffer: int
    dst_offset: int
    dst_line_bytes: int
    # Rows too narrow for a vector are widened by transposing strips of `lanes` lines.
    lanes: int = 0
    gather: int = 0
    scatter: int = 0


class VoteAxis(NamedTuple):
    outputs: int
    per_output: int
    offsets: int  # address of int64, in samples
    weights: int  # address of float64
    heaviest: int  # address of int64: each output's offset of greatest weight


class ObliqueAxis(NamedTuple):
    """One axis of the input, as an oblique grid crosses it."""

    length: int
    first_output: int  # the index in the whole result of this region's first output
    outputs: int
    per_output: int
    placement: int  # address of float64: position = the first three . output index + the fourth
    offsets: int  # address of int64, in samples, for each position from -per_output to length + per_output
    presence: int  # address of float64: 0 where the padding holds no sample, else 1
    weights: int  # address of float64, a row for each of WARP_PHASES + 1 fractional positions


class Tally(NamedTuple):
    """A hash table of labels and their weights, empty between outputs."""

    bits: int  # it has 2**bits slots
    labels: int  # address of uint64
    sums: int  # address of float64
    taken: int  # address of uint8
    order: int  # address of int64: the slots in use


# The buffers that steps name.
SOURCE, RESULT, RING, FRONT, BACK, STRIP_IN, STRIP_OUT = range(7)
