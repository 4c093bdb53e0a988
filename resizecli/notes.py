"""What a user should be told about a result that is otherwise fine."""

from collections.abc import Callable

from resizecli.wording import Part, for_command, for_python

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
