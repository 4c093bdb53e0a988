"""Inputs and outputs in a real S3 server, and what its faults do to a run."""

import itertools
import os
import pickle
import time
from pathlib import Path

import numpy as np
import pytest

import resizecli
from tests import clouds
from tests.batch.running import contents, process
from tests.batch.test_cluster import Cluster
from tests.places.datasets import encoded, members_of, mixed_tree, pack, samples, tar_bytes, write_files
from tests.report.reading import box, cards, coloured, write_scan
from tests.support import json_lines, load_picture, noise, run

HALF = "--scale 0.5"


def pictures(count):
    return {f"{number:04}.png": encoded(number, shape=(8, 8)) for number in range(count)}


def from_a_folder(command, files, options=HALF):
    command(f"resize {write_files('folder', files)} -r -o plain {options}")
    return contents(Path("plain"))


def volume(path, shape=(24, 32, 40), seed=0, **saving):
    resizecli.open(noise(shape, "uint16", seed), axes="ZYX", spacing=1).save(path, **{"chunks": 8} | saving)
    return contents(Path(path))


def error_of(code):
    secrets = f"<AWSAccessKeyId>{clouds.KEY}</AWSAccessKeyId><Token-0>{clouds.TOKEN}</Token-0>"
    return f"<Error><Code>{code}</Code>{secrets}</Error>".encode()


def test_a_bucket_gives_the_bytes_that_a_folder_does(command, bucket):
    bucket.put("in/", files := mixed_tree("in") | {"masks/": b""})
    command(f"resize in -r -o plain {HALF}")
    expected = contents(Path("plain"))
    command(f"resize {bucket.url}/in -r -o out {HALF}")
    assert contents(Path("out")) == expected
    command(f"resize in -r -o {bucket.url}/up {HALF}")
    assert bucket.contents("up/") == expected
    records = command(f"resize {bucket.url}/in/ -r -o {bucket.url}/in/small/ {HALF} --json").records
    assert bucket.contents("in/small/") == expected
    assert (f"{bucket.url}/in/maps/sheet.png", f"{bucket.url}/in/small/maps/sheet.png") in [
        (each["input"], each["output"]) for each in records
    ]
    again = command(f"resize {bucket.url}/in -r -o {bucket.url}/in/small {HALF} --skip-existing --json").records
    assert [each["status"] for each in again] == ["skipped"] * len(records)

    command(f"resize {bucket.url}/in/scans -o flat {HALF}")
    assert contents(Path("flat")) == contents(Path("plain/scans"))
    for name in ("maps/sheet.png", "scans/pair.hdr", "odd/other.nhdr", "bids/sub-1/dwi/sub-1_dwi.nii.gz", "no_suffix"):
        assert name in files
        command(f"resize {bucket.url}/in/{name} -o named/{os.path.dirname(name)} {HALF}")
    assert len(named := contents(Path("named"))) == 11
    assert named.items() <= expected.items()


def test_a_prefix_of_2500_objects_is_done_whole(command, bucket):
    bucket.put("in/", files := pictures(2500))
    assert "resized 2,500 files in" in command(f"resize {bucket.url}/in -o {bucket.url}/out {HALF}").messages
    assert bucket.holds("out/", from_a_folder(command, files))


def test_requests_overlap_with_one_another_and_with_the_work(command, bucket, proxy):
    bucket.put("in/", pictures(400))
    running, most = set(), set()

    def slow(request):
        running.add(request)
        most.add((len(running), frozenset(each.command for each in running.copy())))
        time.sleep(0.02)
        running.remove(request)

    proxy.fault = slow
    command(f"resize {bucket.url}/in -o {bucket.url}/out {HALF}")
    assert max(count for count, _ in most) >= 4
    order = [method for method, key in proxy.requests if key]
    assert "GET" in order[order.index("PUT") :]


def test_shards_go_from_bucket_to_bucket(command, bucket):
    shards = {f"{number}.tar": tar_bytes(samples(5, 5 * number)) for number in range(2)}
    bucket.put("in/", shards | {"2.zip": pack("2.zip", samples(3)).read_bytes()})
    line = f"resize {bucket.url}/in -o {bucket.url}/out {HALF}"
    command(line)
    assert (made := bucket.contents("out/")) == from_a_folder(command, bucket.contents("in/"))
    assert "3 failed" in command(line, status=1).messages
    bucket.client.delete_object(Bucket=bucket.name, Key="out/1.tar")
    assert "resized 5 files, 10 copied, 2 skipped" in command(f"{line} --skip-existing").messages
    assert "is 16x12 and not 8x6" in command(f"{line.replace('0.5', '0.25')} --skip-existing", status=1).messages
    command(f"resize {bucket.url}/in/0.tar -o one.tar {HALF}")
    assert members_of("one.tar") == members_of(made["0.tar"])


