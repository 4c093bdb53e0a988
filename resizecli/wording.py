"""Messages that name options. The command shows an option as a flag, and Python as a keyword."""

from collections.abc import Iterable
from typing import NamedTuple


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
