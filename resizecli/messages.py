"""Errors and notes. A message may name an option, which the command shows as a flag and Python as a keyword."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

_MOST_LISTED = 20
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\udc80-\udcff]")


class Spelling(NamedTuple):
    """A part of a message that reads differently in the command and in Python."""

    command: str
    python: str


Part = str | Spelling


def option(name: str, value: object = None) -> Spelling:
    """Name an option, with a value if one is given: `--dtype uint8` in the command is `dtype='uint8'` in Python."""
    flag = name.replace("_", "-")
    if value is None:
        return Spelling(f"--{flag}", name)
    if isinstance(value, bool):
        return Spelling(f"--{flag}" if value else f"--no-{flag}", f"{name}={value}")
    return Spelling(f"--{flag} {value}", f"{name}={value!r}")


def options(names: Iterable[str], separator: str) -> Spelling:
    """Name several options."""
    spellings = [option(name) for name in names]
    return Spelling(*(separator.join(words) for words in zip(*spellings, strict=True)))


def for_command(parts: Iterable[Part]) -> str:
    return "".join(part if isinstance(part, str) else part.command for part in parts)


def for_python(parts: Iterable[Part]) -> str:
    return "".join(part if isinstance(part, str) else part.python for part in parts)


class ResizeError(ValueError):
    """A bad argument or file. The message is one line: the cause, then what to try."""

    def __str__(self) -> str:
        return for_python(self.args)  # the arguments are the message's parts


class UsageError(ResizeError):
    """A command that is wrong whatever its files hold."""


class ResumableError(ResizeError):
    """A failure of the disk, the network or the cluster. What was finished before it is worth keeping."""


def damaged(cause: str) -> ResizeError:
    return ResizeError(f"{cause}; the file is damaged")


def truncated() -> ResizeError:
    return ResizeError("the data ends early; the file is truncated")


def missing_extra(purpose: str, extra: str) -> ResizeError:
    return ResizeError(
        f"{purpose} needs the '{extra}' extra; in resizecli's source folder run: pip install '.[{extra}]'"
    )


def printable(text: str) -> str:
    """Write control characters, and the bytes of a file name that are no text, as escapes."""
    return _CONTROL.sub(lambda found: repr(os.fsencode(found[0]))[2:-1], text)


def one_line(error: BaseException) -> str:
    """Cut another program's message down to fit in one of ours."""
    return " ".join(str(error).split())[:200] or type(error).__name__


_LOSSES = {
    *("pictures-dropped", "frames-dropped", "channels-dropped", "metadata-dropped", "geometry-dropped"),
    *("alpha-flattened", "colours-converted", "colours-reduced", "depth-scaled", "pixels-not-square"),
}


class Note:
    """Something that was changed or lost, or that is odd about a file.

    `code` names the kind of note and stays the same in later releases, so programs should test it. `message` is
    for people, and its words may change.
    """

    __slots__ = ("_code", "_parts")

    def __init__(self, code: str, *parts: Part) -> None:
        self._code, self._parts = code, parts

    @property
    def code(self) -> str:
        return self._code

    @property
    def message(self) -> str:
        return for_python(self._parts)

    def __str__(self) -> str:
        return self.message

    def __repr__(self) -> str:
        return f"Note({self.code!r}, {self.message!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Note) and (self._code, self._parts) == (other._code, other._parts)

    def __hash__(self) -> int:
        return hash((self._code, self._parts))


class HarmlessNote(Note):
    """A note on a drop that work in place allows, as the user asked for it or it told only of the old grid."""

    __slots__ = ()


Listener = Callable[[Note], object]


def is_loss(note: Note) -> bool:
    """Tell whether a note says that the output lacks something of the input."""
    return note.code in _LOSSES and not isinstance(note, HarmlessNote)


def parts_of(note: Note) -> tuple[Part, ...]:
    return note._parts


def command_text(note: Note) -> str:
    """Return a note's message as the command shows it, with flags for options."""
    return for_command(note._parts)


def listing(names: Sequence[str]) -> str:
    more = f", and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more
