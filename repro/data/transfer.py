"""Getting one URL into a file through gdown: resuming, retrying, and saying why it failed."""

import socket
import ssl
import time
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from pathlib import Path

import gdown
import requests
from rich.progress import DownloadColumn, TransferSpeedColumn

from repro.files import replace_file
from repro.progress import progress_bars

TIMEOUT_SECONDS = 30
MAX_RETRIES = 3  # in a row: an attempt that gets further than the others resets the count
BACKOFF_SECONDS = 1  # doubled at each retry


class MirrorError(Exception):
    """A mirror did not give the file. The message says why, in plain words."""


def transfer(url: str, path: Path, size: int | None, title: str) -> None:
    """Fill `path`, continuing what an earlier transfer to it left."""
    furthest = failures = 0
    with progress_bars(DownloadColumn(), TransferSpeedColumn()) as progress:
        task = progress.add_task(title, total=size)

        def advance(received: int, _: int | None) -> None:
            nonlocal furthest, failures
            if size and received > size:
                raise MirrorError(f"it sent more than the {size:,} bytes expected")
            if received > furthest:
                furthest, failures = received, 0
            progress.update(task, completed=received)

        # gdown's own retries are counted over the whole file, which a large one soon uses up.
        while not path.exists():
            try:
                _attempt(url, path, size, advance)
            except MirrorError:  # only now is the part closed, as Windows needs
                for part in parts_of(path):
                    part.unlink()
                raise
            except (gdown.DownloadError, requests.RequestException) as error:
                if failures == MAX_RETRIES or not _is_transient(error):
                    raise MirrorError(_explain(error)) from None
                time.sleep(BACKOFF_SECONDS * 2**failures)
                failures += 1


def parts_of(path: Path) -> list[Path]:
    """What gdown has left of unfinished transfers to `path`, longest first."""
    return sorted(path.parent.glob(f"{path.name}?*"), key=lambda part: -part.stat().st_size)


def _attempt(
    url: str, path: Path, size: int | None, advance: Callable[[int, int | None], None]
) -> None:
    parts = parts_of(path)
    for part in parts[1:]:
        part.unlink()
    if size and parts and parts[0].stat().st_size >= size:  # there is no range left to ask for
        replace_file(parts[0], path)
        return
    get = partial(
        gdown.download,
        url,
        str(path),
        quiet=True,
        use_cookies=False,
        progress=advance,
        timeout=TIMEOUT_SECONDS,
    )
    try:
        get(resume=True)
    except gdown.DownloadError as error:
        if "did not honor the requested byte range" not in str(error):
            raise
    if not path.exists():
        # Start again beside the old part, which is still good if a login page gave that answer.
        get(resume=False)


def _is_transient(error: Exception) -> bool:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR
    lasting = gdown.FileURLRetrievalError | ssl.SSLCertVerificationError
    return not isinstance(_root_cause(error), lasting)


def _explain(error: Exception) -> str:
    match error, _root_cause(error):
        case _, ssl.SSLCertVerificationError(verify_message=reason):
            return (
                f"TLS error: its certificate was refused ({reason}). If your network inspects "
                "HTTPS, set REQUESTS_CA_BUNDLE to the file of that network's certificate"
            )
        case requests.exceptions.ProxyError() | requests.exceptions.InvalidProxyURL(), _:
            return "the proxy cannot be reached, or refused. Correct or unset https_proxy"
        case requests.exceptions.SSLError(), _:
            return "TLS error: the secure connection failed, perhaps at a firewall"
        case requests.HTTPError(response=requests.Response() as response), _:
            return f"it answered {response.status_code} {response.reason}"
        case gdown.FileURLRetrievalError(), _:
            return (
                "Google Drive withheld the file: its daily quota of downloads ran out, or it is "
                "no longer shared. The link may still work in a browser"
            )
        case gdown.DownloadError(), _:
            return "the connection dropped before the end of the file"
        case _, TimeoutError():
            return f"no answer for {TIMEOUT_SECONDS} seconds"
        case _, socket.gaierror():
            return "no connection: the host's name was not found, so you may be offline"
        case requests.ConnectionError(), _:
            return "no connection"
    return " ".join(str(error).split())


def _root_cause(error: BaseException) -> BaseException:
    """The system's own error, from under those that urllib3 and requests wrap it in."""
    while error.__context__:
        error = error.__context__
    return error
