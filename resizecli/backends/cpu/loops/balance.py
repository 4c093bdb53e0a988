"""Votes in which each label has a bias, and the search for the biases that keep the labels' volumes.

A score is an integer: a label's weight and bias, with a number below them that breaks ties. So nothing here
depends on the order in which outputs are visited.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from resizecli.backends.cpu.loops.compiler import inline, pointer, record_reader
from resizecli.backends.cpu.records import (
    BALLOT,
    BLOCK_BITS,
    LEAST_REAL_SHARE,
    LOTS,
    RIVALS,
    TIE_BITS,
    TOTALS,
    WHOLE_WEIGHT,
    Contest,
)

read_contest, read_ballot, read_totals = record_reader(Contest), record_reader(BALLOT), record_reader(TOTALS)
_read_candidate = record_reader(np.dtype([(name, np.int64) for name in ("label", "rank", "weight", "score")]))

_BALLOT_WORDS = BALLOT.itemsize // 8
_NO_RIVAL = -1
_WHOLE_SCORE = WHOLE_WEIGHT << TIE_BITS
_MOST_BIAS = 4 * _WHOLE_SCORE  # labels that cannot all be satisfied would outbid each other without end
# Weights are often simple fractions. None of those lies near this threshold, where the order of adding would matter.
_ROUNDING = 0.5307179586


@inline
def _hashed(place: int, rank: int) -> int:
    """Return 31 bits that look random. This is SplitMix64."""
    bits = np.uint64(place) + np.uint64(rank + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits >> np.uint64(33))  # type: ignore[return-value]


@inline
def _tie_breaker(place: int, rank: int, is_nearest: bool) -> int:
    """Favour the nearest sample's label, then blocks of outputs at random, and then one end of a block.

    A flat face that ties all over then gets a few steps, and is not left ragged.
    """
    within_bits = 3 * BLOCK_BITS
    chance = _hashed(place >> within_bits, rank)
    return (is_nearest << (TIE_BITS - 1)) + (chance >> 1) + (place & ((1 << within_bits) - 1)) * (chance & 0xFFF)


@inline
def _rank_of(contest: Any, label: Any) -> int:
    """Return a label's rank in its map, or -1 if it takes no part."""
    labels, key = pointer(contest.labels, np.uint64), np.uint64(label)
    low, count = 0, contest.label_count
    if key < np.uint64(count) and labels[key] == key:  # most maps count their labels from 0
        low, count = np.int64(key), 1  # type: ignore[assignment]
    while count > 1:
        half = count >> 1
        low, count = low + half if labels[low + half] <= key else low, count - half
    return pointer(contest.ranks, np.int64)[low] if count and labels[low] == key else -1


@inline
def _entrant(contest: Any, rank: int) -> int:
    return contest.first_entrant + min(rank, contest.pooled_from)  # type: ignore[no-any-return]


@inline
def _list_candidates(contest: Any, tally: Any, used: int, nearest: Any, place: int) -> int:
    """Empty the tally into the contest's candidates, and return how many there are."""
    sums, order = pointer(tally.sums, np.float64), pointer(tally.order, np.int64)
    total, count = 0.0, 0
    for entry in range(used):
        total += sums[order[entry]]
        pointer(tally.taken, np.uint8)[order[entry]] = 0
    if total <= 0 or (contest.ballots and tally.ignored and total < LEAST_REAL_SHARE):  # the output will be nodata
        return 0
    for entry in range(used):
        label = pointer(tally.labels, np.uint64)[order[entry]]
        weight, rank = int(sums[order[entry]] * (WHOLE_WEIGHT / total) + _ROUNDING), _rank_of(contest, label)
        if weight > 0 and rank >= 0:
            candidate = _read_candidate(contest.candidates, count)
            candidate.label, candidate.rank, candidate.weight = label, rank, weight
            candidate.score = (weight << TIE_BITS) + _tie_breaker(place, rank, label == np.uint64(nearest))
            candidate.score += pointer(contest.biases, np.int64)[_entrant(contest, rank)]
            count += 1
    return count


