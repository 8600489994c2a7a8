"""Downloads, against a server of our own on the loopback address."""

import gzip
import hashlib
import re
import socket
import ssl
import threading
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from helpers import SAMPLE, assert_refused, run_in_new_process

from casestudies import read_log
from casestudies.logs import LogUnavailable, archive

TEXT = SAMPLE.read_bytes()
LOG = archive.ArchiveLog(
    "Tiny", 64, "nobody", "x/Tiny-2024-1.swf.gz", hashlib.sha256(TEXT).hexdigest(), archive.sha256_of_jobs(TEXT)
)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.agents.append(self.headers["User-Agent"])
        behaviour = server.first_faults.pop(0) if server.first_faults else server.behaviour
        if behaviour == "silent":
            server.closing.wait(20)
            return
        self.send_response(503 if behaviour == "busy" else server.status)
        self.send_header("Content-Length", str(len(server.body) + (10**6 if behaviour else 0)))
        self.end_headers()
        self.wfile.write(server.body)
        if behaviour == "stalls":
            server.closing.wait(20)
        with suppress(OSError):
            while behaviour == "trickle" and not server.closing.wait(0.3):
                self.wfile.write(b" " * 1024)

    def do_CONNECT(self):
        self.send_error(407)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.body, server.status, server.behaviour = gzip.compress(TEXT), 200, None
    server.agents, server.first_faults, server.closing = [], [], threading.Event()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("CASESTUDIES_MIRROR", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(archive, "catalogue", lambda: (LOG,))
    monkeypatch.setattr(archive, "_unanswered", defaultdict(list))
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    yield server
    server.closing.set()
    server.shutdown()
    server.server_close()


def test_a_log_is_downloaded_once_by_a_named_client(server):
    for name in ["Tiny", "tiny", "Tiny-2024-1", "Tiny-2024-1.swf.gz"]:
        assert len(read_log(name)) == 3
    assert len(read_log("Tiny", offline=True)) == 3
    assert len(server.agents) == 1
    assert server.agents[0].startswith("casestudies/")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"body": b"<html>Please use a browser</html>"}, "wrong checksum"),
        ({"body": gzip.compress(TEXT + TEXT)}, "wrong checksum"),
        ({"body": gzip.compress(re.sub(rb"MaxProcs: *", b"MaxProcs: 1", TEXT))}, "wrong checksum"),
        ({"body": b""}, "wrong checksum"),
        ({"body": gzip.compress(TEXT)[:-9]}, "wrong checksum"),
        ({"status": 403}, "403"),
        ({"behaviour": "hangs up"}, "download failed"),
        ({"behaviour": "trickle"}, "too slow"),
    ],
)
def test_a_bad_download_is_never_cached(server, monkeypatch, change, cause):
    monkeypatch.setattr(archive, "TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(archive, "_SLOWEST_BYTES_PER_SECOND", 10**6)
    vars(server).update(change)
    with pytest.raises(LogUnavailable, match=f"{cause}.*by hand"):
        read_log("Tiny")
    assert list(archive.cache_folder().iterdir()) == []


def test_a_download_with_the_same_jobs_in_other_text_is_accepted(server):
    lines = [line if line.startswith(b";") else b"  " + b".0\t".join(line.split()) for line in TEXT.splitlines()]
    server.body = gzip.compress(b"\r\n".join([b"; Converted by Andr\xe9", *lines, b"", b"  ; The end"]))
    for offline in (False, True):
        assert read_log("Tiny", offline=offline).equals(read_log(SAMPLE))


def test_the_catalogues_checksums_of_jobs_are_those_of_the_logs(shared):
    for log in archive.catalogue():
        if log.name in ("UniLu-Gaia", "NASA-iPSC-raw"):
            text = gzip.decompress((shared / "traces" / log.file_name).read_bytes())
            assert archive.sha256_of_jobs(text) == log.sha256_of_jobs
    assert len({log.sha256_of_jobs for log in archive.catalogue()}) == len(archive.catalogue())


@pytest.mark.parametrize("faults", [["silent"], ["stalls"], ["busy"], ["hangs up"]])
def test_a_passing_fault_is_tried_again(faults, server, monkeypatch):
    monkeypatch.setattr(archive, "TIMEOUT_SECONDS", 0.5)
    server.first_faults += faults
    assert len(read_log("Tiny")) == 3
    assert server.first_faults == []


@pytest.mark.parametrize(("fault", "cause"), [("silent", "timed out"), ("stalls", "timed out")])
def test_one_logs_stall_does_not_fail_the_next(fault, cause, server, monkeypatch):
    monkeypatch.setattr(archive, "TIMEOUT_SECONDS", 0.3)
    server.first_faults += [fault] * 2
    with pytest.raises(LogUnavailable, match=cause):
        read_log("Tiny")
    assert len(read_log("Tiny")) == 3


def test_a_silent_server_is_given_up_after_two_logs(server, monkeypatch):
    monkeypatch.setattr(archive, "TIMEOUT_SECONDS", 0.2)
    server.behaviour = "silent"
    for cause in ["timed out", "timed out", "a moment ago, the server did not answer"]:
        with pytest.raises(LogUnavailable, match=cause):
            read_log("Tiny")
    assert len(server.agents) == 4


def test_a_certificate_that_is_not_trusted_is_named(server, tmp_path, monkeypatch):
    security = pytest.importorskip("distributed").Security.temporary()
    (tmp_path / "own.pem").write_text(security.tls_scheduler_key + security.tls_scheduler_cert)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "own.pem")
    server.get_request = lambda: (context.wrap_socket(server.socket.accept()[0], server_side=True), None)
    monkeypatch.setenv("CASESTUDIES_MIRROR", f"https://127.0.0.1:{server.server_port}")
    with pytest.raises(LogUnavailable, match=r"certificate verify failed: self.signed.*REQUESTS_CA_BUNDLE"):
        read_log("Tiny")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "absent.pem"))
    with pytest.raises(LogUnavailable, match=r"certificate bundle.*absent\.pem"):
        read_log("Tiny")


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def test_a_proxy_that_fails_is_named_without_its_password(server, closed_port, monkeypatch):
    monkeypatch.setenv("CASESTUDIES_MIRROR", f"https://127.0.0.1:{closed_port}")
    with pytest.raises(LogUnavailable, match=r"download failed .*Connection refused"):
        read_log("Tiny")
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.delenv("NO_PROXY", raising=False)
    for port, detail in [(server.server_port, "407"), (closed_port, "Connection refused")]:
        archive._unanswered.clear()
        monkeypatch.setenv("https_proxy", f"http://ada:secret@127.0.0.1:{port}")
        with pytest.raises(LogUnavailable, match=f"{detail}.*https_proxy") as caught:
            read_log("Tiny")
        assert "secret" not in str(caught.value)


