"""Folders as hospitals export them: several series, copies, times and echoes."""

import os
import shutil
import subprocess

import nibabel
import numpy as np
import pytest

import resizecli
from resizecli import ResizeError
from tests.batch.conftest import command  # noqa: F401
from tests.formats.dicom_support import edit, item, uid, write, write_enhanced, write_slices
from tests.formats.internals import before_parsing_dicom, load, samples_of, series_in, shape_of
from tests.formats.volume_support import ramp
from tests.support import run

VOLUME = ramp((3, 4, 6), "u2")
SAGITTAL = [0, 1, 0, 0, 0, -1]
MR = {"SOPClassUID": uid.MRImageStorage, "Modality": "MR", "RepetitionTime": 2000, "SliceThickness": 1}


def names(folder):
    return [series.name for series in series_in(folder)]


def read(folder, series=None):
    return load(folder, series=series)


def numbered(number, description):
    return {"SeriesInstanceUID": f"1.2.{number}", "SeriesNumber": number, "SeriesDescription": description}


def stored(path):
    return np.asarray(nibabel.load(path).dataobj).T


@pytest.fixture
def export(tmp_path):
    folder = tmp_path / "study"
    write_slices(folder, VOLUME, prefix="A", **numbered(3, "Head 1.0 H30s"))
    write_slices(folder, VOLUME + 100, prefix="B", **numbered(12, "t1/post: *fs"))
    write_slices(folder, VOLUME[:1], prefix="L", ImageOrientationPatient=SAGITTAL, **numbered(1, "Scout"))
    shutil.copy(folder / "A1", folder / "A1 (copy)")
    report = item(SOPClassUID=uid.XRayRadiationDoseSRStorage, SOPInstanceUID="1.9", **numbered(501, "Dose Report"))
    report.save_as(folder / "SR", implicit_vr=True, enforce_file_format=True)
    return folder


def test_each_series_of_an_export_is_an_output(export, command, tmp_path):  # noqa: F811
    result = command("resize study -o out --spacing 1x1x1 --name {series}{ext}")
    outputs = {path.name.removesuffix(".nii.gz"): stored(path) for path in (tmp_path / "out").iterdir()}
    assert sorted(outputs) == ["12_t1_post_fs", "1_Scout", "3_Head_1.0_H30s"]
    np.testing.assert_array_equal(outputs["3_Head_1.0_H30s"], VOLUME)
    np.testing.assert_array_equal(outputs["12_t1_post_fs"], VOLUME + 100)
    assert "X-Ray Radiation Dose SR" in result.messages
    assert [record["series"] for record in command("info study --json").records][:2] == ["1_Scout", "3_Head_1.0_H30s"]


def test_each_header_is_parsed_once(export, command, monkeypatch):  # noqa: F811
    parsed = []
    before_parsing_dicom(monkeypatch, lambda path: parsed.append(path.name))
    command("resize study -o out --scale 1")
    assert sorted(parsed) == sorted(path.name for path in export.iterdir())


def test_a_changed_file_is_parsed_again(tmp_path):
    assert samples_of(read(write_slices(tmp_path, VOLUME))).min() == 0
    for path in list(tmp_path.iterdir()):
        edit(path, RescaleSlope=1, RescaleIntercept=5)
    assert samples_of(read(tmp_path)).min() == 5


def test_damage_spoils_only_its_own_series(export):
    (export / "B2").write_bytes((export / "B2").read_bytes().partition(b"\x28\0\x02\0")[0])
    (export / "L1").touch()
    with pytest.raises(ResizeError, match="B2 has no image"):
        read(export, "12_t1_post_fs")
    with pytest.raises(ResizeError, match="L1 is empty"):
        read(export, "1_Scout")
    np.testing.assert_array_equal(samples_of(read(export, "3_Head_1.0_H30s")), VOLUME)
    (export / "C0").write_bytes((export / "A0").read_bytes()[:200])  # it may have been of any series
    with pytest.raises(ResizeError, match="C0 is empty or not readable"):
        read(export, "3_Head_1.0_H30s")


def test_an_empty_file_among_radiographs_fails_alone(tmp_path, command):  # noqa: F811
    for at in range(2):
        write(tmp_path / f"in/{at}.dcm", VOLUME[at], Modality="DX", **numbered(at + 1, "chest"))
    (tmp_path / "in/2.dcm").touch()
    assert "2.dcm is empty" in command("resize in -o out --scale 1/2", status=1).messages
    assert len(list((tmp_path / "out").iterdir())) == 2


