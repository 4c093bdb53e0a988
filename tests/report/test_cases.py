"""Which cases the page puts first, and what it draws of them."""

import os
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import resizecli
from samples.study import FAULTS, write_study
from tests.batch.running import contents, pictures
from tests.batch.test_cluster import Cluster
from tests.formats.dicom_support import write_slices
from tests.places.datasets import pack
from tests.report.reading import box, cards, coloured, flags, rows, text_of, write_scan
from tests.support import noise, run, save_picture

REPORT = "--report run.html"
HALF = f"--scale 0.5 {REPORT}"
PLANTED = {
    "study/images/case_163_0000.nii.gz": ["Failed"],
    "study/images/case_017_0000.nii.gz": ["Empty mask"],
    "study/images/case_058_0000.nii.gz": ["Mask off its scan"],
    "study/images/case_101_0000.nii.gz": ["Unusual spacing"],
}
SCAN = noise((32, 32, 32), "int16")


def small_study():
    write_study("study", [*range(12), *FAULTS], side=48)
    return f"resize study -r -o out --spacing 10 {REPORT}"


def test_four_faults_among_200_cases_come_first_and_nothing_else_is_flagged(command):
    write_study("study", side=48)
    assert "run.html: 4 cases to look at" in command(f"resize study -r -o out --spacing 10 {REPORT}", status=1).messages
    assert list(flags().items()) == list(PLANTED.items())
    assert cards()[2].reasons["Mask off its scan"] == "case_058.nii.gz: it reaches 60 mm past its scan"
    assert [list(card.pictures) for card in cards("others")] == [["Before", "After"]] * 196
    assert len(rows()) == 400


def test_a_resumed_run_tells_of_the_whole_job(command):
    command(line := small_study(), status=1)
    first = rows()
    assert "run.html exists; add --overwrite" in command(line, status=2).messages
    os.remove("out/labels/case_003.nii.gz")
    records = command(f"{line} --skip-existing --json", status=1).records
    assert flags() == PLANTED
    assert [row[:2] + row[3:] for row in rows()] == [row[:2] + row[3:] for row in first]
    assert [list(card.pictures) for card in cards("others")] == [["Before", "After"]] * 12
    assert {each["recipe"] for each in records if each["status"] == "skipped"} == {None}


def test_a_cluster_gives_the_same_page(command, tmp_path_factory):
    command(line := small_study(), status=1)
    local = rows()
    shutil.rmtree("out")
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start(workers=2)
        command(f"{line} --overwrite --scheduler {cluster.address}", status=1)
    assert rows() == local


def test_cases_in_archives_are_drawn(command):
    small_study()
    pack("study.tar", contents(Path("study")))
    command(f"resize study.tar -o out.zip --spacing 10 {REPORT}", status=1)
    assert list(flags().values()) == list(PLANTED.values())
    assert [[coloured(each).any() for each in card.pictures.values()] for card in cards("others")] == [[True] * 2] * 12


@pytest.mark.parametrize(
    ("scan", "mask"),
    [
        ("imagesTr/liver_{}", "labelsTr/liver_{}"),
        ("imagesTr/la_00{}_0000", "labelsTr/la_00{}"),
        ("volume-{}", "segmentation-{}"),
        ("case_0000{}/imaging", "case_0000{}/segmentation"),
        ("s000{}/ct", "s000{}/segmentations/liver"),
        ("BraTS_00{0}/BraTS_00{0}_t1", "BraTS_00{0}/BraTS_00{0}_seg"),
        ("sub-0{0}/anat/sub-0{0}_T1w", "derivatives/sub-0{0}/anat/sub-0{0}_label-lesion_mask"),
        ("p{}/t1", "p{}/tumour"),
        ("set{}/images/a", "set{}/masks/a"),
    ],
)
def test_masks_find_their_scans_as_datasets_name_them(command, scan, mask):
    for number in range(3):
        write_scan(f"in/{scan.format(number)}.nii", SCAN, origin=(100 * number, 0, 0))
        write_scan(f"in/{mask.format(number)}.nii", box(), origin=(100 * number, 3 * (number == 1), 0))
    command(f"resize in -r -o out {HALF}")
    assert flags() == {f"in/{scan.format(1)}.nii": ["Mask off its scan"]}
    assert len(cards("others")) == 2


