"""What a NIfTI header says, as nifti1.h defines it: its intent, its extensions, and its two affines (the forms)."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from nibabel.nifti1 import xform_codes

from resizecli.arrays import Array
from resizecli.failures import check_count
from resizecli.formats.volumes import affines, components, fitting, marks
from resizecli.formats.volumes.components import Components, Kind, VolumeHeader
from resizecli.frozen import record, replace
from resizecli.messages import Note
from resizecli.metadata.privacy import Policy
from resizecli.model.raster import NOT_NEGATIVE, Bounds, Raster
from resizecli.model.space import Geometry
from resizecli.model.units import millimetres

Extension = tuple[int, bytes]  # code and content

_LABEL, _NEURONAME, _VECTOR, _FSL_DISPLACEMENT = 1002, 1003, 1007, 2006  # intent codes
LABEL_INTENTS = (_LABEL, _NEURONAME)
_INTENTS: dict[Kind, int] = {"matrix": 1004, "tensor": 1005, "displacement": 1006, "vector": _VECTOR}
_STATISTICS = range(2, 25)  # t-scores, p-values and the like
BOUNDS: dict[int, Bounds] = {
    2: (-1, 1),  # a correlation
    **dict.fromkeys((7, 22), (0, 1)),  # a beta variate, and a p-value
    # These are F, chi-squared, counts, the other statistics that are never negative, and logarithms of a p-value.
    **dict.fromkeys((4, 6, 8, 9, 10, 12, 13, 18, 19, 20, 23, 24), NOT_NEGATIVE),
}
_ON_VERTICES = (2001, 2003, 2004, 2005)  # GIFTI's intents, which some volumes have too
_NOT_GRIDS = {
    1008: "a point set",
    1009: "a triangle mesh",
    2002: "a list of surface nodes",
    **dict.fromkeys((2007, 2008, 2009), "a file of FNIRT's warp coefficients"),
    **dict.fromkeys((2016, 2017), "a file of TOPUP's field coefficients"),
    **dict.fromkeys(range(3000, 3100), "a CIFTI file"),
}
_COMMENT, _MRS = 6, 44  # the codes of the extensions that hold free text, and spectroscopy's JSON
_MOST_MRS_BYTES = 4 << 20  # Parsed JSON takes up to 25 times its length.
_TEXT_FIELDS = ("descrip", "aux_file", "db_name", "data_type", "intent_name", "unused_str")
# Extensions that describe the grid, by code: what they are called, and the sign that they do.
_ABOUT_GRID = {
    0: ("dcmstack's extension", re.compile(rb"dcmmeta_shape")),
    2: ("the DICOM extension", re.compile(rb"\x28\0[\x10\x30]\0")),  # Rows or PixelSpacing
    4: ("AFNI's extension", re.compile(rb"NIfTI_nums|IJK_TO_DICOM|DATASET_DIMENSIONS")),
}

Fields = Any  # nibabel's Nifti1Header or Nifti2Header

_UNITS = {1: "m", 3: "um"}  # by unit code; 2 is mm, and so is 0, which most writers leave
_LAST_UNIT = 3
_SCANNER = 1
_ROWS = ("srow_x", "srow_y", "srow_z")
_OFFSETS = ("qoffset_x", "qoffset_y", "qoffset_z")
_QUATERNION = ("quatern_b", "quatern_c", "quatern_d")


@record()
class NiftiHeader(VolumeHeader):
    fields: Fields
    extensions: tuple[Extension, ...]

    @property
    def other_extensions(self) -> list[Extension]:
        """The extensions that are not our marks."""
        return [(code, content) for code, content in self.extensions if not marks.in_text(content)]

    @property
    def components(self) -> Components | None:
        kind = next((kind for kind, code in _INTENTS.items() if code == self.fields["intent_code"]), None)
        if kind is None or self.fields["dim"][0] < 5:
            return None
        found = components.of_count(kind, int(self.fields["dim"][5]), lower=True)
        to_ras = components.RAS * unit_length(self.fields) if kind == "displacement" else None
        return found and found._replace(to_ras=to_ras, recorded_in="NIfTI intent")

    @property
    def format_only_metadata(self) -> list[str]:
        has_intent = self.fields["intent_code"] not in (0, _LABEL)
        held = {"NIfTI intent": has_intent, "NIfTI extensions": self.other_extensions}
        return [name for name, present in held.items() if present]

    def keeping(self, policy: Policy) -> Self:
        fields = self.fields.copy()
        for name in _TEXT_FIELDS:
            if name in fields:  # an editor may leave the rest of an older text behind the new one
                fields[name] = fields[name].item().partition(b"\0")[0] if policy.keeps("nifti field", name) else b""
        extensions = [
            (code, _listed_mrs_keys(content, policy) if code == _MRS else content)
            for code, content in self.other_extensions
            if policy.keeps("nifti extension", code)
        ]
        return replace(self, fields=fields, extensions=tuple(each for each in extensions if each[1]))

    def made_true(self, image: Raster) -> tuple[Self, list[str]]:
        if self._has_grid_of(image):
            return self, []
        stale = [each for each in self.extensions if each[0] in _ABOUT_GRID and _ABOUT_GRID[each[0]][1].search(each[1])]
        unwanted = set(stale)
        kept = tuple(each for each in self.extensions if each not in unwanted)
        return replace(self, extensions=kept), [_ABOUT_GRID[code][0] for code, _ in stale]

    def notes_on_move(self, image: Raster) -> Sequence[Note]:
        if self.fields["intent_code"] == _FSL_DISPLACEMENT and not self._has_grid_of(image):
            cause = "FSL measures displacements along the grid's axes and from its corner, so they fit no other grid"
            raise components.refusal(image, f"{cause}; use FSL's convertwarp")
        return super().notes_on_move(image)

    def windowed(self) -> Self:
        fields = self.fields.copy()
        fields["cal_min"] = fields["cal_max"] = 0
        if int(fields["intent_code"]) in (*_STATISTICS, *_INTENTS.values()) and fields["intent_code"] != _VECTOR:
            fields.set_intent("none")
        return replace(self, fields=fields)

    def _has_grid_of(self, image: Raster) -> bool:
        size = self.fields["dim"][1 : len(image.size) + 1].tolist()
        return size == list(image.size.values()) and np.array_equal(image.to_input, np.eye(4))


def _listed_mrs_keys(content: bytes, policy: Policy) -> bytes:
    check_count(len(content), "bytes in its NIfTI-MRS extension", _MOST_MRS_BYTES)
    try:
        keys = json.loads(content.rstrip(b"\0"))
        return json.dumps(policy.filtered("nifti mrs key", dict(keys))).encode()
    except (ValueError, TypeError, RecursionError):
        return b""


def refuse_other_than_grid(intent: int, size: list[int]) -> None:
    if intent in _NOT_GRIDS:
        raise fitting.not_a_grid(_NOT_GRIDS[intent])
    if size == [-1, 1, 1]:  # FreeSurfer writes this for a list that is too long for a 16-bit size.
        raise fitting.not_a_grid("FreeSurfer surface data")
    fitting.refuse_overlay(size, any_mesh=intent in _ON_VERTICES)


def set_intent(fields: Fields, image: Raster) -> None:
    """Make the intent say what the image's values are."""
    intent = int(fields["intent_code"])
    if not intent and "C" in image.axes:
        found = components.find(image)
        fields["intent_code"] = _INTENTS[found[0].kind] if found else _VECTOR
        if found and found[0].kind in ("tensor", "matrix"):  # the parameters are the rows, and a matrix's columns
            fields["intent_p1"] = found[0].rank
            fields["intent_p2"] = fields["intent_p1"] if found[0].kind == "matrix" else 0
    elif "S" in image.axes:
        return
    elif image.labels and intent not in LABEL_INTENTS and not (intent == _VECTOR and np.prod(fields["dim"][4:]) > 1):
        fields.set_intent("label")
    elif intent in LABEL_INTENTS and not image.labels:
        fields["intent_code"] = 0  # The labels have been blended, as --no-labels asks.


