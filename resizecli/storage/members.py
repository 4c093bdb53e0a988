"""The files of an archive or a bucket, as they are known before they are fetched."""

from typing import Any, NamedTuple

START_BYTES = 16 << 10  # enough for any signature, and as a rule for the identifier of a DICOM series


class Member(NamedTuple):
    name: str  # its path in the archive or under the prefix, with slashes
    size: int
    time: int  # in nanoseconds
    handle: Any = None  # what its place needs to find its bytes
    start: bytes = b""  # its first bytes, if its name does not tell what it is
    fault: str | None = None  # why it cannot be fetched
    is_other: bool = False  # it is no image and no part of one, so it is fetched only to be copied


class Packed(NamedTuple):
    """Inputs that must be copied to this machine before they can be told apart: an archive, or some objects."""

    root: str  # the archive's path or address, or the URL of the objects' prefix
    objects: tuple[Member, ...] = ()
    subfolder: str = ""  # where the root lies under the folder that was named
    named: bool = False  # the user named its one object, whose companions are still to be found


def sample_of(name: str) -> str:
    """Return what the members of one sample share, as WebDataset has it: all before the first dot of a file's name."""
    folder, slash, file = name.rpartition("/")
    return folder + slash + file.partition(".")[0]
