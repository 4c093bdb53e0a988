"""What the kind of a measurement says of its values."""

import math

Bounds = tuple[float, float]  # the least and the greatest real value that a quantity can have

NOT_NEGATIVE: Bounds = (0, math.inf)
AIR = -1000.0  # in Hounsfield units

_COUNTING_MODALITIES = ("PT", "NM", "RTDOSE")  # activities and doses


def bounds_of_modality(modality: str) -> Bounds | None:
    """Return the bounds of the values of a DICOM modality, if it has any."""
    return NOT_NEGATIVE if modality.strip().upper() in _COUNTING_MODALITIES else None