def test_names_are_safe_distinct_and_say_nothing_of_the_patient(tmp_path):
    patient = {"PatientName": "Li^Marianne", "PatientID": "A-77120", "PatientBirthDate": "19700102"}
    descriptions = ["../Liver LI marianne_A-77120 19700102", "liver", "x" * 64]
    for at, description in enumerate(descriptions):
        fields = numbered(2, description) | {"SeriesInstanceUID": f"1.2.{at}"}
        write_slices(tmp_path, VOLUME[:1], prefix=f"S{at}", **fields, **patient)
    assert names(tmp_path) == ["2_Liver", "2_liver_2", "2_" + "x" * 58]
    assert series_in(tmp_path)[0].description == "../Liver _"


def test_a_localizer_inside_a_series_is_an_output_of_its_own(tmp_path):
    write_slices(tmp_path, VOLUME[:1], prefix="A", ImageOrientationPatient=SAGITTAL, **numbered(4, "MPR"))
    write_slices(tmp_path, VOLUME, prefix="B", first=2, **numbered(4, "MPR"))
    assert names(tmp_path) == ["4_MPR", "4_MPR_2"]
    np.testing.assert_array_equal(samples_of(read(tmp_path, "4_MPR")), VOLUME)


def test_a_projection_at_a_slices_position_is_an_output_of_its_own(tmp_path):
    write_slices(tmp_path, VOLUME, ImageType=["ORIGINAL", "PRIMARY", "AXIAL"])
    write_slices(tmp_path, [VOLUME.max(axis=0)], prefix="MIP", first=9, ImageType=["DERIVED", "SECONDARY", "MIP"])
    assert [len(series.files) for series in series_in(tmp_path)] == [3, 1]


def test_radiographs_of_one_series_are_not_stacked(tmp_path):
    for at in (1, 0):
        write(tmp_path / f"IM{1 - at}", VOLUME[at], Modality="DX", InstanceNumber=at + 1)
    shutil.copy(tmp_path / "IM0", tmp_path / "IM9")
    assert names(tmp_path) == ["DX", "DX_2"]
    np.testing.assert_array_equal(samples_of(read(tmp_path, "DX_2")), VOLUME[1])


@pytest.mark.parametrize(("count", "first"), [(1, 1), (1, 9), (3, 1), (3, 9)])
def test_copies_under_new_identifiers_count_once(tmp_path, count, first):
    write_slices(write_slices(tmp_path, VOLUME), VOLUME[:count], prefix="X", first=first)
    np.testing.assert_array_equal(samples_of(read(tmp_path)), VOLUME, strict=True)


@pytest.mark.parametrize(
    ("field", "values", "step", "words"),
    [
        ("TemporalPositionIdentifier", [1, 2, 3], 2, None),
        ("AcquisitionNumber", [1, 2, 3], 2, None),
        ("AcquisitionTime", ["095959.5", "100001", "100002.5"], 1.5, None),
        ("AcquisitionDateTime", ["20200101235959", "20200102000002", "20200102000005"], 3, None),
        ("TriggerTime", [0, 40, 80], 0.04, None),
        ("FrameReferenceTime", [5000, 20000, 60000], None, "no even time step"),
        ("EchoTime", [4.5, 9, 20], None, "3 echoes, at 4.5, 9, 20 ms"),
    ],
)
def test_times_and_echoes_make_a_fourth_axis(tmp_path, field, values, step, words):
    for at, value in enumerate(values):  # neither names nor instance numbers give the order
        write_slices(tmp_path, VOLUME + 100 * at, prefix=f"I{9 - at}", first=30 - 10 * at, **MR, **{field: value})
    image = read(tmp_path)
    np.testing.assert_array_equal(samples_of(image), [VOLUME + 100 * at for at in range(3)])
    assert (image.axes, image.measurement.time_step) == ("TZYX", step)
    assert [words in note.message for note in image.notes] == ([True] if words else [])


def test_components_and_echoes_of_a_time_series_are_separate_outputs(tmp_path):
    for at, (kind, echo, time) in enumerate(np.ndindex(2, 2, 2)):
        fields = {"ImageType": ["ORIGINAL", "PRIMARY", "MP"[kind]], "EchoTime": 5 + echo, "AcquisitionNumber": time + 1}
        write_slices(tmp_path, VOLUME + at, prefix=f"I{at}", first=3 * at + 1, **MR, **fields)
    assert names(tmp_path) == ["MR_echo1", "MR_echo2", "MR_phase_echo1", "MR_phase_echo2"]
    np.testing.assert_array_equal(samples_of(read(tmp_path, "MR_phase_echo1")), [VOLUME + 4, VOLUME + 5])


def test_an_unfinished_last_volume_is_an_output_of_its_own(tmp_path):
    for at, count in enumerate([3, 3, 2]):
        write_slices(tmp_path, VOLUME[:count] + at, prefix=f"I{at}", AcquisitionNumber=at + 1, **MR)
    assert [shape_of(read(tmp_path, name)) for name in names(tmp_path)] == [(2, 3, 4, 6), (2, 4, 6)]


