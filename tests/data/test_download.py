import errno
import hashlib
import random
import shutil
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from zipfile import ZIP_DEFLATED, ZipFile

import gdown
import pytest
import requests

from repro.data import archives, transfer
from repro.data.download import DownloadError, download, download_unchecked
from repro.data.library import dataset_names
from repro.data.manifest import Archive, Mirror, PublishedSplit, manifests
from repro.errors import InputError, WorkError
from tests.file_server import serving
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
CHUNK = 512 * 1024  # what gdown writes at a time
CONTENT = b"PK" + random.Random(0).randbytes(8 * CHUNK)
REZIPPED = b"PK" + random.Random(1).randbytes(7 * CHUNK)


def mirror_of(url, content):
    return Mirror(url=url, bytes=len(content), sha256=hashlib.sha256(content).hexdigest())


def archive_at(url):
    return Archive(name="a.zip", mirrors=[mirror_of(url, CONTENT)])


def failure_of(archive, folder):
    with pytest.raises(DownloadError) as failure:
        download(archive, folder)
    return str(failure.value)


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(transfer, "BACKOFF_SECONDS", 0)


@pytest.fixture
def archive(server):
    server.files["/a"] = CONTENT
    return archive_at(f"{server.url}/a")


@pytest.fixture
def part(archive, server, tmp_path):
    """What an interrupted download of `archive` left."""
    server.cut_at = 3 * CHUNK
    assert "dropped before the end" in failure_of(archive, tmp_path)
    server.cut_at, server.requests = None, []
    [path] = tmp_path.iterdir()
    return path


@pytest.fixture
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]


@pytest.fixture
def drive(server, monkeypatch):
    """An archive on Google Drive, every request for which goes to the loopback server."""
    get = requests.Session.get

    def get_from_loopback(session, url, **options):
        return get(session, f"{server.url}/{url.rpartition('/')[2]}", **options)

    monkeypatch.setattr(requests.Session, "get", get_from_loopback)
    return archive_at("https://drive.google.com/uc?id=a")


@pytest.fixture
def published(server, tmp_path, monkeypatch):
    """VisDrone's manifest with two mirrors on loopback, and the bytes that they should serve."""
    source = write_visdrone(tmp_path / "source", ["val"])
    write_image(source / VAL / "images" / "val0.jpg", 2000, 1500)  # several chunks long
    content = zipped(source, tmp_path / "val.zip").read_bytes()
    mirrors = [mirror_of(f"{server.url}/{name}", content) for name in ("first", "second")]
    archive = Archive(name=f"{VAL}.zip", mirrors=mirrors)
    splits = {"val": PublishedSplit(images=2, archive=archive)}
    monkeypatch.setitem(
        manifests(), "visdrone", manifests()["visdrone"].model_copy(update={"splits": splits})
    )
    return content


def test_a_download_is_converted_shows_its_terms_and_is_not_repeated(published, server, repro):
    server.files["/first"] = published
    assert "academic use" in repro("data", "fetch", "visdrone", "--split", "val").err
    assert "ready" in repro("data", "fetch", "visdrone").out
    assert server.requests == [("/first", 0)]