def test_large_files_go_in_parts(command, bucket):
    np.save("a.npy", array := noise((3000, 3000), "uint16"))
    command(f"resize a.npy -o {bucket.url}/a.npy --region 3000x2999+0+0")
    assert np.array_equal(resizecli.open(f"{bucket.url}/a.npy"), array[:2999])
    assert "exists; add --overwrite" in command(f"resize a.npy -o {bucket.url}/a.npy --scale 1", status=1).messages


def test_nothing_is_replaced_unasked(command, bucket, proxy):
    bucket.put("", {"in/a.png": encoded(1), "in/b.png": encoded(2), "out/a.png": b"mine", "out/a.pgw": b"stale"})
    before, line = bucket.contents(""), f"resize {bucket.url}/in -o {bucket.url}/out {HALF}"
    command(f"{line} --dry-run", status=1)
    assert bucket.contents("") == before

    proxy.fault = lambda request: request.command == "PUT" and bucket.put("", {request.key: b"just now"})
    messages = command(line, status=1).messages
    assert all(f"{bucket.url}/out/{name}.png exists; add --overwrite" in messages for name in "ab")
    assert bucket.contents("") == before | {"out/b.png": b"just now"}

    proxy.reset()
    command(f"{line} --overwrite")
    assert bucket.contents("out/") == from_a_folder(command, bucket.contents("in/"))
    for line in ("in -o {}/in", "in/a.png -o {}/in/a.png", "in/a.png -o {}/in --format png", "in -o {}"):
        assert (
            "a place of their own"
            in command(f"resize {bucket.url}/{line.format(bucket.url)} {HALF} --overwrite", status=2).messages
        )


def test_a_killed_run_finishes_with_skip_existing(command, bucket, proxy, tmp_path):
    scan = resizecli.open(noise((4, 4, 4), "int16"), axes="XYZ", spacing=1)
    scan.save("pair/z.hdr")
    bucket.put("in/", files := pictures(100) | contents(Path("pair")))
    line = f"resize {bucket.url}/in -o {bucket.url}/out {HALF}"

    def kill_before_the_header(request):
        if (request.command, request.key) == ("PUT", "out/z.hdr"):
            child.kill()
            return True
        return False

    proxy.fault = kill_before_the_header
    with process("-m", "resizecli", *line.split(), env=os.environ | {"TMPDIR": str(tmp_path)}) as child:
        assert child.wait(60) < 0
    proxy.reset()
    assert {"z.img", "z.hdr"} & bucket.contents("out/").keys() == {"z.img"}
    assert "skipped" in command(f"{line} --skip-existing").messages
    assert bucket.holds("out/", from_a_folder(command, files))


@pytest.mark.parametrize("fault", ["500", "503", "cut body", "lost answer", "stall"])
def test_passing_faults_do_not_change_the_result(command, bucket, proxy, monkeypatch, fault):
    bucket.put(
        "in/", files := pictures(4) | {f"v.zarr/{name}": data for name, data in volume("v.zarr", (8, 8, 16)).items()}
    )
    monkeypatch.setenv("AWS_TIMEOUT", "2s")
    seen = set()

    def once(request):
        is_target = request.key.endswith(("0002.png", "c/0/0/0")) or (not request.key and fault.startswith("5"))
        if not is_target or (which := (request.command, request.path)) in seen:
            return False
        seen.add(which)
        if fault == "cut body" and request.command == "GET":
            return request.answer(*request.forward(), sent=20)
        if fault == "lost answer":
            request.forward()
            return request.answer(500)
        if fault == "stall" and request.command == "GET":
            time.sleep(2.5)
        return fault.startswith("5") and request.answer(int(fault), error_of("SlowDown"))

    proxy.fault = once
    command(f"resize {bucket.url}/in -o {bucket.url}/out {HALF}")
    assert proxy.requests.count(("GET", "in/0002.png")) == 2
    assert bucket.contents("out/") == from_a_folder(command, files)


