"""S3 servers, clocks and credential services that differ from the usual ones."""

import datetime
import hashlib
import json
import os
import re
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.e2e.conftest import compile_library
from tests.e2e.faults import stop_at
from tests.e2e.test_remote import LONG, status_of
from tests.rig.processes import ROOT, TRAINER, Job, frozen, wait_for
from tests.rig.runs import run
from tests.rig.s3 import ACCESS_KEY, SECRET_KEY


def test_a_server_that_wants_etags_without_quotes_works(experiment, reference, remote):
    remote.proxy.fail("bare etags")
    experiment.run("guards.write_deadline=20s")
    assert remote.read("model.safetensors") == reference.result()[0]


def test_a_server_that_refuses_every_etag_is_refused_after_a_few_requests(experiment, remote):
    requests = []
    remote.proxy.faults = lambda method, _: requests.append(method) or "refuse conditions"
    for _ in ("creates the lease", "takes it over"):
        assert "keeps refusing the ETag" in experiment.run("guards.write_deadline=20s", code=73)
    assert requests.count("PUT") < 30


def test_a_server_that_lists_only_folders_works(experiment, remote):
    def refuse_other_prefixes(_, path):
        prefix = re.search("prefix=([^&]*)", path)
        return "rejected" if prefix and not prefix[1].endswith(("/", "%2F")) else None

    remote.proxy.faults = refuse_other_prefixes
    assert "old checkpoints stay" not in experiment.run("train.steps=2", "guards.write_deadline=10s")


@pytest.mark.parametrize("rejected", ["run.json", "objects"])
def test_a_request_that_the_server_will_never_take_ends_the_run_with_its_message(experiment, remote, rejected):
    remote.proxy.faults = lambda method, path: "rejected" if method == "PUT" and rejected in path else None
    log = experiment.run("train.steps=2", "guards.write_deadline=20s", code=73)
    assert "No luck for ***" in log and ACCESS_KEY not in log


def without_keys(**variables):
    return {name: value for name, value in os.environ.items() if "ACCESS_KEY" not in name} | variables


def test_credentials_that_are_missing_for_a_while_are_waited_for(experiment, remote, tmp_path):
    environment = without_keys(AWS_SHARED_CREDENTIALS_FILE=str(tmp_path / "credentials"))
    with Job(experiment.command("train.steps=2"), tmp_path / "log", env=environment) as job:
        job.wait_for_log("No credentials were found")
        keys = f"[default]\naws_access_key_id={ACCESS_KEY}\naws_secret_access_key={SECRET_KEY}\n"
        (tmp_path / "credentials").write_text(keys)
        assert job.wait() == 0


@pytest.mark.parametrize("hours", [-1, 1])
def test_the_status_does_not_depend_on_the_owners_clock(experiment, remote, hours):
    with experiment.start(LONG) as job:
        job.wait_until(lambda: remote.head().get("status", {}).get("step"), "training")
        with frozen(job.pid):
            head = remote.head()
            renewed = datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=hours)
            head["lease"] |= {"renewed": renewed.strftime("%Y-%m-%dT%H:%M:%S.000Z"), "seconds": 4}
            remote.client.put_object(Bucket=remote.bucket, Key="runs/first/run.json", Body=json.dumps(head))
            assert status_of(remote.address)["state"] == "training"
            wait_for(lambda: status_of(remote.address)["state"] == "dead", "the lease to expire", seconds=20)


def test_a_restart_does_not_upload_the_status_of_the_process_before(experiment, remote):
    stop_at(experiment, 5)
    (experiment.out / "status.json").write_text('{"phase": "of the process before"}')
    former = remote.head()["lease"]["token"]
    with experiment.start(LONG) as job:

        def new_status():
            head = remote.head()
            return head["lease"]["token"] != former and head["status"]

        assert job.wait_until(new_status, "a status")["phase"] != "of the process before"


class CredentialService(BaseHTTPRequestHandler):
    """It answers as SSO and as STS."""

    protocol_version = "HTTP/1.1"

    def answer(self, body):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response_only(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        keys = {"accessKeyId": "fetched-key", "secretAccessKey": "s", "sessionToken": "t", "expiration": 4e12}
        self.answer(json.dumps({"roleCredentials": keys}))

    def do_POST(self):
        self.answer(
            "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>"
            "<AccessKeyId>fetched-key</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken>"
            "<Expiration>2099-01-01T00:00:00Z</Expiration>"
            "</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"
        )


@pytest.fixture
def credential_service(tmp_path):
    """The variables that lead every HTTPS request to it, and name its certificate."""
    openssl = subprocess.check_output([ROOT / "toolchain/prefix", "python"], text=True).strip() + "/bin/openssl"
    names = "subjectAltName=DNS:sts.us-east-1.amazonaws.com,DNS:portal.sso.us-east-1.amazonaws.com"
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test -addext".split()  # noqa: SIM905
    run([openssl, *request, names, "-keyout", key, "-out", certificate])
    with ThreadingHTTPServer(("127.0.0.1", 0), CredentialService) as service:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
        service.socket = tls.wrap_socket(service.socket, server_side=True)
        threading.Thread(target=service.serve_forever, args=(0.05,), daemon=True).start()
        yield {
            "LD_PRELOAD": compile_library("loopback_only.cpp", tmp_path / "loopback.so"),
            "HTTPS_PORT": str(service.server_port),
            "AWS_CA_BUNDLE": str(certificate),
        }
        service.shutdown()


@pytest.mark.parametrize("service", ["sso", "sts"])
def test_requests_for_credentials_trust_the_same_certificates(remote, credential_service, tmp_path, service):
    if service == "sts":
        (tmp_path / "token").write_text("token")
        variables = {"AWS_WEB_IDENTITY_TOKEN_FILE": tmp_path / "token", "AWS_ROLE_ARN": "arn:aws:iam::1:role/test"}
    else:
        profile = "sso_start_url=start\nsso_region=us-east-1\nsso_account_id=1\nsso_role_name=test\n"
        (tmp_path / "config").write_text(f"[default]\n{profile}")
        (tokens := tmp_path / ".aws/sso/cache").mkdir(parents=True)
        token = {"accessToken": "token", "expiresAt": "2099-01-01T00:00:00Z"}
        (tokens / f"{hashlib.sha1(b'start').hexdigest()}.json").write_text(json.dumps(token))
        variables = {
            "AWS_CONFIG_FILE": tmp_path / "config",
            "AWS_SHARED_CREDENTIALS_FILE": tmp_path / ".aws/credentials",
        }
    environment = without_keys(**credential_service, **variables)
    environment["AWS_ENDPOINT_URL_S3"] = environment.pop("AWS_ENDPOINT_URL")  # which would be that of STS too
    run([TRAINER, "status", remote.address], 73, env=environment)
    assert "Credential=fetched-key/" in str(remote.proxy.answered)