def test_a_damaged_cache_is_replaced_unless_offline(server):
    archive.fetch(LOG).write_bytes(b"damaged")
    with pytest.raises(LogUnavailable, match="wrong checksum"):
        read_log("Tiny", offline=True)
    assert len(server.agents) == 1
    assert len(read_log("Tiny")) == 3


def test_the_data_folder_comes_first_and_is_checked(server, tmp_path, monkeypatch):
    monkeypatch.setenv("CASESTUDIES_DATA", str(tmp_path))
    (tmp_path / "Tiny-2024-1.swf").write_bytes(TEXT)
    assert len(read_log("Tiny")) == 3
    (tmp_path / "Tiny-2024-1.swf").write_bytes(TEXT + TEXT)
    with pytest.raises(LogUnavailable, match="in CASESTUDIES_DATA has the wrong checksum"):
        read_log("Tiny")
    assert server.agents == []


def test_the_data_commands(server, shared):
    assert_refused(run_in_new_process("data", "fetch", "KTH-SP2"), "wrong checksum")
    server.body = (shared / "traces" / "KTH-SP2-1996-2.1-cln.swf.gz").read_bytes()
    assert run_in_new_process("data", "fetch", "KTH-SP2").stdout.strip().endswith(".swf.gz")
    cached = [line.split()[0] for line in run_in_new_process("data", "list").stdout.splitlines() if " cache " in line]
    assert cached == ["KTH-SP2"]