def test_an_expired_key_is_named_but_not_shown(command, bucket, proxy, monkeypatch):
    bucket.put("in/", files := pictures(3))
    monkeypatch.setenv("RESIZECLI_DEBUG", "1")
    line = f"resize {bucket.url}/in -o {bucket.url}/out {HALF} --json"
    for expired in (("", "GET"), ("in/0001.png", "GET"), ("out/0001.png", "PUT")):
        proxy.fault = lambda request, expired=expired: (
            (request.key, request.command) == expired and request.answer(400, error_of("ExpiredToken"))
        )
        with process("-m", "resizecli", *line.split(), "--skip-existing") as child:
            told = b"".join(child.communicate()).decode()
        assert child.returncode == 1
        assert "the server answers 400 Bad Request, ExpiredToken; check the credentials" in told
        assert not any(secret in told for secret in (clouds.KEY, clouds.SECRET, clouds.TOKEN))
    proxy.reset()
    command(f"{line} --skip-existing")
    assert bucket.contents("out/") == from_a_folder(command, files)


def test_an_object_that_changes_during_the_run_fails(command, bucket, proxy):
    bucket.put("in/", pictures(3))
    proxy.fault = lambda request: (
        request.key == "in/0001.png" and bucket.put("", {request.key: encoded(7, shape=(8, 8))})
    )
    assert "in/0001.png has changed or gone" in command(f"resize {bucket.url}/in -o out {HALF}", status=1).messages
    assert contents(Path("out")).keys() == {"0000.png", "0002.png"}


def test_keys_come_from_a_profile_and_a_public_bucket_needs_none(command, bucket, proxy, monkeypatch):
    bucket.client.put_object(Bucket=bucket.name, Key="a.png", Body=encoded(1), ACL="public-read")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(name)
    signatures = []
    proxy.fault = lambda request: signatures.append(request.headers.get("Authorization", ""))
    command(f"resize {bucket.url}/a.png -o public.png {HALF}")
    assert set(signatures) == {""}

    Path("keys").write_text("[lab]\naws_access_key_id = AKIALAB\naws_secret_access_key = other\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "keys")
    monkeypatch.setenv("AWS_PROFILE", "lab")
    command(f"resize {bucket.url}/a.png -o private.png {HALF}")
    assert "Credential=AKIALAB/" in signatures[-1]


def test_mistakes_are_named(command, bucket):
    bucket.put("", {"in/sub/a.png": encoded(1)})
    for name, cause in {
        "s3://no-such-bucket/in": "there is no such bucket",
        f"{bucket.url}/in/b.png": "there is no such object",
        f"{bucket.url}/in": "the prefix holds no pictures or volumes; -r looks in subfolders too",
        f"{bucket.url}/in.zarr": "there is no Zarr store here",
        "az://container/a.png": "only s3, gs, http and https URLs are read",
    }.items():
        assert cause in command(f"resize {name} -o out {HALF}", status=1).messages


def test_google_cloud_storage_is_spoken_to_as_far_as_s3_can_stand_in(command, bucket, proxy):
    bucket.put("in/", files := pictures(3))

    def sign(request):
        del request.headers["Authorization"]
        request.headers["Authorization"] = f"AWS4-HMAC-SHA256 Credential={clouds.KEY}/1/us-east-1/s3/aws4_request"

    proxy.fault = sign
    command(f"resize GS://{bucket.name}/in -o gs://{bucket.name}/out {HALF}")
    assert bucket.contents("out/") == from_a_folder(command, files)


def test_a_file_is_read_from_a_signed_url_which_is_not_shown(command, bucket, proxy):
    url = f"{os.environ['AWS_ENDPOINT_URL'].replace('//', '//jane:hidden@')}/files"
    files, tries = {"a b.png": encoded(1), "download": encoded(2), "a.tar": tar_bytes(samples(2))}, itertools.count()

    def serve(request):
        if request.key not in files or not request.path.endswith("?sig=hidden"):
            return request.answer(403)
        if not next(tries):
            return request.answer(503)
        request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + files[request.key])  # It does not announce its length.
        request.close_connection = True
        return True

    proxy.fault = serve
    names = [f"{url}/{name}?sig=hidden" for name in ("a%20b.png", "download", "a.tar", "gone.png", "gone.zarr")]
    result = command("resize -o out --json -v --like", names[0], *names, status=1)
    assert contents(Path("out")).keys() == {"a b.png", "download.png", "a.tar"}
    assert np.array_equal(load_picture("out/download.png"), resizecli.open(encoded(2)))
    assert "files/gone.png: the server answers 403" in result.messages
    assert "hidden" not in result.messages + result.output + "".join(command("info --json", *names, status=1))


