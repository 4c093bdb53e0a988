"""Folders of slices as volumes."""

import pickle
import tracemalloc
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile

import resizecli
from resizecli import ResizeError, imresize3
from tests.batch.running import contents
from tests.support import noise, save_picture

VOLUME = noise((12, 10, 14), "uint8")


def slices(folder, volume=VOLUME, numbers=None, name="z{}.png"):
    for number, plane in zip(numbers or range(1, len(volume) + 1), volume, strict=True):
        save_picture(Path(folder, name.format(number)), plane)
    return sorted(Path(folder).iterdir())  # z10 before z2, as a shell gives them


@pytest.mark.parametrize("how", ["folder", "names", "list"])
def test_slices_are_joined_in_natural_order(command, how):
    names = slices("in")
    Path("list.txt").write_text("\n".join(map(str, [*names, names[0]])))
    Path("in/notes.txt").write_text("not a slice")
    inputs = {"folder": ["in"], "names": names, "list": ["--files-from", "list.txt"]}[how]
    result = command("resize --stack -o out.tif --json", *inputs)
    assert np.array_equal(tifffile.imread("out.tif"), VOLUME)
    (record,) = result.records
    assert (record["input"], record["size"], record["notes"], record["recipe"]["stack"]) == (
        "in",
        [14, 10, 12],
        [],
        True,
    )


@pytest.mark.parametrize("shape", [(12, 10, 14), (6, 10, 14, 3)])
def test_ties_go_as_in_a_tiff_stack(command, shape):
    volume = noise(shape, "uint8")
    slices("in", volume)
    tifffile.imwrite("whole.tif", volume, metadata={"axes": "ZYXS"[: len(shape)]})
    command("resize in --stack -o a.tif --scale 0.7")
    command("resize whole.tif -o b.tif --scale 0.7")
    assert np.array_equal(tifffile.imread("a.tif"), tifffile.imread("b.tif"))
    as_in_matlab = imresize3(np.moveaxis(volume, 0, 2), 0.7)
    assert np.array_equal(tifffile.imread("a.tif"), np.moveaxis(as_in_matlab, 2, 0))


def test_a_stack_takes_a_spacing_and_axes(command):
    slices("in")
    command("resize in --stack --input-spacing 0.5x0.5x2 --spacing 1 -o out.nii.gz")
    image = nibabel.load("out.nii.gz")
    assert (image.shape, image.header.get_zooms()) == ((7, 5, 24), (1, 1, 1))
    assert command("resize in --stack --axes TYX --scale 1/2 -o film.tif --json").records[0]["size"] == [7, 5]
    assert "in: png, 14x10x12, uint8" in command("info in --stack").output


def test_arrays_are_stacked_whatever_their_order_in_memory(command):
    for number, plane in enumerate(VOLUME):
        np.save(f"{number}.npy", np.asfortranarray(plane) if number % 2 else plane)
    assert np.array_equal(resizecli.open(".", stack=True), VOLUME)


@pytest.mark.parametrize(
    ("odd", "words"),
    [(VOLUME[0, :9], "14x9 uint8"), (VOLUME[0].astype("uint16"), "uint16"), (noise((10, 14, 3), "uint8"), "YXS")],
)
def test_a_slice_that_differs_is_named(command, odd, words):
    slices("in")
    save_picture(Path("in/z7.png"), odd)
    messages = command("resize in --stack -o out.tif --dry-run", status=1).messages
    assert "z7.png is" in messages
    assert words in messages


def test_a_damaged_or_missing_slice_is_named_and_nothing_is_written(command):
    names = slices("in")
    assert "gone.png" in command("resize --stack -o out.tif in/gone.png", *names, status=1).messages
    Path("in/z5.png").write_bytes(Path("in/z5.png").read_bytes()[:100])
    assert "z5.png" in command("resize in --stack -o out.tif", status=1).messages
    Path("in/z5.png").unlink()
    Path("in/z5.png").symlink_to("nowhere.png")
    assert "z5.png" in command("resize in --stack -o out.tif", status=1).messages
    assert [path.name for path in Path().iterdir()] == ["in"]


@pytest.mark.parametrize(
    ("numbers", "words"),
    [
        (["1", "2", "4", "5"], "gap between z2.png and z4.png"),
        (["10", "20", "30", "50"], "gap between z30.png and z50.png"),
        (["1_c1", "1_c2", "2_c1", "2_c2"], "z1_c1.png and z1_c2.png share a number"),
        (["1", "2", "3", "_overview"], "z_overview.png"),
        (["1_ch1", "2_ch2", "3_ch1", "4_ch2"], "z1_ch1.png and z2_ch2.png are different channels"),
        (["1_dapi", "1_gfp", "2_dapi", "2_gfp"], "z1_gfp.png is not named like z1_dapi.png"),
        (["1/a", "2/a", "3/a", "5/a"], "gap between z3/a.png and z5/a.png"),
        (["a/1", "a/2", "b/1", "b/2"], "zb/1.png is not named like za/1.png"),
    ],
)
def test_odd_numbering_is_refused_unless_the_slices_are_listed(command, numbers, words):
    slices("in", VOLUME[:4], numbers)
    names = [f"in/z{number}.png" for number in numbers]
    messages = command("resize --stack -o out.tif --dry-run", *names, status=1).messages
    assert words in messages
    assert "--files-from" in messages
    Path("list.txt").write_text("\n".join(names))
    command("resize --stack -o out.tif --files-from list.txt")
    assert np.array_equal(tifffile.imread("out.tif"), VOLUME[:4])
    assert np.array_equal(resizecli.open(names, stack=True), VOLUME[:4])