@pytest.mark.parametrize(
    ("mask", "reason"),
    [
        ((box((16, 16, 16)), (2, 2, 2), (0.5, 0.5, 0.5)), None),
        ((box((16, 16, 16)), (1, 1, 1), (8, 8, 8)), "its output is 8 × 8 × 8, and its scan's is 16 × 16 × 16"),
        ((box(), (-1, 1, 1), (31, 0, 0)), "its output's axes differ from its scan's"),
        ((box(), (0.5, 0.5, 0.5)), "its spacing is 0.5 × 0.5 × 0.5 mm, and its scan's is 1 × 1 × 1 mm"),
    ],
)
def test_a_mask_inside_its_scan_is_flagged_if_their_outputs_do_not_fit(command, mask, reason):
    write_scan("in/a.nii", SCAN)
    write_scan("in/a_seg.nii", *mask)
    command(f"resize in -o out --spacing 2 {REPORT}")
    (card,) = cards() + cards("others")
    assert card.reasons.get("Mask off its scan") == (reason and f"a_seg.nii: {reason}")
    assert coloured(card.pictures["After"]).any()


def test_one_shifted_modality_is_found_and_told_once_for_two_targets(command):
    for channel in range(3):
        write_scan(f"in/images/c1_000{channel}.nii", SCAN, origin=(20 * (channel == 1), 0, 0))
    write_scan("in/labels/c1.nii", box())
    command(f"resize in -r -o out --scale 1 --name {{stem}}_{{factor}}{{ext}} {HALF}")
    assert [(card.name, list(card.reasons)) for card in cards()] == [("in/images/c1_0001.nii", ["Mask off its scan"])]


def test_several_files_in_a_wrong_unit_do_not_hide_each_other(command):
    for number in range(12):
        write_scan(f"in/{number}.nii", SCAN[:8, :8, :8], [10 if number < 2 else 1] * 3)
    command(f"resize in -o out {HALF}")
    assert flags() == {"in/0.nii": ["Unusual spacing"], "in/1.nii": ["Unusual spacing"]}


def test_the_page_says_what_it_could_not_check(command):
    for name, samples in (("images/1", SCAN), ("images/2", SCAN), ("labels/2", box()), ("labels/3", box())):
        write_scan(f"in/{name}.nii", samples)
    line = f"resize {pack('a.tar', contents(Path('in')))} -o b.tar --skip-existing {HALF}"
    for sentences in (
        ("no scan was found for a.tar/labels/3.nii", "no mask was found for a.tar/images/1.nii"),
        ("No case needs a look, of those that were looked at", "an earlier run made the outputs of a.tar"),
    ):
        command(line)
        assert all(each in text_of(Path("run.html").read_text("utf-8")) for each in sentences)


def test_an_empty_prediction_is_flagged_and_a_later_frame_is_drawn(command):
    write_scan("in/empty.nii", np.stack([np.ones((32, 32, 32), "f4"), box() / np.float32(2)], -1))
    write_scan("in/found.nii", np.stack([np.ones((32, 32, 32), "f4"), box() * np.float32(2)], -1))
    records = command(f"resize in -o out --argmax --kernel nearest --json {HALF}").records
    assert sorted(str(each["label_volumes"]) for each in records) == ["{'1': {'before': None, 'after': 512.0}}", "{}"]
    assert flags() == {"in/empty.nii": ["Empty mask"]}

    write_scan("cine_seg.nii", np.stack([0 * box(), box()], -1))
    command(f"resize cine_seg.nii -o out --overwrite {HALF}")
    assert [coloured(each).any() for each in cards("others")[0].pictures.values()] == [True, True]


def test_a_grey_mask_keeps_its_labels_in_a_format_that_has_only_colours(command):
    save_picture(Path("a_mask.png"), box((40, 40), label=255))
    (record,) = command("resize a_mask.png -o b.webp --scale 0.5 --json").records
    assert record["label_volumes"] == {"255": {"before": 64, "after": 64}}