def test_python_opens_and_saves_urls(bucket, tmp_path):
    bucket.put("", {"masks/a.png": (mask := Path(tmp_path, "a.png"), encoded(1))[1]})
    image = resizecli.open(f"{bucket.url}/masks/a.png").resize(scale=0.5)
    for name in ("b.png", "b.zarr"):
        pickle.loads(pickle.dumps(image)).save(f"{bucket.url}/{name}")
        assert np.array_equal(resizecli.open(f"{bucket.url}/{name}"), image)
        with pytest.raises(resizecli.ResizeError, match=f"^{bucket.url}/{name} exists"):
            image.save(f"{bucket.url}/{name}")
    image.save(mask)
    assert bucket.contents("b.png") == {"": mask.read_bytes()}
    with pytest.raises(resizecli.ResizeError, match="is the input"):
        image.save(f"{bucket.url}/masks/a.png", overwrite=True)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_a_store_can_be_opened_only_once_it_is_whole_and_is_resumed(command, bucket, proxy, version):
    bucket.put("in.zarr/", volume("in.zarr"))
    options = f"{HALF} --pyramid --chunks 4 --zarr-version {version} --max-memory 400kB"
    command(f"resize in.zarr -o plain.zarr {options}")
    line = f"resize {bucket.url}/in.zarr -o {bucket.url}/out.zarr {options}"
    proxy.fault = lambda request: (
        request.command == "PUT" and "out.zarr/1/" in request.key and request.key[-1] == "0" and request.answer(403)
    )
    command(line, status=1)
    assert len(bucket.contents("out.zarr/0/")) > 20
    with pytest.raises(resizecli.ResizeError, match="no Zarr store"):
        resizecli.open(f"{bucket.url}/out.zarr")

    proxy.reset()
    assert "continued from the chunks" in command(f"{line} --skip-existing").messages
    written = [key for method, key in proxy.requests if method == "PUT"]
    assert written[-1] == {"0.4": "out.zarr/.zgroup", "0.5": "out.zarr/zarr.json"}[version]
    assert not any(key.startswith("out.zarr/0/") and key[-1].isdigit() for key in written)
    assert bucket.contents("out.zarr/") == contents(Path("plain.zarr"))
    assert "1 skipped" in command(f"{line} --skip-existing").messages


def test_a_store_is_replaced_only_when_asked_and_only_by_a_whole_one(command, bucket, proxy):
    bucket.put("out.zarr/", old := volume("old.zarr", seed=1, pyramid=True, zarr_version="0.4"))
    bucket.put("other.zarr/", {"notes.txt": b"mine"})
    bucket.put("tables.zarr/", old | {"tables/.zgroup": b"{}"})
    volume("in.zarr")
    line = f"resize in.zarr {HALF} -o {bucket.url}"
    assert f"{bucket.url}/out.zarr exists; add --overwrite" in command(f"{line}/out.zarr", status=1).messages
    assert "no Zarr store" in command(f"{line}/other.zarr --overwrite", status=1).messages
    assert (
        f"{bucket.url}/tables.zarr holds tables"
        in command(f"{line}/tables.zarr --overwrite --dry-run", status=1).messages
    )

    Path("in.zarr/0/c/0/0/0").write_bytes(b"damaged")
    command(f"{line}/out.zarr --overwrite", status=1)
    assert bucket.contents("out.zarr/") == old
    volume("in.zarr", overwrite=True)
    command(f"{line}/out.zarr --overwrite")
    command(f"resize in.zarr {HALF} -o plain.zarr")
    assert bucket.contents("out.zarr/") == contents(Path("plain.zarr"))


# Each worker refuses to touch the folders of the client and of the other, and notes what it writes to the bucket.
APART = """
import os, sys, tempfile
tempfile.tempdir = os.environ["TMPDIR"] = {own!r}
os.chdir({own!r})
def refuse(event, arguments):
    if event in ("open", "os.mkdir", "os.scandir", "os.listdir") and str(arguments[0]).startswith({others!r}):
        raise PermissionError(arguments[0])
sys.addaudithook(refuse)
os.environ["AWS_ACCESS_KEY_ID"] = "AKIA" + os.path.basename({own!r})
"""


