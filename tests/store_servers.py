"""Starts object store servers on loopback: SeaweedFS for S3, gcp-storage-emulator, and Azurite."""

import base64
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from hetmatch_tf.core.storage import clients, object_store

HOST = "127.0.0.1"
BUCKET_URLS = {"s3": "s3://bucket", "gcs": "gs://bucket", "azure": "azfs://account/bucket"}
_START_TIMEOUT_SECONDS = 90
_SECRET_KEY = base64.b64encode(b"test-secret-key").decode()
# `.ci/run` installs the servers in this directory.
_SERVERS_DIRECTORY = Path(__file__).parents[1] / ".servers"
_SEARCH_DIRECTORIES = [
    _SERVERS_DIRECTORY / "seaweedfs/bin",
    _SERVERS_DIRECTORY / "azurite/node_modules/.bin",
    Path(sys.executable).parent,
]


def _find_program(name):
    search_path = os.pathsep.join([*map(str, _SEARCH_DIRECTORIES), os.environ["PATH"]])
    if program := shutil.which(name, path=search_path):
        return program
    report_missing = pytest.fail if os.environ.get("CI") else pytest.skip
    return report_missing(f"{name} is not installed. `make servers` installs it.")


def _find_free_ports(count):
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def _configure_s3(directory):
    """Returns the server's command, its port, and the environment of the server and its clients."""
    port_flags = [
        f"{name}.port{suffix}" for name in ("s3", "master", "volume", "filer") for suffix in ("", ".grpc")
    ]
    ports = _find_free_ports(len(port_flags))
    credentials = [{"accessKey": "test", "secretKey": _SECRET_KEY}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [
        _find_program("weed"),
        "server",
        f"-dir={directory}",
        f"-ip={HOST}",
        f"-ip.bind={HOST}",
        "-master.telemetry=false",
        "-master.raftHashicorp",
        "-master.volumeSizeLimitMB=256",
        "-volume.max=100",
        "-s3",
        f"-s3.ip.bind={HOST}",
        f"-s3.config={directory}/s3.json",
        "-s3.port.iceberg=0",
        "-s3.localSocket=s3.sock",
        "-filer.localSocket=filer.sock",
        *(f"-{flag}={port}" for flag, port in zip(port_flags, ports, strict=True)),
    ]
    environment = {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{ports[0]}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": _SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    return command, ports[0], environment


def _configure_gcs(_directory):
    (port,) = _find_free_ports(1)
    program = _find_program("gcp-storage-emulator")
    command = [program, "start", f"--host={HOST}", f"--port={port}", "--in-memory", "--quiet"]
    return command, port, {"STORAGE_EMULATOR_HOST": f"http://{HOST}:{port}", "NO_GCE_CHECK": "true"}


def _configure_azure(_directory):
    (port,) = _find_free_ports(1)
    options = ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    command = [_find_program("azurite-blob"), "--blobHost", HOST, "--blobPort", str(port), *options]
    environment = {
        "AZURITE_ACCOUNTS": f"account:{_SECRET_KEY}",
        "AZURE_STORAGE_CONNECTION_STRING": (
            f"DefaultEndpointsProtocol=http;AccountName=account;AccountKey={_SECRET_KEY};"
            f"BlobEndpoint=http://{HOST}:{port}/account"
        ),
    }
    return command, port, environment


_CONFIGURE_FUNCTIONS = {"s3": _configure_s3, "gcs": _configure_gcs, "azure": _configure_azure}


def _wait_for_port(process, port, log_path):
    deadline = time.monotonic() + _START_TIMEOUT_SECONDS
    while True:
        with socket.socket() as connection:
            if connection.connect_ex((HOST, port)) == 0:
                return
        assert process.poll() is None and time.monotonic() < deadline, log_path.read_text()[-3000:]
        time.sleep(0.05)


def create_client(url):
    """Returns an fsspec client, for operations that the product does not have."""
    return clients.PROVIDERS[url.partition("://")[0]].create_client(clients.parse_bucket_url(url))


@contextmanager
def run_store_server(store_name, directory):
    """Starts a server with one bucket, directs every client to it, and yields the bucket's URL."""
    command, port, environment = _CONFIGURE_FUNCTIONS[store_name](directory)
    log_path = directory / "server.log"
    with pytest.MonkeyPatch.context() as patch, log_path.open("w") as log_file:
        # A developer's own profile or endpoint must not take precedence.
        for name in list(os.environ):
            if name.startswith({"s3": "AWS_", "gcs": "GOOGLE_", "azure": "AZURE_"}[store_name]):
                patch.delenv(name)
        for name, value in environment.items():
            patch.setenv(name, value)
        process = subprocess.Popen(command, cwd=directory, stdout=log_file, stderr=log_file)
        try:
            _wait_for_port(process, port, log_path)
            create_client(BUCKET_URLS[store_name]).mkdir("bucket")
            yield BUCKET_URLS[store_name]
        finally:
            object_store.get_object_store.cache_clear()
            process.kill()
            process.wait()
