"""Running the stages that give marked samples no weight."""

from collections.abc import Callable

import numpy as np

from resizecli.arrays import FLOAT64, Array
from resizecli.backends.cpu.records import LEAST_REAL_SHARE
from resizecli.backends.stages import Chain, RealShare, SkipNodata, VoteAmongReal

Run = Callable[[Chain, Array], Array]


def skip_nodata(stage: SkipNodata, samples: Array, run: Run) -> Array:
    if not stage.marker.is_in(samples):
        return _kept_clear(stage, run(stage.plain, samples))
    missing = stage.marker.found_in(samples)
    zeroed = np.where(missing, 0, samples)
    result = run(stage.plain, zeroed)
    touched = run(stage.reach, missing.view(np.uint8)) > 0
    opacity = None
    if stage.decode:
        zeroed = run(stage.decode, zeroed)
        zeroed[missing] = 0
        opacity = zeroed[..., -1:] if stage.marker.spares_alpha else None
    share = _real_share(stage.share, missing, opacity, run)
    is_real = share >= LEAST_REAL_SHARE
    sums = run(stage.sums, zeroed)
    np.divide(sums, share, out=sums, where=is_real)
    np.copyto(result, run(stage.finish, sums), where=touched)
    _kept_clear(stage, result)[touched & ~is_real] = stage.written.value
    return result


def _kept_clear(stage: SkipNodata, result: Array) -> Array:
    if stage.reserves_marker:
        stage.written.keep_clear(result)
    return result


def vote_among_real(stage: VoteAmongReal, labels: Array, run: Run) -> Array:
    missing = stage.marker.found_in(labels)
    if not missing.any():
        return run(stage.vote, labels)
    marker = labels.dtype.type(stage.marker.value)
    result = run(stage.vote, np.where(missing, marker, labels))  # votes compare bits, and NaN has many patterns
    is_real = _real_share(stage.share, missing, None, run) >= LEAST_REAL_SHARE
    result[(run(stage.reach, missing.view(np.uint8)) > 0) & ~is_real] = marker
    return result


def _real_share(stage: RealShare, missing: Array, opacity: Array | None, run: Run) -> Array:
    """Return how much of each output's weight is on real samples. An output with no weight at all gets 0."""
    if opacity is None:
        real = run(stage.weigh, (~missing).view(np.uint8))
        if stage.sums_to_one:
            return real
        total = run(stage.weigh, np.ones(missing.shape, np.uint8))
    else:
        real = run(stage.weigh, np.where(missing, 0, opacity))
        total = real[..., -1:]  # alpha is never missing
    return np.divide(real, total, out=np.zeros(real.shape, FLOAT64), where=total > 0)
