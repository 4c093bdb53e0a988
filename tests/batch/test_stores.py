"""Inputs that are folders or URLs, and files that a search passes over."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

import resizecli
from resizecli import imresize
from tests import internals
from tests.batch.running import finish
from tests.support import noise, save_picture

DATA = noise((12, 16), "uint8")


@pytest.fixture
def store(command):
    pytest.importorskip("tensorstore")
    resizecli.open(DATA, axes="YX", spacing=1).save("in/a.ome.zarr", chunks=8, pyramid=True)
    return Path("in/a.ome.zarr")


@pytest.fixture
def server(tmp_path):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=tmp_path)) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}"
        http.shutdown()


@pytest.mark.parametrize("named", ["in", "in -r", "in/a.ome.zarr", "in/a.ome.zarr/ -r"])
def test_a_store_is_one_input(command, store, named):
    save_picture(store / "thumbnail.png", DATA)
    save_picture(Path("in/.resizecli-0.part/0.png"), DATA)
    (record,) = command(f"resize {named} -o out --scale 1/2 --name {{stem}}-half{{ext}} --json").records
    assert record["output"] == "out/a-half.ome.zarr"
    assert np.array_equal(resizecli.open(record["output"]), imresize(DATA, 0.5))


@pytest.mark.parametrize("output", ["in/b.zarr", "in/b.zarr/"])
def test_an_existing_store_is_the_output_and_not_a_folder_for_it(command, store, output):
    command(f"resize {store} -o {output} --scale 2")
    assert "exists" in command(f"resize {store} -o {output} --scale 1/2", status=1).messages
    command(f"resize in -o {output} --scale 1/2 --overwrite")
    assert resizecli.open(output).size == (8, 6)
    assert "exactly one input" in command(f"resize {store} {store} -o {output} --scale 2", status=2).messages


def test_earlier_stores_are_not_inputs(command, store):
    for _ in range(2):
        command("resize in -o in --scale 2 --name {stem}x2{ext} --skip-existing")
    assert sorted(path.name for path in Path("in").iterdir()) == ["a.ome.zarr", "ax2.ome.zarr"]


def test_a_url_is_read_and_shown_as_typed(command, store, server):
    url = f"{server}/{store}/"
    (record,) = command(f"resize {url} -o out --scale 1/2 --json").records
    assert (record["input"], record["output"]) == (url, "out/a.ome.zarr")
    assert np.array_equal(resizecli.open(url).resize(scale=0.5), resizecli.open(record["output"]))
    assert command(f"info {url}").output.startswith(f"{url}: zarr, 16x12")
    assert command(f"resize out/a.ome.zarr -o back.tif --like {url} --json").records[0]["size"] == [16, 12]
    command(f"preview {url} -o sheet.png")
    messages = command(f"info {server}/gone.zarr", status=1).messages
    assert f"{server}/gone.zarr: " in messages


def test_patterns_match_the_last_name_of_a_url(command, store, server):
    url = f"{server}/in/%61.ome.zarr?signature=x/y"
    (record,) = command(f"resize {url} -o out --scale 1/2 --masks a.ome.zarr --json").records
    assert record["recipe"]["labels"] is True
    assert "leaves out every input" in command(f"resize {url} -o o --scale 1/2 --exclude a.ome.zarr", status=1).messages


def test_other_urls_are_refused(command, server):
    assert "only s3, gs, http and https" in command(f"info {server.replace('http', 'ftp')}/a.zarr", status=1).messages
    assert (
        "nothing is written to such a URL" in command(f"resize a.png -o {server}/a.zarr --scale 2", status=2).messages
    )


@pytest.mark.parametrize("end", ["a.zarr", "a.zarr/", "x//a.zarr?key=b//c/../d", "%61.zarr#part", "..%2fa.zarr"])
def test_a_url_stays_as_it_was_typed(end):
    source = internals.input_at(f"http://127.0.0.1/{end}").absolute()
    assert (source.address, source.name.removeprefix("_")) == (f"http://127.0.0.1/{end}", "a.zarr")


def test_a_store_whose_extra_is_missing_fails_by_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_picture(Path("in/a.png"), DATA)
    Path("in/b.zarr").mkdir()
    Path("in/b.zarr/zarr.json").write_text("{}")
    hidden, options = "sys.modules['tensorstore'] = None", ("-o", "out", "--scale", 2)
    messages = finish(hidden, "resize", "in", *options, status=1)
    assert "error: in/b.zarr: reading or writing ZARR needs the 'zarr' extra" in messages
    assert "resized 1 file, 1 failed" in messages
    assert "'zarr' extra" in finish(hidden, "resize", "in/b.zarr", *options, status=1)


def test_other_programs_files_with_the_suffixes_of_mrc_are_passed_over(command):
    pytest.importorskip("mrcfile")
    resizecli.open(noise((4, 6, 8), "float32"), axes="ZYX").save("in/density.map")
    for name in ("app.js.map", "notes.rec", "code.st"):
        Path("in", name).write_text("text " * 400)
    assert "resized 1 file, 3 passed over" in command("resize in -o out --scale 2").messages


@pytest.mark.parametrize(("given", "noted"), [("-o out", True), ("-o out --format jpg", False), ("-o a.jpg", False)])
def test_a_lossy_format_that_nobody_chose_is_noted(command, given, noted):
    save_picture(Path("a.png"), DATA).rename("a.heic")  # the name sets the output's format, whatever the file holds
    assert ("the output is a JPEG" in command(f"resize a.heic --scale 2 {given}").messages) == noted