def test_two_workers_with_no_shared_folder_go_from_bucket_to_bucket(command, bucket, proxy, tmp_path, tmp_path_factory):
    files = {f"shards/{number}.tar": tar_bytes(samples(4, 4 * number)) for number in range(6)}
    files |= {f"loose/{name}": data for name, data in pictures(150).items()}
    files |= {f"v.zarr/{name}": data for name, data in volume("v.zarr", (64, 96, 96), chunks=16, shards=32).items()}
    bucket.put("", files)
    write_files("in", files)
    folders = [str(tmp_path_factory.mktemp("worker")) for _ in range(2)]
    writers = set()
    proxy.fault = lambda request: (
        request.command == "PUT"
        and writers.add(
            (request.key.split("/")[1], request.headers["Authorization"].split("Credential=AKIA")[1].split("/")[0])
        )
    )
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start(workers=0)
        for number, own in enumerate(folders):
            cluster.add_worker(APART.format(own=own, others=(str(tmp_path), folders[1 - number])), f"apart{number}.py")
        cluster.wait_for(2)
        for name, options in {
            "shards": HALF,
            "loose": HALF,
            "v.zarr": "--scale 1.5 --pyramid --max-memory 4MB",
        }.items():
            local = command(f"resize in/{name} -o out/{name} {options} --json").records
            line = (
                f"resize {bucket.url}/{name} -o {bucket.url}/out/{name} {options} --json --scheduler {cluster.address}"
            )
            records = json_lines(run(*line.split(), env=os.environ | {"TMPDIR": str(tmp_path)}))
            assert sorted(each["output"] for each in records) == sorted(
                f"{bucket.url}/{each['output']}" for each in local
            )
            assert {(name, os.path.basename(folder)) for folder in folders} <= writers
    assert bucket.holds("out/", contents(Path("out")))


def test_an_object_never_replaces_an_input_on_the_disk(command, bucket):
    bucket.put("in/", {"a.png": encoded(1)})
    write_files("in", {"a.png": encoded(2)})
    messages = command(f"resize {bucket.url}/in in -o in {HALF} --overwrite", status=1).messages
    assert f"{bucket.url}/in/a.png: in/a.png is an input" in messages
    assert np.array_equal(load_picture("in/a.png"), resizecli.open(encoded(2)).resize(scale=0.5))


def test_a_forked_worker_is_refused_and_does_not_hang(bucket):
    bucket.put("", {"a.png": encoded(1)})
    code = f"""
import multiprocessing, resizecli
def size(_):
    return resizecli.open("{bucket.url}/a.png").size
def in_a_fork():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.map_async(size, [0]).get(20)
print(in_a_fork(), size(0))
in_a_fork()
"""
    with process("-c", code) as child:
        output, messages = child.communicate()
    assert output == b"[(32, 24)] (32, 24)\n"
    assert b"start it with 'spawn'" in messages


@pytest.mark.parametrize(
    ("output", "cause"),
    [("{}//in", "is the input"), ("{}/./in//", "is the input"), ("{}/x/../in", "has .."), ("s3://", "names no bucket")],
)
def test_no_spelling_of_an_output_reaches_the_inputs_or_the_disk(command, bucket, output, cause):
    bucket.put("in/", files := pictures(2))
    line = f"resize {bucket.url}/in -o {output.format(bucket.url)} {HALF} --overwrite"
    assert cause in command(line, status=2).messages
    assert bucket.contents("in/") == files
    assert os.listdir() == []


def test_the_report_draws_and_measures_what_lies_in_a_bucket(command, bucket):
    write_scan("in/a.nii", noise((32, 32, 32), "int16"))
    write_scan("in/a_seg.nii", box())
    for name, stem in (("a", "b"), ("a_seg", "b_seg")):
        resizecli.open(f"in/{name}.nii").resize(orient="LPS").save(f"in/{stem}.zarr")
    bucket.put("in/", contents(Path("in")))
    records = command(f"resize {bucket.url}/in -o {bucket.url}/out {HALF} --json --report run.html").records
    assert [each["label_volumes"] for each in records].count({"1": {"before": 512, "after": 512}}) == 2
    drawn = [[coloured(each).any() for each in card.pictures.values()] for card in cards() + cards("others")]
    assert drawn == [[True, True]] * 2
