"""What a user may ask of readers and writers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    auto_orient: bool = True
    labels: bool = False  # keep a palette's indices and the stored values of 1- to 4-bit greys
    array_rank: int = 2  # how many leading axes of a bare array are space


@dataclass(frozen=True)
class WriteOptions:
    quality: int | None = None  # 1 to 100
    compression: int | None = None  # 0 (none) to 9 (smallest)
    strip: bool = False
    strip_location: bool = False
