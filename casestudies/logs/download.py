"""Download one file within seconds, or say why not."""

import time
from collections import defaultdict
from pathlib import Path
from urllib.parse import urlsplit

import pooch
import requests
import tenacity
from tqdm import tqdm
from urllib3.exceptions import NameResolutionError, ReadTimeoutError

from casestudies import __version__
from casestudies.base.notes import passing_bar

_SLOWEST_BYTES_PER_SECOND = 5_000
_ATTEMPTS, _FIRST_PAUSE_SECONDS = 3, 0.25
_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
# A notebook asks for many logs in a row, and shouldn't sit out a dead server for each.
_FILES_BEFORE_GIVING_UP, _GIVE_UP_SECONDS = 2, 60
_unanswered: dict[str, list[tuple[float, str]]] = defaultdict(list)  # By server: when, and why.


class DownloadFailed(Exception):
    def __init__(self, cause: str, *, may_pass: bool = False, is_unanswered: bool = False) -> None:
        super().__init__(cause)
        self.may_pass, self.is_unanswered = may_pass, is_unanswered


def download(url: str, target: Path, label: str, timeout_seconds: float) -> None:
    """Faults that may pass are tried again: twice, or once after a time-out."""
    failures = _unanswered[urlsplit(url).netloc]
    if len(failures) >= _FILES_BEFORE_GIVING_UP and time.monotonic() < failures[-1][0] + _GIVE_UP_SECONDS:
        raise DownloadFailed(f"a moment ago, {failures[-1][1]}")

    def is_enough(state: tenacity.RetryCallState) -> bool:
        has_waited_twice = state.attempt_number > 1 and (state.seconds_since_start or 0) > 2 * timeout_seconds
        return has_waited_twice or state.attempt_number == _ATTEMPTS

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, DownloadFailed) and error.may_pass),
        stop=is_enough,
        wait=tenacity.wait_exponential(_FIRST_PAUSE_SECONDS),
        reraise=True,
    )
    try:
        retrying(_attempt, url, target, label, timeout_seconds)
    except DownloadFailed as error:
        failures[:] = [*failures, (time.monotonic(), str(error))] if error.is_unanswered else []
        raise
    failures.clear()


def _attempt(url: str, target: Path, label: str, timeout_seconds: float) -> None:
    with _WatchedProgress(label, grace_seconds=2 * timeout_seconds) as progress:
        downloader = pooch.HTTPDownloader(
            progressbar=progress, timeout=timeout_seconds, headers={"User-Agent": f"casestudies/{__version__}"}
        )
        try:
            downloader(url, str(target), None)
        except requests.RequestException as error:
            raise _explained(error, timeout_seconds) from error
        except OSError as error:
            if error.errno:  # From writing the file.
                raise
            raise DownloadFailed(str(error)) from error  # requests finds no file of certificates where it was told to.


def _explained(error: requests.RequestException, timeout_seconds: float) -> DownloadFailed:
    """The message never quotes a proxy's address, which may hold a password."""
    causes = _causes(error)
    detail = getattr(causes[-1], "verify_message", None) or getattr(causes[-1], "strerror", None) or causes[-1]
    status = getattr(error.response, "status_code", None)
    if isinstance(error, requests.exceptions.InvalidProxyURL):
        return DownloadFailed("the proxy's address is malformed; check https_proxy and http_proxy")
    if isinstance(error, requests.exceptions.ProxyError) or status == 407:
        cause = f"the proxy failed ({status or detail}); check https_proxy, http_proxy and no_proxy"
        return DownloadFailed(cause, may_pass=status is None and "407" not in cause, is_unanswered=True)
    if hasattr(causes[-1], "verify_message"):
        advice = "if your network signs its own, set REQUESTS_CA_BUNDLE to its certificate file"
        return DownloadFailed(f"the server's certificate could not be verified ({detail}); {advice}")
    if isinstance(error, requests.exceptions.SSLError):
        return DownloadFailed(f"the secure connection failed ({detail})", may_pass=True)
    if error.response is not None:
        cause = f"the server refused it ({status} {error.response.reason})"
        return DownloadFailed(cause, may_pass=status in _PASSING_STATUSES)
    if isinstance(error, requests.Timeout):
        cause = f"the server did not answer within {timeout_seconds:g} seconds"
        return DownloadFailed(cause, may_pass=True, is_unanswered=True)
    if any(isinstance(cause, ReadTimeoutError) for cause in causes):
        return DownloadFailed(f"the download stalled for {timeout_seconds:g} seconds", may_pass=True)
    if isinstance(error, requests.ConnectionError):
        is_unknown = any(isinstance(cause, NameResolutionError) for cause in causes)
        cause = f"the server could not be reached ({'its name was not found' if is_unknown else detail})"
        return DownloadFailed(cause, may_pass=True, is_unanswered=True)
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return DownloadFailed("the download failed (the connection broke part-way)", may_pass=True)
    return DownloadFailed(f"the download failed ({type(error).__name__})")


def _causes(error: BaseException) -> list[BaseException]:
    """The error, and each that led to it."""
    earlier = error.__cause__ or error.__context__
    return [error, *(_causes(earlier) if earlier else [])]


class _WatchedProgress(tqdm):
    """A progress bar that also ends a download that only trickles, which no time-out would."""

    def __init__(self, label: str, grace_seconds: float) -> None:
        super().__init__(desc=label, unit="B", unit_scale=True, **passing_bar())
        self._deadline = time.monotonic() + grace_seconds

    def __bool__(self) -> bool:
        return True

    def update(self, n: float = 1) -> None:
        super().update(n)
        self._deadline += n / _SLOWEST_BYTES_PER_SECOND
        if time.monotonic() > self._deadline:
            raise DownloadFailed("the download was too slow")