@inline
def _next_ballot(contest: Any, entrant: int, weight: int) -> Any:
    """Start a ballot. Once there is no room they are only counted, and the last place takes them all."""
    ballot = read_ballot(contest.ballots, min(contest.cast, contest.room - 1))
    contest.cast += 1
    ballot.entrant, ballot.weight = entrant, weight
    for place in range(RIVALS):
        ballot.rivals[place] = _NO_RIVAL
    return ballot


@inline
def _cast_uncontested(contest: Any, entrant: int, outputs: int) -> None:
    last = read_ballot(contest.ballots, max(0, min(contest.cast, contest.room) - 1))
    if contest.cast and last.entrant == entrant and last.rivals[0] == _NO_RIVAL and last.weight + outputs < LOTS:
        last.weight += outputs
    else:
        _next_ballot(contest, entrant, outputs)


@inline
def _add_rival(ballot: Any, entrant: int, lead: int) -> None:
    """Keep the strongest rivals, in order."""
    for place in range(RIVALS):
        held, held_lead = ballot.rivals[place], ballot.leads[place]
        if held == _NO_RIVAL or lead > held_lead or (lead == held_lead and entrant < held):
            ballot.rivals[place], ballot.leads[place] = entrant, lead
            entrant, lead = held, held_lead
            if entrant == _NO_RIVAL:
                return


@inline
def _pool(contest: Any, count: int) -> int:
    """Leave one candidate for all the pooled labels: their best, with their whole weight. Return the new count."""
    kept, pool = 0, -1
    for number in range(count):
        candidate = _read_candidate(contest.candidates, number)
        if pool >= 0 and candidate.rank >= contest.pooled_from:
            first = _read_candidate(contest.candidates, pool)
            first.weight, first.score = first.weight + candidate.weight, max(first.score, candidate.score)
        else:
            pool = kept if candidate.rank >= contest.pooled_from else pool
            moved = _read_candidate(contest.candidates, kept)
            moved.rank, moved.weight = min(candidate.rank, contest.pooled_from), candidate.weight
            moved.score, kept = candidate.score, kept + 1
    return kept


@inline
def _cast(contest: Any, count: int, place: int) -> None:
    """Write a ballot for each candidate."""
    count = _pool(contest, count)
    for number in range(count):
        own = _read_candidate(contest.candidates, number)
        if count == 1:
            _cast_uncontested(contest, _entrant(contest, own.rank), 1)
            return
        ballot = _next_ballot(contest, _entrant(contest, own.rank), own.weight)
        ballot.lot = _hashed(place, own.rank)
        for other in range(count):
            rival = _read_candidate(contest.candidates, other)
            if other != number:
                _add_rival(ballot, _entrant(contest, rival.rank), rival.score - own.score)


@inline
def note_unanimous(tally: Any, label: Any, outputs: int) -> None:
    """Tell a poll of outputs whose windows hold one label."""
    contest = read_contest(tally.contest, 0)
    if contest.ballots:
        rank = _rank_of(contest, label)
        if rank >= 0:
            _cast_uncontested(contest, _entrant(contest, rank), outputs)


@inline
def biased_winner(tally: Any, used: int, nearest: Any, at: Any) -> Any:
    """Empty the tally, and return the label of the output `at`. A poll gets the ballots instead."""
    contest = read_contest(tally.contest, 0)
    place = pointer(contest.z_places, np.int64)[at[0]] + pointer(contest.y_places, np.int64)[at[1]]
    place += pointer(contest.x_places, np.int64)[at[2]]
    count = _list_candidates(contest, tally, used, nearest, place)
    best, most, best_rank = np.uint64(nearest), 0, 0
    if contest.ballots:
        _cast(contest, count, place)
        return best
    for number in range(count):
        candidate = _read_candidate(contest.candidates, number)
        if number == 0 or candidate.score > most or (candidate.score == most and candidate.rank < best_rank):
            best, most, best_rank = np.uint64(candidate.label), candidate.score, candidate.rank
    return best


