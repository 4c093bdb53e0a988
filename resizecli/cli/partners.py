"""Pairing the files of two folders, to compare them."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from resizecli.cli.files import Pipes
from resizecli.formats.files import Input
from resizecli.formats.registry import split_name
from resizecli.messages import ResizeError, UsageError, option
from resizecli.paths import check_fields, filled, folded, replaces
from resizecli.run.search import Finder


class Pair(NamedTuple):
    name: str  # within its folder; empty when two files were named
    a: Input | None
    b: Input | None
    sought: str = ""  # the name that was looked for in B


def pairs_of(a: Input, b: Input, template: str | None, finder: Finder, pipes: Pipes) -> Iterator[Pair]:
    """Yield the pairs, and the files that have no partner. With a template, B may hold other files too."""
    first, second = _by_name(a, finder, pipes), _by_name(b, finder, pipes)
    if template is not None:
        check_fields(option("name", template), template, ("stem", "ext"))
        if "" in second:
            raise UsageError("--name applies only when B is a folder")
    elif ("" in first) != ("" in second):
        raise UsageError("compare two files or two folders, not one of each")
    sought = {name: _partner_name(name, path, template) if template else name for name, path in first.items()}
    taken = set(sought.values())
    if template and a == b:  # the partners lie among the references
        first = {name: path for name, path in first.items() if name not in taken or name == sought[name]}
    # The same name first, and otherwise the same stem in another format.
    spare = {split_name(name)[0]: name for name in second if name not in taken}
    for name, path in sorted(first.items()):
        partner = sought[name] if sought[name] in second else spare.pop(split_name(sought[name])[0], sought[name])
        yield Pair(name, path, second.get(partner) if template else second.pop(partner, None), sought[name])
    for name, path in [] if template else sorted(second.items()):
        yield Pair(name, None, path)


def _partner_name(name: str, source: Input, template: str) -> str:
    return os.path.normpath(os.path.join(os.path.dirname(name), filled(template, source.fields(template))))


def drawings_of(pairs: Iterable[Pair], diff: Path) -> dict[str, Path]:
    """Give each pair the path of its difference picture, and refuse two pairs that would share one."""
    names = [pair.name for pair in pairs if pair.a and pair.b]
    drawings = {name: diff / f"{name.removesuffix('.png')}.png" if name else diff for name in names}
    alike: dict[str, list[str]] = {}
    for name, drawing in drawings.items():
        others = alike.setdefault(folded(str(drawing)), [])
        for other in others:
            if replaces(drawing, drawings[other]):
                raise UsageError(f"{other} and {name} would both be drawn as {drawing}; compare them separately")
        others.append(name)
    return drawings


def _by_name(source: Input, finder: Finder, pipes: Pipes) -> dict[str, Input]:
    found = {}
    for item in pipes.unpacked(finder.find([source]), finder):
        if item.error and not item.unread:  # an unread file fails only its own pair
            raise ResizeError(pipes.shown(f"{item.input.location}: {item.error}"))
        is_whole = item.named or pipes.shown(item.input.location) == source.location
        found["" if is_whole else os.path.join(item.subfolder, item.input.name)] = item.input
    return found