def test_a_gap_in_a_folder_is_refused_if_the_slices_are_space(command):
    slices("in", VOLUME[:5], [1, 2, 3, 7, 8])
    assert "z3.png and z7.png" in command("resize in --stack -o out.tif", status=1).messages
    with pytest.raises(ResizeError, match="give a list of their paths"):
        resizecli.open("in", stack=True)
    assert resizecli.open("in", stack=True, axes="CYX").shape == (5, 10, 14)


@pytest.mark.parametrize(
    "numbers",
    [
        [10, 20, 30, 40],
        [0, 3, 5, 8],
        ["0.25", "0.5", "0.75", "1.0"],
        [-2, -1, 0, 1],
        ["-1", "-2", "-3", "-4"],
        ["7_001_90", "7_002_95", "7_003_97", "7_004_120"],
        ["1159_1", "1200_2", "1200_3", "1204_4"],
        ["1_ch2", "2_ch2", "3_ch2", "4_ch2"],
        ["a", "b", "c", "d"],
    ],
)
def test_evenly_stepped_numbers_are_no_gap(command, numbers):
    slices("in", VOLUME[:4], numbers)
    assert command("resize in --stack -o out.tif --json").records[0]["notes"] == []
    assert np.array_equal(tifffile.imread("out.tif"), VOLUME[:4])


@pytest.mark.parametrize("order", [[4, 3, 2, 1], [3, 1, 4, 2]])
def test_a_list_keeps_its_order(command, order):
    slices("in", VOLUME[:4])
    Path("list.txt").write_text("".join(f"in/z{number}.png\n" for number in order))
    command("resize --stack -o out.tif --files-from list.txt")
    assert np.array_equal(tifffile.imread("out.tif"), VOLUME[np.subtract(order, 1)])


@pytest.mark.parametrize("output", ["-o in/z1.tif", "-o in/z3.tif", "-o in --name z2.tif", "-o link.tif"])
def test_no_slice_is_ever_replaced(command, output):
    names = slices("in", VOLUME[:4], name="z{}.tif")
    Path("link.tif").hardlink_to("in/z4.tif")
    before = contents(Path("in"))
    status = 2 if "--name" in output else 1
    assert "input" in command(f"resize --stack {output} --overwrite", *names, status=status).messages
    with pytest.raises(ResizeError, match="never replaced"):
        resizecli.open(names, stack=True).save("in/z1.tif", overwrite=True)
    assert contents(Path("in")) == before


def test_a_tree_gives_a_volume_for_each_folder_and_can_be_resumed(command):
    slices("in/day1/a", VOLUME[:5])
    slices("in/day2/a", VOLUME[5:])
    command("resize in -r --stack -o out --dry-run")
    assert not Path("out").exists()
    command("resize in -r --stack -o out")
    assert np.array_equal(tifffile.imread("out/day1/a.tif"), VOLUME[:5])
    assert np.array_equal(tifffile.imread("out/day2/a.tif"), VOLUME[5:])
    Path("out/day2/a.tif").unlink()
    records = command("resize in -r --stack -o out --skip-existing --json").records
    assert sorted((each["input"], each["status"]) for each in records) == [
        ("in/day1/a", "skipped"),
        ("in/day2/a", "ok"),
    ]


def test_python_gives_the_bytes_of_the_command(command):
    names = slices("in")
    command("resize in --stack --input-spacing 1x1x2um --spacing 2um -o out.ome.tif")
    for source in ("in", names):
        image = resizecli.open(source, stack=True, input_spacing="1x1x2um").resize(spacing="2um")
        pickle.loads(pickle.dumps(image)).save("python.ome.tif", overwrite=True)
        assert Path("python.ome.tif").read_bytes() == Path("out.ome.tif").read_bytes()
    save_picture(names[3], VOLUME[0, :5])
    with pytest.raises(ResizeError, match="has changed"):
        np.asarray(image)


def test_slices_are_read_as_needed(command):
    plane = noise((1000, 1000), "uint8")
    np.save("0.npy", plane)
    for number in range(1, 120):
        Path(f"{number}.npy").hardlink_to("0.npy")
    first, image = (resizecli.open(".", stack=True).resize(scale=(1 / 8, 1 / 8, 1), kernel="nearest") for _ in range(2))
    np.asarray(first)  # loads the kernels
    tracemalloc.start()
    result = np.asarray(image)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(result[-1], plane[4::8, 4::8])
    assert peak < 120 * plane.nbytes / 2