def extensions_to_write(image: Raster, fields: Fields) -> list[Extension]:
    """Return the image's own extensions, and a comment with any marks that the intent does not stand for."""
    extensions = image.header.other_extensions if isinstance(image.header, NiftiHeader) else []
    needed = marks.of_image(image)
    if fields["intent_code"] in LABEL_INTENTS and "S" not in image.axes:
        needed.pop(marks.LABELS)
    return [*extensions, (_COMMENT, marks.as_text(needed))] if needed else extensions


def read_geometry(fields: Fields, size: tuple[int, ...]) -> tuple[Geometry | None, list[Note], bool]:
    """Return the geometry of a volume of `size` (x, y, z), warnings of what is odd, and whether the forms disagree."""
    if _has_unknown_unit(fields):
        return None, [], False
    unit = unit_length(fields)
    forms = {"sform": _sform(fields, len(size)), "qform": _qform(fields)}
    coded = {name: affines.scaling(unit) @ form for name, form in forms.items() if fields[f"{name}_code"] > 0}
    usable = {name: form for name, form in coded.items() if affines.is_usable(form)}
    degenerate = [name for name in coded if name not in usable]
    warnings = [Note("position-ignored", f"the {name} is degenerate, and is ignored") for name in degenerate]
    if unit != 1:
        warnings.append(Note("unusual-unit", f"its unit is the {'metre' if unit > 1 else 'micron'}"))
    if not usable:
        if not coded:
            warnings.append(Note("no-position", "both form codes are 0, so it has no position or orientation"))
        return affines.unplaced((fields["pixdim"][1 : len(size) + 1].astype(float) * unit).tolist()), warnings, False
    affine = next(iter(usable.values()))
    steps, disagree = affines.column_lengths(affine), False
    if len(usable) == 2:
        corners = np.array(list(itertools.product(*[(0, n - 1) for n in (*size, 1, 1)[:3]], [1])))
        apart = np.linalg.norm(corners @ (affine - usable["qform"]).T, axis=1).max()
        # A float32 quaternion near a half turn is only good to about a thousandth of a radian.
        if disagree := bool(apart > 0.01 * steps.min() + 1e-3 * np.linalg.norm(steps * corners[-1, :3])):
            message = f"sform and qform disagree by up to {apart:.3g} mm; the sform is used"
            warnings.insert(0, Note("forms-disagree", message))
    elif not np.allclose((_steps(fields) * unit)[: len(size)], steps[: len(size)], rtol=1e-3, atol=0):
        warnings.append(Note("spacings-disagree", "pixdim is not the sform's spacing; the sform is used"))
    # A qform has no spacings but those of pixdim, so the 1 that stands in for a missing one is no measurement.
    stated = np.isfinite(fields["pixdim"][1:4]) & (fields["pixdim"][1:4] != 0) | ("sform" in usable)
    calibrated = "".join(axis for axis, length, known in zip("XYZ", size, stated, strict=False) if known or length == 1)
    geometry = Geometry(affine, calibrated=calibrated)
    return geometry, [*warnings, *affines.shear_warnings(geometry)], disagree


