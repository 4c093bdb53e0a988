"""The Python interface prints, logs and warns of nothing, and leaves other libraries as they were."""

import gc
import logging
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import resizecli
from tests.support import CORPUS, needs_shared

pytestmark = needs_shared


def settings():
    return list(warnings.filters), [list(logging.getLogger(name).filters) for name in ("imagecodecs", "pydicom")]


@pytest.fixture(autouse=True)
def _nothing_is_said(caplog, capfd, recwarn):
    gc.collect()  # an earlier test's garbage may warn
    recwarn.clear()
    yield
    assert (caplog.get_records("call"), capfd.readouterr(), recwarn.list) == ([], ("", ""), [])


def test_interlaced_pngs_on_several_threads():
    paths = sorted(CORPUS.rglob("basi*.png"))
    assert paths
    np.asarray(resizecli.open(paths[0]).resize(scale=2))  # a library may add filters when it is imported
    before = settings()
    with ThreadPoolExecutor(4) as pool:
        arrays = list(pool.map(lambda path: np.asarray(resizecli.open(path).resize(scale=2)), paths))
    assert {array.shape[:2] for array in arrays} == {(64, 64)}
    assert settings() == before


def test_a_truncated_dicom_file(tmp_path):
    pytest.importorskip("pydicom")
    whole = (CORPUS / "dicom/MR_small_RLE.dcm").read_bytes()
    (tmp_path / "a.dcm").write_bytes(whole[: len(whole) // 2])
    with pytest.raises(resizecli.ResizeError, match="truncated"):
        np.asarray(resizecli.open(tmp_path / "a.dcm"))


def test_a_dicom_folder_gives_what_simpleitk_reads():
    pytest.importorskip("pydicom")
    sitk = pytest.importorskip("SimpleITK")
    folder = CORPUS / "dicom/ct_series"
    theirs = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    ours = resizecli.open(folder).to_simpleitk()
    np.testing.assert_array_equal(sitk.GetArrayViewFromImage(ours), sitk.GetArrayViewFromImage(theirs))
    for fact in ("GetSpacing", "GetOrigin", "GetDirection"):
        np.testing.assert_allclose(getattr(ours, fact)(), getattr(theirs, fact)(), atol=1e-4)