def admit() -> Callable[..., None]:
    """Add ballots to their entrants' totals. Move those that may belong to a sample to the front, and count them."""

    def kernel(ballots: int, count_at: int, totals_at: int) -> None:
        words, kept = pointer(ballots, np.int64), 0
        for number in range(pointer(count_at, np.int64)[0]):
            ballot = read_ballot(ballots, number)
            totals = read_totals(totals_at, ballot.entrant)
            if ballot.rivals[0] == _NO_RIVAL:
                totals.uncontested += ballot.weight
                continue
            totals.contested += 1
            totals.weight += ballot.weight
            totals.won += ballot.leads[0] < 0
            totals.crowded += ballot.rivals[RIVALS - 1] != _NO_RIVAL
            if totals.contested <= totals.most_ballots or ballot.lot <= totals.most_ballots * LOTS // totals.contested:
                for word in range(_BALLOT_WORDS):
                    words[kept * _BALLOT_WORDS + word] = words[number * _BALLOT_WORDS + word]
                kept += 1
        pointer(count_at, np.int64)[0] = kept

    return kernel


@inline
def _select(values: Any, count: int, rank: int) -> int:
    """Return the value that sorting would put at `rank`, and move no greater one before it. This is Hoare's method."""
    low, high = 0, count - 1
    while low < high:
        pivot, left, right = values[(low + high) >> 1], low, high
        while left <= right:
            while values[left] < pivot:
                left += 1
            while values[right] > pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        low, high = left if right < rank else low, right if rank < left else high
    return values[rank]  # type: ignore[no-any-return]


@inline
def _bias_for(needs: Any, count: int, wins: int) -> int:
    """Return a bias that is above so many of `needs`. It lies midway, so that rivals may move a little."""
    if wins == 0:
        return _select(needs, count, 0) - (1 << TIE_BITS)
    last = _select(needs, count, wins - 1)
    following = last + (2 << TIE_BITS) if wins == count else needs[wins]
    for number in range(wins, count):
        following = min(following, needs[number])
    return last + ((following - last + 1) >> 1)


def adjust() -> Callable[..., None]:
    """Give each entrant in turn the least change of bias that wins its share. Ballots are sorted by entrant."""

    def kernel(ballots: int, count: int, totals_at: int, biases_at: int, needs_at: int) -> None:
        biases, needs, first = pointer(biases_at, np.int64), pointer(needs_at, np.int64), 0
        while first < count:
            entrant, own, wins, weight = read_ballot(ballots, first).entrant, 0, 0, 0
            while first + own < count and read_ballot(ballots, first + own).entrant == entrant:
                ballot = read_ballot(ballots, first + own)
                need = ballot.leads[0] + biases[ballot.rivals[0]]
                for place in range(1, RIVALS):
                    known = place * (ballot.rivals[place] != _NO_RIVAL)  # A branch here is often mispredicted.
                    need = max(need, ballot.leads[known] + biases[ballot.rivals[known]])
                needs[own] = need
                own, wins, weight = own + 1, wins + (biases[entrant] > need), weight + ballot.weight
            totals = read_totals(totals_at, entrant)
            sampled = weight / totals.weight
            fair = min(max(totals.share - totals.uncontested, 0.0) * sampled, own)
            tolerance = max(totals.tolerance * sampled, 0.5)
            if abs(wins - fair) > tolerance:
                slack = max(tolerance - 1, 0.0)
                wanted = int(min(max(wins, fair - slack), fair + slack) + 0.5)
                biases[entrant] = min(max(_bias_for(needs, own, wanted), -_MOST_BIAS), _MOST_BIAS)
            first += own

    return kernel