@pytest.mark.parametrize(
    "fault",
    [404, QUOTA_PAGE, b"PK other bytes", b"x" * 9_000_000],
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


def test_the_space_needed_to_resume_leaves_out_what_is_there(archive, part, tmp_path, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=2 * len(CONTENT) - part.stat().st_size)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert download(archive, tmp_path).read_bytes() == CONTENT


def test_a_disk_that_fills_up_is_named_and_the_part_kept(archive, part, server, tmp_path):
    def write_to_full_disk(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gdown, "download", write_to_full_disk)
        with pytest.raises(WorkError, match=r"disk filled up while downloading .*a\.zip"):
            download(archive, tmp_path)
    assert download(archive, tmp_path).read_bytes() == CONTENT
    assert server.requests[-1] == ("/a", 3 * CHUNK)


def test_a_mirror_with_another_zip_has_its_own_hash_and_part(archive, part, server, tmp_path):
    server.files = {"/b": REZIPPED}
    mirrors = [mirror_of(f"{server.url}/b", REZIPPED), *archive.mirrors]
    assert download(Archive(name="a.zip", mirrors=mirrors), tmp_path).read_bytes() == REZIPPED
    assert download(Archive(name="a.zip", mirrors=mirrors[::-1]), tmp_path).read_bytes() == REZIPPED
    assert server.requests == [("/b", 0)]
    assert not part.exists()


def test_the_two_mirrors_of_test_dev_have_different_zips():
    github, drive = manifests()["visdrone"].splits["test-dev"].archive.mirrors
    assert (github.bytes, github.sha256[:8]) == (311_251_787, "b28a94b0")
    assert (drive.bytes, drive.sha256[:8]) == (311_045_829, "78b0c507")


@pytest.mark.parametrize("status", [200, 416])
def test_a_server_that_cannot_resume_starts_again(status, archive, part, server, tmp_path):
    server.range_status = status
    assert download(archive, tmp_path).read_bytes() == CONTENT
    assert not part.exists()


def test_a_server_that_neither_resumes_nor_finishes_is_given_up(archive, server, tmp_path):
    server.range_status, server.cut_at = 200, 3 * CHUNK
    assert "dropped before the end" in failure_of(archive, tmp_path)
    server.cut_at = None
    assert download(archive, tmp_path).read_bytes() == CONTENT


def test_a_part_that_is_whole_is_not_downloaded_again(archive, part, server, tmp_path):
    part.write_bytes(CONTENT)
    assert download(archive, tmp_path).read_bytes() == CONTENT
    assert not server.requests


@pytest.mark.parametrize("size", [CHUNK, len(CONTENT), len(CONTENT) + 1])
def test_a_spoiled_part_is_replaced_by_the_same_command(size, archive, part, tmp_path):
    part.write_bytes(bytes(size))
    assert download(archive, tmp_path).read_bytes() == CONTENT


def test_a_login_page_does_not_cost_the_part(archive, part, server, tmp_path):
    server.files["/a"], server.range_status = b"<html>Log in to the guest network</html>", 200
    assert "web page" in failure_of(archive, tmp_path)
    assert part.read_bytes() == CONTENT[: 3 * CHUNK]


def test_retries_are_counted_in_a_row(archive, drive, server, tmp_path):
    server.files["/uc?id=a"] = b'<form id="download-form" action="/a"></form>'  # the virus warning
    server.cut_after = CHUNK
    for name, source in {"plain": archive, "drive": drive}.items():
        server.requests.clear()
        assert download(source, tmp_path / name).read_bytes() == CONTENT
        assert [start for _, start in server.requests if start] == [n * CHUNK for n in range(1, 9)]


@pytest.mark.parametrize(("status", "attempts"), [(403, 1), (404, 1), (503, 4)])
def test_only_a_servers_own_error_is_retried(status, attempts, archive, server, tmp_path):
    server.files["/a"] = status
    assert f"it answered {status}" in failure_of(archive, tmp_path)
    assert len(server.requests) == attempts


def test_drives_quota_page_is_named(drive, server, tmp_path):
    server.files["/uc?id=a"] = b'<p class="uc-error-subcaption">Too many users have viewed</p>'
    assert "quota of downloads ran out" in failure_of(drive, tmp_path)
    assert len(server.requests) == 1


def test_a_closed_port_is_no_connection(closed_port, server, tmp_path):
    url = f"http://127.0.0.1:{closed_port}/a"
    assert failure_of(archive_at(url), tmp_path).endswith(f"{url}: no connection")


def test_being_offline_is_said_plainly(archive, tmp_path, monkeypatch):
    def fail_to_resolve(*_):
        raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")

    monkeypatch.setattr(socket, "getaddrinfo", fail_to_resolve)
    assert failure_of(archive, tmp_path).endswith("you may be offline")


def test_a_silent_server_times_out(server, tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "TIMEOUT_SECONDS", 0.02)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        archive = archive_at(f"http://127.0.0.1:{silent.getsockname()[1]}/a")
        assert failure_of(archive, tmp_path).endswith("no answer for 0.02 seconds")


def test_https_to_a_plain_server_is_a_tls_error(server, tmp_path):
    assert "TLS error" in failure_of(archive_at(server.url.replace("http", "https")), tmp_path)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_the_hints_for_a_proxy_and_a_certificate_work(closed_port, tmp_path, monkeypatch):
    command = "openssl req -x509 -newkey ed25519 -nodes -keyout key.pem -out cert.pem -subj /CN=a"
    arguments = [*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(arguments, cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    with serving(tls) as server:
        server.files["/a"], archive = CONTENT, archive_at(f"{server.url}/a")
        with monkeypatch.context() as patch:
            patch.setenv("no_proxy", "")
            patch.setenv("https_proxy", f"http://127.0.0.1:{closed_port}")
            assert "unset https_proxy" in failure_of(archive, tmp_path)
        message = failure_of(archive, tmp_path)
        assert "TLS error: its certificate was refused (self" in message
        assert "REQUESTS_CA_BUNDLE" in message
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "cert.pem"))
        assert download(archive, tmp_path).read_bytes() == CONTENT


def test_damaged_weights_are_downloaded_once_for_all_workers(server, tmp_path):
    with ZipFile(tmp_path / "served.pt", "w") as checkpoint:
        checkpoint.writestr("data.pkl", CONTENT)
    server.files["/a.pt"] = (tmp_path / "served.pt").read_bytes()
    (tmp_path / "a.pt").write_bytes(QUOTA_PAGE)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(download_unchecked, [f"{server.url}/a.pt"] * 4, [tmp_path / "a.pt"] * 4))
    assert (tmp_path / "a.pt").read_bytes() == server.files["/a.pt"]
    assert len(server.requests) == 1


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
