"""The records that Python fills in and kernels read. Each field is an int64."""

from typing import Any, NamedTuple

import numpy as np

from resizecli.arrays import Array

HALF_AWAY, HALF_TO_EVEN, TOWARDS_ZERO = range(3)  # the ways to round a sum
MOST_DIGITS = 3  # a fourth costs as much as summing in float32
FRACTION_BITS = 16  # guarded sums are fixed point with this many bits after the point

# An output needs so much of its weight on real samples. Exactly half is common, and some weights are only float32.
LEAST_REAL_SHARE = 0.5 - 1e-6
INNER_RUN = 32  # outputs of an oblique grid whose weights are found together
BLENDED_ROWS, BLENDED_COLUMNS = 4, 16  # of RGBA outputs and inputs that are filtered together
SUMS_BYTES = 32  # of the four sums that find an output among missing samples
WHOLE_WEIGHT = 1 << 24  # of a window in a balanced vote
TIE_BITS = 32  # of a score, below those of the weight
BLOCK_BITS = 3  # ties are broken alike in blocks of 2**3 outputs along each axis
RIVALS = 3  # a ballot lists only the strongest
LOTS = 1 << 31

# One entrant's chance at one output. With no rivals, it stands for as many outputs as its weight says.
BALLOT = np.dtype(
    [("entrant", "i4"), ("weight", "i4"), ("lot", "i4"), ("rivals", "i4", RIVALS), ("leads", "i8", RIVALS)]
)
# What a poll finds of one entrant. Its contested outputs have so much weight, and so many of them are won or have a
# full list of rivals. All but the weight count outputs.
TOTALS = np.dtype(
    [(name, "i8") for name in ("most_ballots", "uncontested", "contested", "weight", "won", "crowded")]
    + [(name, "f8") for name in ("share", "tolerance")]
)


class Taps(NamedTuple):
    """A table bound to a memory layout. Each array has a row for each output."""

    per_output: int
    offsets: int  # address of int64: where each tap's row starts, in bytes from `src`
    weights: int  # address of float64
    quick_weights: int = 0  # address of float32 (guarded) or of a DigitRow for each output (paired)
    margin: int = 0  # guarded: a bound on any sum's error


class DigitRow(NamedTuple):
    """One output's weights as digits. An int32 for each digit of each pair of taps follows it in memory."""

    top_bits: int  # after the point, in the top digit
    digit_bits: int  # in each other digit
    margin: int  # a bound on the sum's error, in units of the second digit
    # What each digit's sum starts from.
    top: int
    second: int
    third: int


class Step(NamedTuple):
    """One pass or recoding of each line of a plane."""

    kernel: int
    taps: int
    outputs: int
    width: int  # samples that lie between one output and the next
    lines: int  # in a plane
    src_line_bytes: int
    dst_line_bytes: int
    # Rows too narrow for a vector are widened by transposing strips of `lanes` lines.
    lanes: int = 0
    gather: int = 0
    scatter: int = 0


class Schedule(NamedTuple):
    """How the driver runs a program. Its steps follow it in memory: those before the lead, any lead, and the rest."""

    steps_before: int
    first_after: int
    steps: int
    items: int
    inputs: int  # planes of an item
    outputs: int
    src_plane_bytes: int
    dst_plane_bytes: int
    band: int  # output planes that are made together
    share: int  # output planes that a thread takes at a time
    # Where each buffer lies in a thread's scratch memory.
    ring_at: int
    held_at: int  # int64: the group that each slot of the ring holds
    front_at: int
    back_at: int
    strip_in_at: int
    strip_out_at: int
    # The ring. All are 0 unless there are steps before the lead.
    group: int  # input planes that are made together
    slots: int
    slot_bytes: int
    tap_groups: int  # address of int64: the group of each of the lead's taps
    taps_per_output: int


class Blend(NamedTuple):
    """The two passes over an RGBA picture."""

    down: int  # this and the next are addresses of Taps
    across: int
    is_down_first: int
    width: int  # of the input
    outputs: int  # in a row
    error: int  # a bound on a sum's error, in parts of 2**32 of the alpha under it
    encode: int  # the kernel that stores an exact pixel


class VoteAxis(NamedTuple):
    outputs: int
    per_output: int
    offsets: int  # address of int64, in samples
    weights: int  # address of float64
    nearest: int  # address of int64: the offset of each output's nearest sample


class Columns(NamedTuple):
    """What one thread knows of the lines that a row of votes draws on, and of the columns across them."""

    width: int
    label_bytes: int
    window_ends: int  # address of int64: the first and the last column of each output
    line_count: int
    lines: int  # address of int64: where each line starts
    line_weights: int  # address of float64
    subset_weights: int  # address of float64: the weight of each subset of eight lines
    differing: int  # address of uint8: for each eight lines, which of them differ from the centre line in each column
    others: int  # address of labels: one that differs from the centre line's, or else that one
    other_weights: int  # address of float64
    crowded: int  # address of uint8: whether the column has a third label
    changes: int  # address of int64: how many changes of label lie before each column, and before its end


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
    slopes: int  # address of float64: each of those rows, taken from the next
    stride: int  # in samples


class BlockAxis(NamedTuple):
    """One pass, with its outputs cut into blocks. Each block has a list of the inputs that it needs."""

    block: int  # outputs
    outputs: int
    per_output: int
    places: int  # address of int64: where each tap's input is in its block's list
    weights: int  # address of float64: for each tap, a weight for each of the four sums
    most_inputs: int
    input_counts: int  # address of int64, for each block
    inputs: int  # address of int64: the lists, each with room for `most_inputs`
    src_stride: int  # in samples
    dst_stride: int


class Mending(NamedTuple):
    """The addresses that one thread needs to filter some blocks round missing samples."""

    samples: int
    missing: int  # uint8, laid out as the samples are
    result: int
    marks: int  # what to write for no data, for infinity and for its negative
    line: int  # This and the next two are scratch memory.
    front: int
    back: int
    places: int  # int64: where in the result each of the means belongs
    means: int  # float64
    found: int  # the kernel counts the means here


class Tally(NamedTuple):
    """A hash table of labels and their weights, empty between outputs."""

    bits: int  # it has 2**bits slots
    labels: int  # address of uint64
    sums: int  # address of float64
    taken: int  # address of uint8
    order: int  # address of int64: the slots in use
    ignored: int  # address of a uint64 label that gets no votes, or 0
    contest: int  # address of a Contest, or 0 for a plain vote


class Contest(NamedTuple):
    """What one thread knows of a balanced vote on one map."""

    label_count: int
    labels: int  # address of uint64, sorted
    ranks: int  # address of int64
    first_entrant: int
    pooled_from: int
    biases: int  # address of int64, by entrant
    # Addresses of int64, for each output along an axis. The sum of three is an output's place.
    z_places: int
    y_places: int
    x_places: int
    candidates: int  # address of four int64 for each label that a window can hold
    ballots: int = 0  # address of BALLOT, in a poll
    room: int = 0
    cast: int = 0  # the kernel counts the ballots here, even if they have no room


def address_of(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]  # `ctypes.data` is the same, but takes three calls of Python.
    return address


class Memory:
    """Gives the addresses of values as C-ordered arrays, which live as long as this does."""

    def __init__(self) -> None:
        self._arrays: list[Array] = []

    def __call__(self, values: Any) -> int:
        self._arrays.append(np.ascontiguousarray(values))
        return address_of(self._arrays[-1])