def test_weightings_are_matched_across_the_slices_of_an_enhanced_file(tmp_path):
    order = [(0, 0), (0, 1), (0, 2), (1, 2), (1, 0), (1, 1)]

    def weighting(at):
        direction = [item(DiffusionGradientOrientation=np.eye(3)[at].tolist())]
        return [item(DiffusionBValue=1000.0 * bool(at), DiffusionGradientDirectionSequence=direction)]

    each = [{"MRDiffusionSequence": weighting(at)} for _, at in order]
    frames = [VOLUME[z] + 100 * at for z, at in order]
    image = read(write_enhanced(tmp_path / "a.dcm", frames, [z for z, _ in order], each))
    np.testing.assert_array_equal(samples_of(image), [VOLUME[:2] + 100 * at for at in range(3)])
    assert "b = 0, 1000" in image.notes[0].message


def test_declared_dimensions_order_frames_that_have_no_times(tmp_path):
    order = [(0, 1), (0, 0), (1, 0), (1, 1)]
    each = [{"FrameContentSequence": [item(DimensionIndexValues=[z + 1, at + 1])]} for z, at in order]
    path = write_enhanced(tmp_path / "a.dcm", [VOLUME[z] + at for z, at in order], [z for z, _ in order], each)
    np.testing.assert_array_equal(samples_of(read(path)), [VOLUME[:2], VOLUME[:2] + 1])


def test_enhanced_files_with_a_volume_each(tmp_path):
    for at in range(2):
        each = [{"FrameContentSequence": [item(TemporalPositionIndex=at + 1)]}] * 3
        write_enhanced(tmp_path / f"I{9 - at}", VOLUME[::-1] + at, [2, 1, 0], each)
    np.testing.assert_array_equal(samples_of(read(tmp_path)), [VOLUME, VOLUME + 1])


def test_a_time_series_agrees_with_dcm2niix(tmp_path, command):  # noqa: F811
    program = pytest.importorskip("dcm2niix").bin
    for at in range(3):
        fields = {"AcquisitionNumber": at + 1, "AcquisitionTime": f"10000{2 * at}", "PixelSpacing": [0.5, 0.75]}
        write_slices(
            tmp_path / "s",
            VOLUME + 100 * at,
            [4, 2, 0],
            f"I{9 - at}",
            3 * at + 1,
            **MR,
            **fields,
            **numbered(2, "bold"),
        )
    subprocess.run([program, "-f", "peer", "-o", tmp_path, tmp_path / "s"], check=True, capture_output=True)
    command("resize s -o ours.nii --scale 1")
    ours, peer = (nibabel.as_closest_canonical(nibabel.load(tmp_path / name)) for name in ("ours.nii", "peer.nii"))
    np.testing.assert_array_equal(ours.get_fdata(), peer.get_fdata())
    np.testing.assert_allclose(ours.affine, peer.affine, atol=1e-5)
    assert ours.header.get_zooms() == peer.header.get_zooms()


@pytest.mark.parametrize(
    "typed", ["1950-03-04", "04.03.1950", "3/4/50", "04031950", "MUELLER", "Muller", "Hans", "hans_weiss", "X77821"]
)
def test_other_spellings_of_the_patients_details_are_taken_out(tmp_path, typed):
    patient = {"PatientName": "Müller^Hans", "PatientBirthName": "Weiß", "PatientBirthDate": "19500304"}
    patient |= {"OtherPatientIDs": "X77821", "SpecificCharacterSet": "ISO_IR 100"}
    write(tmp_path / "a", VOLUME[0], SeriesDescription=f"Thorax 3.0 {typed} B50f Hans2", **patient)
    assert names(tmp_path) == ["Thorax_3.0_B50f_2"]


def test_studies_without_series_identifiers_are_not_merged(tmp_path):
    for study in (1, 2):
        fields = {"SeriesInstanceUID": "", "SeriesNumber": 1, "StudyInstanceUID": f"1.{study}"}
        write_slices(tmp_path, VOLUME + study, prefix=f"s{study}_", **fields)
    assert [len(series.files) for series in series_in(tmp_path)] == [3, 3]


def outputs(folder):
    return {path.relative_to(folder).as_posix(): stored(path).tolist() for path in folder.rglob("*.nii.gz")}


SIX = ramp((6, 4, 6), "u2")


def write_part(folder, heights, volume=SIX, **fields):
    write_slices(folder, volume[heights], heights, **fields)


@pytest.mark.parametrize("inputs", ["export -r", "export/a export/b export/c --jobs 2"])
@pytest.mark.parametrize("parts", [[[0, 1], [2, 3], [4, 5]], [[0, 3], [1, 4], [2, 5]], [[4, 5], [0, 1, 2], [2, 3, 4]]])
def test_a_series_over_several_folders_is_one_volume(tmp_path, command, inputs, parts):  # noqa: F811
    for name, heights in zip("abc", parts, strict=True):
        write_part(tmp_path / "export" / name, heights)
    command(f"resize {inputs} -o out --scale 1")
    assert outputs(tmp_path / "out") == {"a.nii.gz": SIX.tolist()}
    image = resizecli.open([tmp_path / "export" / name for name in "abc"], stack=True)
    np.testing.assert_array_equal(np.asarray(image).T, SIX)