def test_a_mask_is_checked_against_the_scan_that_like_names(command):
    for number in range(2):
        write_scan(f"images/{number}.nii", SCAN)
        write_scan(f"labels/{number}.nii", box(start=12), origin=(5 * number, 0, 0))
    for _ in range(2):
        command(f"resize labels -o out --like images/{{stem}}{{ext}} --skip-existing {REPORT}")
        assert flags()["images/1.nii"][0] == "Mask off its scan"
        assert [(card.name, len(card.pictures)) for card in cards("others")] == [("images/0.nii", 2)]


def test_pictures_with_masks_of_another_shape_or_with_nothing_in_them(command):
    for name, shape, label in (("good", (40, 60), 1), ("turned", (60, 40), 1), ("empty", (40, 60), 0)):
        save_picture(Path(f"in/JPEGImages/{name}.jpg"), noise((40, 60, 3), "uint8"))
        save_picture(Path(f"in/SegmentationClass/{name}.png"), box(shape, label=label))
    save_picture(Path("in/y/blank.png"), box((40, 60), label=0))
    command(f"resize in -r -o out {HALF}")
    assert flags() == {
        "in/JPEGImages/empty.jpg": ["Empty mask"],
        "in/y/blank.png": ["Blank image"],
        "in/JPEGImages/turned.jpg": ["Mask off its scan"],
    }


@pytest.mark.parametrize(("kept", "expected"), [(32, []), (31, []), (29, ["Volume changed"]), (15, ["Label vanished"])])
def test_a_label_that_loses_over_a_tenth_is_flagged_and_drawn(command, kept, expected):
    labels = box(start=2, side=12, label=2)
    labels[20:28, 20:28, 16:] = 1
    write_scan("a_seg.nii", labels)
    command(f"resize a_seg.nii -o b.nii --region 32x32x{kept}+0+0+0 {REPORT}")
    assert flags().get("a_seg.nii", []) == expected
    if expected:  # The slices go through that label, and not through the larger one.
        assert coloured(cards()[0].pictures["Before"][:, :256]).sum() == pytest.approx(64 * 64, rel=0.1)


