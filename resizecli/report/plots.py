"""Histograms of a run's sizes and spacings, before and after."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from resizecli.arrays import Array
from resizecli.report.entries import Entry

_BINS = 32
_NARROWEST = 1.25  # the least ratio of an axis's two ends


class Bar(NamedTuple):
    height: int  # in percent
    title: str


class Series(NamedTuple):
    name: str
    summary: str
    bars: list[Bar]


class Plot(NamedTuple):
    title: str
    ticks: list[str]
    series: list[Series]


def plots_of(entries: Sequence[Entry]) -> Iterator[Plot]:
    sides = {"before": [each.before for each in entries], "after": [each.after for each in entries]}
    for field in ("size", "spacing"):
        for at, axis in enumerate("xyz"):
            rows = {name: (getattr(grid, field) or () for grid in grids if grid) for name, grids in sides.items()}
            values = {name: np.array([row[at] for row in own if any(row[at : at + 1])]) for name, own in rows.items()}
            if values := {name: own for name, own in values.items() if own.size}:
                if field == "size":
                    yield _plot(f"Size along {axis}", values)
                elif max(map(np.max, values.values())) < 0.1:
                    yield _plot(f"Spacing along {axis}, in µm", {name: own * 1000 for name, own in values.items()})
                else:
                    yield _plot(f"Spacing along {axis}, in mm", values)


def _plot(title: str, values: dict[str, Array]) -> Plot:
    """The axis is logarithmic, and a bar's height is the root of its count, so that one odd file can be seen."""
    low, high = min(map(np.min, values.values())), max(map(np.max, values.values()))
    widening = max(1, _NARROWEST * low / high) ** 0.5
    edges = np.geomspace(low / widening, high * widening, _BINS + 1)
    series = []
    for name, own in values.items():
        places = np.searchsorted(edges[1:-1], own, side="right")
        counts = np.bincount(places, minlength=_BINS)
        bars = [
            Bar(round(100 * (count / counts.max()) ** 0.5), f"{count:,} of {_span(own[places == at])}" if count else "")
            for at, count in enumerate(counts)
        ]
        median = f", median {_number(np.sort(own)[len(own) // 2])}" if own.min() < own.max() else ""
        series.append(Series(name, _span(own) + median, bars))
    return Plot(title, [_number(edge) for edge in edges[:: _BINS // 2]], series)


def _span(values: Array) -> str:
    return " to ".join(dict.fromkeys(map(_number, (values.min(), values.max()))))


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