def test_the_other_series_of_joined_folders_stay_where_they_are(tmp_path, command):  # noqa: F811
    for at, name in enumerate("ab"):
        write_part(tmp_path / "export" / name, [3 * at, 3 * at + 1, 3 * at + 2], **numbered(1, "whole"))
        write_slices(tmp_path / "export" / name, VOLUME + at, prefix="X", **numbered(2 + at, "own"))
    command("resize export -r -o out --scale 1")
    expected = {"a_1_whole.nii.gz": SIX, "a_2_own.nii.gz": VOLUME, "b.nii.gz": VOLUME + 1}
    assert outputs(tmp_path / "out") == {name: volume.tolist() for name, volume in expected.items()}
    command("resize export -r -o one.nii --series 1 --scale 1")
    np.testing.assert_array_equal(stored(tmp_path / "one.nii"), SIX)


@pytest.mark.parametrize(
    ("heights", "added", "fields"),
    [([0, 1, 2], 0, {}), ([0, 1, 2], 9, {}), ([0, 1], 0, {}), ([2, 3], 9, {}), ([3, 4], 0, {"PatientID": "other"})],
    ids=["copy", "reworked", "partial copy", "reworked overlap", "another patient"],
)
def test_copies_and_strangers_are_not_joined(tmp_path, command, heights, added, fields):  # noqa: F811
    write_part(tmp_path / "export/a", [0, 1, 2])
    write_part(tmp_path / "export/b", heights, SIX + added, **fields)
    command("resize export -r -o out --scale 1")
    assert outputs(tmp_path / "out") == {"a.nii.gz": SIX[:3].tolist(), "b.nii.gz": (SIX + added)[heights].tolist()}


@pytest.mark.parametrize("kept", [0, 200, 700, -60])
def test_a_lost_slice_in_the_second_folder_fails_the_whole_series(tmp_path, command, kept):  # noqa: F811
    write_part(tmp_path / "export/a", [0, 1, 2])
    write_part(tmp_path / "export/b", [3, 4, 5])
    last = tmp_path / "export/b/IM2"
    last.write_bytes(last.read_bytes()[: min(kept, last.stat().st_size - 1)])
    assert "IM2" in command("resize export -r -o out --scale 1", status=1).messages
    assert not outputs(tmp_path / "out")


def test_named_slices_are_stacked_by_their_positions(tmp_path, command):  # noqa: F811
    write_part(tmp_path / "ct", [3, 0, 5, 1, 4, 2])
    command("resize --stack -o a.nii", *sorted((tmp_path / "ct").iterdir()))
    np.testing.assert_array_equal(stored(tmp_path / "a.nii"), SIX)


def test_each_series_of_a_folder_looks_only_at_its_own_files(tmp_path, monkeypatch):
    def looks(count):
        folder, seen, stat = tmp_path / f"in{count}", [], os.stat
        for number in range(1, count + 1):
            write_slices(folder, VOLUME, prefix=f"S{number}_", SeriesInstanceUID=f"1.2.{number}", SeriesNumber=number)
        with monkeypatch.context() as patch:
            patch.setattr(os, "stat", lambda path, **options: seen.append(path) or stat(path, **options))
            run("resize", folder, "-o", tmp_path / f"out{count}", "--scale", 0.5)
        return sum(str(path).endswith("S1_0") for path in seen)

    assert 0 < looks(30) < 2 * looks(3)


def test_a_series_that_changes_after_its_folder_was_listed_is_read_anew(tmp_path):
    for number in (1, 2):
        write_slices(tmp_path, VOLUME, prefix=f"S{number}_", SeriesInstanceUID=f"1.2.{number}", SeriesNumber=number)
    name = names(tmp_path)[0]
    edit(tmp_path / "S1_2", SeriesInstanceUID="1.2.3", SeriesNumber=3)
    assert shape_of(read(tmp_path, name))[0] == 2


def test_dir_keeps_the_order_of_a_series_folders(tmp_path):
    for visit in ("1", "2"):
        write_slices(tmp_path / "in/anna" / visit, VOLUME, SeriesInstanceUID=f"1.2.{visit}", SeriesNumber=3)
    run("resize", "in", "-r", "-o", "out", "--scale", 1, "--name", "{width}/{dir}/{series}{ext}", cwd=tmp_path)
    written = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.nii.gz"))
    assert written == ["out/6/anna/1/3_CT.nii.gz", "out/6/anna/2/3_CT.nii.gz"]