def clear_unknown_codes(fields: Fields) -> Iterator[Note]:
    """Ignore a form whose code NIfTI does not define, as nibabel does, and tell of it."""
    for name in ("sform", "qform"):
        if (code := int(fields[f"{name}_code"])) not in xform_codes.value_set():
            fields[f"{name}_code"] = 0
            yield Note("position-ignored", f"the {name} has the unknown code {code}, and is ignored")


def notes_on_unit(fields: Fields) -> list[Note]:
    if not _has_unknown_unit(fields):
        return []
    return [Note("unusual-unit", f"the unit code {int(fields['xyzt_units']) & 7} is unknown, so it gives no spacing")]


def _has_unknown_unit(fields: Fields) -> bool:
    return int(fields["xyzt_units"]) & 7 > _LAST_UNIT


def move_forms(fields: Fields, index_map: Array) -> None:
    """Update each form in its own terms. `index_map` takes a new index to the old one, along parallel axes."""
    old_axes = np.abs(index_map[:3, :3]).argmax(axis=0)
    factors = index_map[old_axes, range(3)]
    # A spacing of 0 in a file with no forms means unknown, and stays so.
    coded = fields["sform_code"] > 0 or fields["qform_code"] > 0
    steps = (_steps(fields) if coded else fields["pixdim"][1:4])[old_axes] * np.abs(factors)
    if fields["sform_code"] > 0:
        for row in _ROWS:
            fields[row] = fields[row] @ index_map
    if fields["qform_code"] > 0 and not affines.is_usable(_qform(fields)):
        fields["qform_code"] = 0
    if fields["qform_code"] > 0:
        moved = _qform(fields) @ index_map
        if old_axes.tolist() != [0, 1, 2] or factors.min() < 0:  # otherwise the quaternion keeps its very bits
            fields.set_qform(moved, int(fields["qform_code"]))
        for name, offset in zip(_OFFSETS, moved[:, 3], strict=False):
            fields[name] = offset
    fields["pixdim"][1:4] = steps
    # Two bits each name the frequency, phase and slice axes, counting from 1.
    renumbered = [0, *(np.argsort(old_axes) + 1).tolist()]
    fields["dim_info"] = sum(renumbered[int(fields["dim_info"]) >> shift & 3] << shift for shift in (0, 2, 4))


