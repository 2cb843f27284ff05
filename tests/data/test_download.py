import hashlib
import shutil
from zipfile import ZIP_DEFLATED, ZipFile

import pytest

from repro.data import archives, download
from repro.data.library import dataset_names
from repro.data.manifest import Archive, PublishedSplit, manifests
from repro.errors import InputError
from tests.support import write_image, write_visdrone, zipped

VAL = "VisDrone2019-DET-val"
# Made with `zip -P secret`, which Python cannot do.
LOCKED = (
    "504b03040a00090000002381225eac2a93d80e0000000200000005000000612e74787444cfc08efbc5c4847a8c"
    "f149ab8c504b0708ac2a93d80e00000002000000504b01021e030a00090000002381225eac2a93d80e00000002"
    "000000050000000000000001000000a48100000000612e747874504b0506000000000100010033000000410000"
    "000000"
)
QUOTA_PAGE = b"<!DOCTYPE html><html><title>Quota exceeded</title></html>"


@pytest.fixture
def published(server, tmp_path, monkeypatch):
    """VisDrone's manifest with two mirrors on loopback, and the bytes that they should serve."""
    source = write_visdrone(tmp_path / "source", ["val"])
    write_image(source / VAL / "images" / "val0.jpg", 2000, 1500)  # several chunks long
    content = zipped(source, tmp_path / "val.zip").read_bytes()
    archive = Archive(
        name=f"{VAL}.zip",
        bytes=len(content),
        sha256=hashlib.sha256(content).hexdigest(),
        urls=[f"{server.url}/first", f"{server.url}/second"],
    )
    splits = {"val": PublishedSplit(images=2, archive=archive)}
    monkeypatch.setitem(
        manifests(), "visdrone", manifests()["visdrone"].model_copy(update={"splits": splits})
    )
    monkeypatch.setattr(download, "MAX_RETRIES", 0)
    return content


def test_a_download_is_converted_shows_its_terms_and_is_not_repeated(published, server, repro):
    server.files["/first"] = published
    assert "academic use" in repro("data", "fetch", "visdrone", "--split", "val").err
    assert "ready" in repro("data", "fetch", "visdrone").out
    assert server.requests == [("/first", 0)]


@pytest.mark.parametrize(
    "fault",
    [None, QUOTA_PAGE, b"PK other bytes", b"x" * 9_000_000],
    ids=["404", "quota", "checksum", "endless"],
)
def test_a_failing_mirror_falls_back_to_the_next(fault, published, server, repro, home):
    server.files |= {"/first": fault, "/second": published}
    repro("data", "fetch", "visdrone")
    assert dataset_names(home) == ["visdrone"]
    assert not list((home / "datasets/visdrone/downloads").iterdir())


def test_when_all_mirrors_fail_each_cause_and_the_workaround_are_given(
    published, server, repro, home
):
    server.files |= {"/first": QUOTA_PAGE, "/second": published[:-1] + b"!"}
    stderr = repro("data", "fetch", "visdrone", status=1).err
    for expected in ("quota", "sha256", f"repro data fetch visdrone --from {VAL}.zip"):
        assert expected in stderr
    assert dataset_names(home) == []


def test_no_connection_says_which_file_to_get(published, server, repro):
    server.shutdown()
    server.server_close()
    stderr = repro("data", "fetch", "visdrone", status=1).err
    assert "no connection" in stderr
    assert f"--from {VAL}.zip" in stderr


def test_an_interrupted_download_adds_no_dataset_and_resumes(published, server, repro, home):
    server.files["/first"], server.cut_at = published, len(published) * 3 // 4
    repro("data", "fetch", "visdrone", status=1)
    assert dataset_names(home) == []
    server.cut_at = None
    repro("data", "fetch", "visdrone")
    assert server.requests[-1][0] == "/first"
    assert server.requests[-1][1] > len(published) / 4


def test_too_little_space_is_found_before_downloading(published, server, repro, monkeypatch):
    full = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    assert "is free" in repro("data", "fetch", "visdrone", status=1).err
    assert not server.requests


def test_carpk_is_never_downloaded(repro):
    assert "agreement" in repro("data", "fetch", "carpk", status=2).err


@pytest.mark.parametrize(
    "name", ["../out.txt", "a/../../out.txt", "/out.txt", "C:\\out.txt", "..\\out.txt"]
)
def test_an_archive_whose_paths_escape_is_refused(name, tmp_path):
    with ZipFile(tmp_path / "bad.zip", "w") as archive:
        archive.writestr(name, "")
    with pytest.raises(InputError, match="leads outside"):
        archives.unpack_if_zip(tmp_path / "bad.zip", tmp_path / "dataset")
    assert [path.name for path in tmp_path.iterdir()] == ["bad.zip"]


def test_an_archive_that_unpacks_past_the_limit_is_refused_unopened(tmp_path):
    with ZipFile(tmp_path / "bomb.zip", "w", ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(1000))
        archive.infolist()[0].file_size = 2**30
    with pytest.raises(InputError, match="limit"):
        archives.unpack_if_zip(tmp_path / "bomb.zip", tmp_path / "dataset")
    assert not (tmp_path / "dataset").exists()


def test_an_archives_password_is_asked_for_and_a_wrong_one_leaves_nothing(tmp_path):
    (tmp_path / "locked.zip").write_bytes(bytes.fromhex(LOCKED))
    with pytest.raises(InputError, match="wrong password"):
        archives.unpack_if_zip(tmp_path / "locked.zip", tmp_path, lambda _: "wrong")
    assert not list(tmp_path.rglob("a.txt"))
    location = archives.unpack_if_zip(tmp_path / "locked.zip", tmp_path, lambda _: "secret")
    assert (tmp_path / location / "a.txt").read_text() == "hi"
