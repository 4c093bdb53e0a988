"""Folders and trees of several DICOM series."""

import pickle
from pathlib import Path

import nibabel
import numpy as np
import pytest

import resizecli
from resizecli import ResizeError
from tests.support import noise, save_picture

pydicom = pytest.importorskip("pydicom")

PATIENT = "Doe^Jane"


def dataset(kind, number, description):
    data = pydicom.Dataset()
    data.file_meta = pydicom.dataset.FileMetaDataset()
    data.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    data.SOPClassUID, data.SOPInstanceUID = kind, pydicom.uid.generate_uid()
    data.SeriesInstanceUID, data.SeriesNumber, data.SeriesDescription = f"1.2.3.{number}", number, description
    data.PatientName = data.PatientID = PATIENT
    return data


def series(folder, number, description, step=2):
    """Write four slices of 8x6, whose values are all the series' number."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for at in range(4):
        data = dataset(pydicom.uid.MRImageStorage, number, description)
        data.Modality, data.InstanceNumber, data.PixelSpacing = "MR", at + 1, [1, 1]
        data.ImagePositionPatient, data.ImageOrientationPatient = [0, 0, at * step], [1, 0, 0, 0, 1, 0]
        data.set_pixel_data(np.full((6, 8), number, "uint16"), "MONOCHROME2", 16)
        data.save_as(Path(folder, f"IM{at}{number:03}"), enforce_file_format=True)


def report(folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    data = dataset(pydicom.uid.BasicTextSRStorage, 99, "Findings")
    data.Modality = "SR"
    data.save_as(Path(folder, "SR1"), enforce_file_format=True)


@pytest.fixture
def export(command):
    for folder in ("in/a", "in/b"):
        series(folder, 3, "T1 axial")
        series(folder, 12, "T2/FLAIR", step=4)
    series("in/c", 5, "T1 post", step=4)
    report("in/c")


def values(folder):
    """Map each volume in a tree to its one value."""
    paths = Path(folder).rglob("*.nii.gz")
    return {path.relative_to(folder).as_posix(): np.unique(nibabel.load(path).dataobj).item() for path in paths}


@pytest.mark.usefixtures("export")
class TestExport:
    def test_each_series_gets_an_output(self, command):
        result = command("resize in -r -o out --scale 1/2 --json")
        assert values("out") == {
            "a_3_T1_axial.nii.gz": 3,
            "a_12_T2_FLAIR.nii.gz": 12,
            "b_3_T1_axial.nii.gz": 3,
            "b_12_T2_FLAIR.nii.gz": 12,
            "c.nii.gz": 5,
        }
        assert ("in/b", "12_T2_FLAIR") in [(record["input"], record["series"]) for record in result.records]
        assert "passed over the series 99_Findings" in result.messages
        assert "Doe" not in result.messages + result.output
        again = command("resize in -r -o out --scale 1/2 --json --skip-existing")
        assert [record["status"] for record in again.records] == ["skipped"] * 5

    def test_names_by_series_alone_keep_their_folders(self, command):
        command("resize in -r -o out --scale 1/2 --series t1 --name {series}{ext}")
        assert values("out") == {"a/3_T1_axial.nii.gz": 3, "b/3_T1_axial.nii.gz": 3, "c/5_T1_post.nii.gz": 5}

    def test_series_that_would_share_a_name_are_refused(self, command):
        messages = command("resize in/a -o out --scale 1/2 --name one.nii.gz", status=2).messages
        assert "in/a (series 12_T2_FLAIR) and in/a (series 3_T1_axial) would both become" in messages

    @pytest.mark.parametrize(("wanted", "number"), [("3", 3), ("012", 12), ("flair", 12), ("T1 AX", 3), ("t1_ax", 3)])
    def test_one_series_is_chosen(self, command, wanted, number):
        command("resize in/a -o out/one.nii.gz --scale 1/2 --series", wanted)
        assert values("out") == {"one.nii.gz": number}
        assert np.unique(pickle.loads(pickle.dumps(resizecli.open("in/a", series=wanted)))) == [number]

    @pytest.mark.parametrize("wanted", ["--series 5,12,77", "--series 5 --series flair --series 77"])
    def test_several_series_are_chosen_and_pictures_are_left(self, command, wanted):
        save_picture(Path("in/logo.png"), noise((4, 4), "uint8"))
        messages = command(f"resize in -r -o out --scale 1/2 {wanted}").messages
        assert sorted(values("out").values()) == [5, 12, 12]
        assert not Path("out/logo.png").exists()
        assert "no series matches --series 77" in messages

    @pytest.mark.parametrize("given", ["-o one.nii.gz", "-o one.nii.gz --series 2", "-o out --series dwi"])
    def test_what_there_is_gets_listed(self, command, given):
        messages = command(f"resize in/a --scale 1/2 {given}", status=1).messages
        assert "3_T1_axial, 12_T2_FLAIR" in messages
        assert "--series" in messages
        assert [path.name for path in Path().iterdir()] == ["in"]

    @pytest.mark.parametrize("wanted", [None, 7, "t"])
    def test_python_lists_what_there_is(self, wanted):
        with pytest.raises(ResizeError, match="3_T1_axial, 12_T2_FLAIR"):
            resizecli.open("in/a", series=wanted)

    def test_info_lists_the_series(self, command):
        lines = command("info in -r").output.splitlines()
        assert lines[0].startswith("in/a (series 3_T1_axial): dicom, 8x6x4")
        assert lines[-1].endswith("series 5_T1_post")
        records = command("info in/a --json").records
        assert [(each["series"], each["spacing"][2]) for each in records] == [("3_T1_axial", 2), ("12_T2_FLAIR", 4)]

    def test_a_median_several_outputs_and_templates_go_by_series(self, command):
        assert "1x1x4 mm" in command("resize in -r -o median --spacing median").messages
        command("resize in/a -o out --scale 1 --scale 1/2 --name {series}x{factor}{ext}")
        assert len(values("out")) == 4
        command("resize in/a -o like --like out/{series}x2.nii.gz")
        command("resize in/a -o like2 --like like/{stem}.nii.gz")
        for name in ("3_T1_axial", "12_T2_FLAIR"):
            assert np.allclose(
                nibabel.load(f"like2/a_{name}.nii.gz").affine, nibabel.load(f"out/{name}x2.nii.gz").affine
            )

    def test_a_damaged_series_fails_alone(self, command):
        Path("in/a/IM2003").write_bytes(Path("in/a/IM2003").read_bytes()[:-20])
        assert "in/a (series 3_T1_axial): " in command("resize in/a -o out --scale 1/2", status=1).messages
        assert values("out") == {"a_12_T2_FLAIR.nii.gz": 12}


def test_uneven_slices_have_no_affine_until_they_are_sampled_or_declared_even(command):
    series("in", 3, "T1")
    Path("in/IM2003").unlink()
    assert command("info in --json").records[0]["affine"] is None
    (record,) = command("resize in -o out.nii --spacing median --json").records
    assert (record["to_input"], record["grid"], record["spacing"][:2]) == (None, {}, [1, 1])
    image = resizecli.open("in", input_spacing=(2, 2))
    assert (image.affine, image.spacing, image.resize(spacing=2).to_input) == (None, (2, 2, None), None)
    for export in (image.to_nibabel, lambda: image.save("plain.nii")):
        with pytest.raises(ResizeError, match="spacing"):
            export()
    assert resizecli.open("in", input_spacing="xx5").to_nibabel().header.get_zooms() == (1, 1, 5)


def test_named_files_are_chosen_by_series_too(command):
    series("in", 3, "T1")
    series("in", 4, "T2")
    command("resize in/IM0003 in/IM0004 -o out --scale 1/2 --series t2")
    assert values("out") == {"IM0004.nii.gz": 4}


def test_a_folder_with_no_image_is_an_error(command):
    report("in")
    assert "not images" in command("resize in -o out --scale 1/2", status=1).messages
