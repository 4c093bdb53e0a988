import gzip
import io
import zlib

import numpy as np
import pytest

from resizecli.formats import deflate, raw
from resizecli.formats.options import WriteOptions
from resizecli.imaging.samples import CHUNK_BYTES
from tests.support import CORPUS, needs_shared


def packed(write, data, **options):
    file = io.BytesIO()
    write(file, [data], WriteOptions(**options))
    return file.getvalue()


@pytest.mark.parametrize("level", [None, 0, 1, 2, 3, 9])
@pytest.mark.parametrize("length", [0, 1, 2**20, 2**20 + 1, 2**21 + 99])
def test_zlib_inflates_it_as_one_stream(level, length):
    data = np.resize(np.random.default_rng(0).integers(0, 256, 5000, "u1"), length).tobytes()
    assert zlib.decompress(packed(deflate.write_gzip, data, compression=level, threads=2), wbits=31) == data
    assert zlib.decompress(packed(deflate.write_zlib, data, compression=level)) == data


def test_higher_levels_are_smaller():
    data = (np.arange(200_000) ** 1.5 % 999 // 20).astype("i2").tobytes()
    none, default, best = (len(packed(deflate.write_gzip, data, compression=level)) for level in (0, None, 9))
    assert none > len(data) > default > best


@needs_shared
@pytest.mark.parametrize("name", ["ct_body.nii.gz", "labels_allen.nii.gz", "t1_brain.mgz", "t1_cit168.nii.gz"])
def test_the_default_is_within_5_percent_of_nibabels(name):
    data = gzip.decompress((CORPUS / "volumes/bench" / name).read_bytes())
    assert len(packed(deflate.write_gzip, data)) <= 1.05 * len(gzip.compress(data, compresslevel=1))


@pytest.mark.parametrize("codec", [None, "gzip", "zlib"])
def test_large_data_comes_in_whole_planes(tmp_path, codec):
    array = np.arange(50 * 300 * 300, dtype=">i2").reshape(50, 300, 300)
    data = b"head" + array.tobytes()
    members = gzip.compress(data[:1001], 1) + gzip.compress(data[1001:], 1)
    (tmp_path / "a").write_bytes({None: data, "gzip": members, "zlib": zlib.compress(data, 1)}[codec])
    chunks = list(raw.stored_samples(tmp_path / "a", array.shape, array.dtype, codec, skip=4).chunks())
    assert all(chunk.nbytes <= CHUNK_BYTES and chunk.size % 90_000 == 0 and chunk.dtype.isnative for chunk in chunks)
    np.testing.assert_array_equal(np.concatenate(chunks), array.ravel())
