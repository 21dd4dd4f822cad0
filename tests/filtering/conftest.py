"""The servers that a job talks to, all on loopback: S3, and a Dask cluster."""

import contextlib
import http.client
import http.server
import json
import os
import random
import secrets
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import jaxlm

LOOPBACK = "127.0.0.1"
DUMMY_KEYS = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy-secret"}


@pytest.fixture(scope="module")
def model(exported):
    return jaxlm.load(exported("sentence_lm"))


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr("jaxlm.text.records.remote.RETRY_SECONDS", (0, 0))


def free_ports(count):
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    """The port of a real S3 server."""
    pytest.importorskip("s3fs")
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's weed is not on the path")
    folder = tmp_path_factory.mktemp("seaweed")
    servers = "s3", "master", "volume", "filer"
    flags = [f"{name}.port{kind}" for name in servers for kind in ("", ".grpc")]
    ports = dict(zip(flags, free_ports(len(flags)), strict=True))
    command = ["weed", "server", "-s3", "-dir=.", f"-ip={LOOPBACK}", f"-ip.bind={LOOPBACK}"]
    command += ["-master.telemetry=false", "-master.peers=none", "-s3.port.iceberg=0"]
    command += ["-master.volumeSizeLimitMB=64", "-volume.max=100", "-volume.minFreeSpace=0"]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += [f"-{flag}={port}" for flag, port in ports.items()]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, env=os.environ | DUMMY_KEYS, stderr=log)
    try:
        while True:
            assert server.poll() is None, (folder / "log").read_text()
            with (
                contextlib.suppress(OSError),
                socket.create_connection((LOOPBACK, ports["s3.port"])),
            ):
                break
            time.sleep(0.05)
        yield ports["s3.port"]
    finally:
        server.kill()
        server.wait()
        for port in ports.values():  # It takes no flag for the place of these.
            for path in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                path.unlink()


class Relay(http.server.BaseHTTPRequestHandler):
    """Passes requests on to the S3 server, except for those that are to fail."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        store = self.server.store
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        store.requests.append((self.command, self.path, self.headers.get("Range")))
        failure = store.failure(self.command, self.path)
        if failure:
            store.failed += 1
        if isinstance(failure, int):
            self.send_error(failure)
            return
        with contextlib.closing(http.client.HTTPConnection(LOOPBACK, store.port)) as server:
            headers = {key: value for key, value in self.headers.items() if key != "Expect"}
            server.request(self.command, self.path, body, headers)
            answer = server.getresponse()
            content = answer.read()
        self.send_response_only(answer.status)
        for key, value in answer.getheaders():
            if key not in ("Transfer-Encoding", "Content-Length"):
                self.send_header(key, value)
        self.send_header("Content-Length", answer.getheader("Content-Length", len(content)))
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if failure else content)
        self.close_connection = bool(failure)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass


@pytest.fixture
def s3(seaweed, monkeypatch):
    """An empty bucket at `url`. `failure` gives a request's error status, "cut short" or None."""
    import s3fs

    store = SimpleNamespace(port=seaweed, requests=[], failed=0, failure=lambda *_: None)
    chance = random.Random(0)
    store.a_tenth = lambda *_: chance.choice([503, 500, "cut short", *[None] * 27])
    with http.server.ThreadingHTTPServer((LOOPBACK, 0), Relay) as relay:
        relay.store = store
        relay.handle_error = lambda *_: None  # A killed client hangs up.
        threading.Thread(target=relay.serve_forever, args=[0.01], daemon=True).start()
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            monkeypatch.delenv(name)
        settings = DUMMY_KEYS | {
            "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{relay.server_port}",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_MAX_ATTEMPTS": "1",  # botocore waits for seconds between its own.
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        direct = f"http://{LOOPBACK}:{seaweed}"
        # A server that has just started may fail a write while it makes room for a new bucket.
        patient = {"retries": {"max_attempts": 10}}
        store.system = s3fs.S3FileSystem(
            endpoint_url=direct, use_listings_cache=False, config_kwargs=patient
        )
        store.url = f"s3://test-{secrets.token_hex(4)}"
        store.system.mkdir(store.url)
        # The server may fail several writes that race to be a bucket's first.
        store.system.pipe(f"{store.url}/first", b"first")
        yield store
        relay.shutdown()


@pytest.fixture
def start_cluster(tmp_path, monkeypatch):
    """A function that starts a scheduler and some workers, and gives its address and them all."""
    distributed = pytest.importorskip("distributed")
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "3s")  # For a dead worker.
    about = tmp_path / "scheduler.json"
    dask = [sys.executable, "-m", "dask"]
    local = [f"--host={LOOPBACK}", "--no-dashboard", f"--dashboard-address={LOOPBACK}:0"]
    local += [f"--scheduler-file={about}"]
    processes = []

    def start(count):
        commands = [[*dask, "scheduler", "--port=0", *local]]
        commands += [[*dask, "worker", "--no-nanny", "--nthreads=1", *local]] * count
        for words in commands:
            processes.append(subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.DEVNULL))
        while not about.exists() or not about.read_text().endswith("}"):
            assert processes[0].poll() is None
            time.sleep(0.05)
        address = json.loads(about.read_text())["address"]
        if count:
            with distributed.Client(address) as client:
                client.wait_for_workers(count, 60)
        return address, processes

    yield start
    for process in processes:
        process.kill()
        process.wait()