def set_forms(fields: Fields, image: Raster) -> None:
    """Make both forms say what the image's geometry does, in the header's unit."""
    unit, geometry = unit_length(fields), image.geometry
    code = max(int(fields["sform_code"]), 0) or max(int(fields["qform_code"]), 0) or _SCANNER
    fields["sform_code"] = fields["qform_code"] = 0
    fields["pixdim"][1:4] = np.divide(fitting.spacings_of(image), unit)
    if geometry and int(fields["xyzt_units"]) & 7 not in _UNITS:
        fields["xyzt_units"] = int(fields["xyzt_units"]) & ~7 | 2  # millimetres
    if geometry and geometry.placed:
        affine = affines.scaling(1 / unit) @ geometry.affine
        fields.set_sform(affine, code)
        fields["pixdim"][1:4] = affines.column_lengths(affine)
        if not affines.is_sheared(affine):
            fields.set_qform(affine, code)


def unit_length(fields: Fields) -> float:
    """Return the header's unit of length, in millimetres."""
    return millimetres(_UNITS.get(int(fields["xyzt_units"]) & 7)) or 1.0


def _steps(fields: Fields) -> Array:
    steps = np.abs(fields["pixdim"][1:4].astype(float))
    return np.where(np.isfinite(steps) & (steps > 0), steps, 1.0)


def _sform(fields: Fields, rank: int) -> Array:
    affine = np.array([*(fields[row] for row in _ROWS), (0, 0, 0, 1)], float)
    if rank == 2 and not affine[:3, 2].any():  # a slice needs no third direction
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / (np.linalg.norm(normal) or 1)
    return affine


def _qform(fields: Fields) -> Array:
    """Return nibabel's qform, once the header has the repairs that the reference library, nifti1_io, makes."""
    repaired = fields.copy()
    repaired["pixdim"][:4] = [-1 if fields["pixdim"][0] < 0 else 1, *_steps(fields)]
    length = np.linalg.norm([float(fields[name]) for name in _QUATERNION])
    if length > 1:
        for name in _QUATERNION:
            repaired[name] = fields[name] / length
    affine: Array = repaired.get_qform()
    return affine