def test_slices_go_through_an_off_centre_lesion_before_and_after(command):
    write_scan("in/a.nii", SCAN // 256, (1, 1, 2))
    write_scan("in/a_seg.nii", box(start=2, side=4), (1, 1, 2))
    command(f"resize in -o out --spacing 1 --orient LPI --canvas 40x40x64 {REPORT}")
    ((_, _, drawn),) = cards("others")
    for picture in drawn.values():
        areas = [coloured(picture[:, 264 * view :][:, :256]).sum() for view in range(3)]
        assert areas == pytest.approx([16 * 16, 16 * 32, 16 * 32], rel=0.25)


def test_an_odd_size_stands_out_and_an_upright_picture_does_not(command):
    pictures(Path("in"), 20, (90, 160, 3))
    for name, shape in (("upright", (160, 90, 3)), ("icon", (16, 16, 3))):
        save_picture(Path(f"in/{name}.png"), noise(shape, "uint8"))
    command(f"resize in -o out --size 32x32 {REPORT}")
    assert [card[:2] for card in cards()] == [
        ("in/icon.png", {"Unusual size": "its size is 16 × 16, and the median is 160 × 90"})
    ]


def test_a_note_flags_its_file_unless_most_have_it(command):
    pictures(Path("in"), 3)
    for count, flagged in ((1, 1), (12, 0)):
        for number in range(count):
            save_picture(Path(f"in/alpha{number}.png"), noise((24, 32, 4), "uint8"))
        command(f"resize in -o out --format jpg --overwrite {HALF}")
        assert list(flags().values()) == [["Note"]] * flagged
    assert "12 files have a note such as" in text_of(Path("run.html").read_text("utf-8"))


def test_a_large_run_draws_each_kind_of_fault_and_a_sample(command):
    pictures(Path("in"), 300, (8, 8, 3))
    for number in range(210):
        Path(f"in/bad{number}.png").write_bytes(b"no picture")
    save_picture(Path("in/z_mask.png"), box((8, 8), label=0))
    command(f"resize in -o out {HALF}", status=1)
    assert (len(cards()), cards()[-1].name, len(cards("others")), len(rows())) == (200, "in/z_mask.png", 50, 511)


def test_in_place_only_the_result_is_drawn_and_in_a_dry_run_only_the_input(command):
    pictures(Path("in"), 1)
    for options, title, shape in (("--dry-run", "Before", (240, 320, 3)), ("", "After", (252, 336, 3))):
        command(f"resize in -o in --overwrite {options} {HALF}")
        assert {name: each.shape for name, each in cards("others")[0].pictures.items()} == {title: shape}


def test_the_page_holds_nothing_private(command):
    write_slices(Path("in/ct"), noise((4, 8, 8), "int16"), PatientName="Secret^Jane", PatientID="Secret7")
    exif = PIL.Image.Exif()
    exif[0xA430], exif.get_ifd(0x8825)[27] = "Secret owner", b"Secret place"
    save_picture(Path("in/a.jpg"), noise((24, 32, 3), "uint8"), exif=exif)
    command(f"resize in -r -o out --keep-metadata --exclude https://me:Secret@host/a?sig=Secret {HALF}")
    assert b"Secret" in Path("out/a.jpg").read_bytes()
    assert [list(card.pictures) for card in cards() + cards("others")] == [["Before", "After"]] * 2
    assert "Secret" not in str(rows())
    assert "Secret" not in Path("run.html").read_text("utf-8").partition('<ul class="notes">')[0]


def test_the_page_replaces_nothing_unasked(command):
    pictures(Path("in"), 1)
    Path("run.html").write_text("mine")
    assert "run.html exists" in command(f"resize in -o out --skip-existing {HALF}", status=2).messages
    assert ".html" in command("resize in -o out --scale 2 --report in/000.png --overwrite", status=2).messages
    assert (sorted(os.listdir()), Path("run.html").read_text()) == (["in", "run.html"], "mine")


def test_nothing_of_the_page_is_loaded_unless_it_is_asked_for(command):
    pictures(Path("in"), 1)
    for options, is_loaded in (((), False), (("--report", "run.html"), True)):
        arguments = "resize", "in", "-o", "out", "--scale", 2, "--overwrite", *options
        imports = run(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
        assert ("jinja2" in imports, "resizecli.analysis" in imports) == (is_loaded, is_loaded)


def test_the_json_has_each_labels_volume_as_the_files_hold_it(command):
    labels = box(start=3, side=9) + box(start=20, side=5, label=7)
    write_scan("in/a.nii", labels, (0.5, 1, 4))
    write_scan("in/b.nii", SCAN)
    colours = np.where(box((40, 40))[..., None], (255, 128, 0), 0).astype("u1")
    save_picture(Path("in/c_mask.png"), colours)
    write_scan("in/d_seg.nii", np.arange(11**3, dtype="i2").reshape(11, 11, 11).repeat(4, 0).repeat(4, 1).repeat(4, 2))
    records = {each["input"]: each for each in command("resize in -o out --scale 0.5 --kernel linear --json").records}
    after = np.bincount(np.asarray(resizecli.open("out/a.nii")).ravel())
    assert {name: each["label_volumes"] for name, each in records.items()} == {
        "in/a.nii": {"1": {"before": 2 * 9**3, "after": 16 * after[1]}, "7": {"before": 250, "after": 16 * after[7]}},
        "in/b.nii": None,
        "in/c_mask.png": {"#ff8000": {"before": 64, "after": 64}},
        "in/d_seg.nii": None,  # It has over 1,000 labels.
    }
    assert records["in/a.nii"]["input_spacing"] == [0.5, 1, 4]


@pytest.mark.parametrize("suffix", ["nii.gz", "nrrd", "mha", "tif", "npy", "zarr", "mrc"])
def test_label_volumes_in_any_format_and_in_place(command, suffix):
    resizecli.open(box(), axes="ZYX").resize(scale=1, labels=True).save(f"a.{suffix}")
    (record,) = command(
        f"resize a.{suffix} -o a.{suffix} --scale .5x.5x.5 --labels --overwrite --json {REPORT}"
    ).records
    assert record["label_volumes"] == {"1": {"before": 512, "after": 512}}
    assert coloured((cards() + cards("others"))[0].pictures["After"]).sum() == pytest.approx(3 * 64 * 64, rel=0.1)
