"""A real S3 server on loopback, behind a proxy that can fail in the ways that networks and servers do."""

import contextlib
import http.client
import json
import os
import subprocess
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import boto3

from tests.rig.processes import ROOT, Job, wait_for
from tests.rig.ranks import free_port

ACCESS_KEY, SECRET_KEY = "trainer-test-key", "trainer-test-secret"

# The SDKs must find nothing of this machine's: no credentials, no proxy, and no metadata service.
ISOLATION = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_REGION": "us-east-1",
    "AWS_ACCESS_KEY_ID": ACCESS_KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
}

ERRORS = {
    "throttle": (503, "SlowDown"),
    "expired": (400, "ExpiredToken"),
    "denied": (403, "AccessDenied"),
    "moved": (301, "PermanentRedirect"),
    "rejected": (400, "InvalidArgument"),
    "unmatched": (412, "PreconditionFailed"),
}

# From a request's method and path to what goes wrong with it, if anything; see Forwarder.
type Faults = Callable[[str, str], str | None]


class Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Proxy"

    def forward(self) -> None:
        fault = self.server.faults(self.command, self.path)
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length // 2 if fault == "cut" else length)
        self.close_connection = fault in ("cut", "lose reply") or len(body) < length
        if fault == "cut" or len(body) < length:
            return
        if fault == "bare etags":
            fault = "unmatched" if '"' in self.headers.get("If-Match", "") else None
        if fault == "refuse conditions":
            fault = "unmatched" if "If-Match" in self.headers else None
        if fault in ERRORS:
            status, code = ERRORS[fault]
            error = f"<Error><Code>{code}</Code><Message>No luck for {ACCESS_KEY}</Message></Error>"
            return self.reply(status, [("x-amz-bucket-region", "eu-west-1")], error.encode())
        if fault == "slow":
            time.sleep(0.3)
        if fault == "corrupt" and body:
            body = bytes([body[0] ^ 1]) + body[1:]
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.target)) as upstream:
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            status, headers, answer = response.status, response.getheaders(), response.read()
        self.server.answered.append((self.command, self.path, dict(self.headers), status))
        if fault == "ignore conditions" and status == 412:
            status, headers, answer = 200, [("ETag", '"1"')], b""
        if fault != "lose reply":
            self.reply(status, headers, answer)

    do_GET = do_PUT = do_POST = do_DELETE = forward

    def reply(self, status: int, headers: list[tuple[str, str]], body: bytes) -> None:
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Proxy(ThreadingHTTPServer):
    def __init__(self, target: int) -> None:
        super().__init__(("127.0.0.1", 0), Forwarder)
        self.target = target
        self.faults: Faults = lambda method, path: None
        self.answered: list[tuple[str, str, dict[str, str], int]] = []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def fail(self, fault: str | None) -> None:
        """Every request, from now on."""
        self.faults = lambda method, path: fault

    def handle_error(self, request: object, client_address: object) -> None:
        """Clients are killed in the middle of requests."""

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


@contextlib.contextmanager
def s3_server(folder: Path) -> Iterator[int]:
    """Yields MinIO's port. Its update check, its console and its call-home feature are off."""
    prefix = subprocess.check_output([ROOT / "toolchain/prefix", "cluster"], text=True).strip()
    port = free_port()
    variables = {
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "HOME": str(folder),
        "MINIO_CI_CD": "on",
    }
    variables |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    command = [f"{prefix}/bin/minio", "server", "--address", f"127.0.0.1:{port}", str(folder / "data")]

    def is_ready() -> bool:
        with contextlib.suppress(OSError), contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as probe:
            probe.request("GET", "/minio/health/cluster")
            return probe.getresponse().status == 200
        return False

    with Job(command, folder / "log", env=variables):
        wait_for(is_ready, "MinIO", pause=0.1)
        yield port


class Remote:
    """A new bucket. Programs reach it through `proxy`, and `client` reaches it directly."""

    def __init__(self, proxy: Proxy) -> None:
        self.proxy = proxy
        self.bucket = f"test-{uuid.uuid4().hex[:12]}"
        self.address = f"s3://{self.bucket}/runs/first"
        self.client = boto3.Session().client("s3", endpoint_url=f"http://127.0.0.1:{proxy.target}")
        self.client.create_bucket(Bucket=self.bucket)

    def names(self) -> list[str]:
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket)
        return [entry["Key"].removeprefix("runs/first/") for page in pages for entry in page.get("Contents", [])]

    def read(self, name: str) -> bytes:
        return bytes(self.client.get_object(Bucket=self.bucket, Key=f"runs/first/{name}")["Body"].read())

    def head(self) -> Any:
        return json.loads(self.read("run.json")) if "run.json" in self.names() else {"index": ""}

    def files(self) -> Any:
        """The index of the last commit."""
        while True:
            with contextlib.suppress(self.client.exceptions.NoSuchKey):  # it has just been replaced
                index = self.head()["index"]
                return json.loads(self.read(index))["files"] if index else {}

    def step(self) -> int:
        return max((int(name.split("/")[1][5:]) for name in self.files() if name.startswith("checkpoints/")), default=0)


@contextlib.contextmanager
def new_remote(port: int) -> Iterator[Remote]:
    """While it lasts, this process and its children have the server's variables, and none that lead elsewhere."""
    before = dict(os.environ)
    with Proxy(port) as proxy:
        for name in before:
            if name.startswith("AWS_") or name.lower().endswith("_proxy"):
                del os.environ[name]
        os.environ.update(ISOLATION, AWS_ENDPOINT_URL=f"http://127.0.0.1:{proxy.server_port}")
        try:
            yield Remote(proxy)
        finally:
            os.environ.clear()
            os.environ.update(before)
