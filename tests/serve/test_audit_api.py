"""The audit routes: results, decisions, downloads, privacy and limits."""

import base64
import csv
import gzip
import io
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import httpx
import openpyxl
import pytest

from hetmatch_tf.core.storage.temporary_space import get_process_directory
from hetmatch_tf.serve import limits
from hetmatch_tf.serve.audits import jobs
from hetmatch_tf.serve.audits.decisions import DecisionDatabase
from tests.serve.audit_reports import (
    CAMPAIGN,
    CONVERTING_QUERY,
    WASTEFUL_QUERY,
    create_keywords,
    create_search_terms,
    format_report,
)
from tests.serve.support import StubModel, run_test_server, wait_until

ROUTES_WITH_ID = [
    ("GET", "", None),
    ("DELETE", "", None),
    ("PUT", "/files?name=a.csv", {}),
    ("DELETE", "/files?file_id=1", None),
    ("POST", "/run", {}),
    ("GET", "/result", None),
    ("GET", "/decisions", None),
    ("POST", "/decisions", {"revision": 1, "decisions": {}}),
    ("POST", "/workbook", {"revision": 1}),
    ("POST", "/upload", {"revision": 1, "format": "google"}),
]


class AuditSession:
    """Creates an audit, and sends the requests for it."""

    def __init__(self, client, token=""):
        self.client = client
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.headers["Audit-Id"] = self.send_request("POST", "").json()["audit_id"]
        self.revision = 0

    def send_request(self, method, route, **options):
        return self.client.request(method, f"/v1/audit{route}", headers=self.headers, **options)

    def get_status(self):
        return self.send_request("GET", "").json()

    def add_file(self, name, content):
        return self.send_request("PUT", "/files", params={"name": name}, content=content)

    def add_reports(self, account="Shop"):
        self.add_file("terms.csv", create_search_terms(account)).raise_for_status()
        self.add_file("keywords.csv.GZ", gzip.compress(create_keywords(account))).raise_for_status()

    def run_audit(self, **settings):
        """Returns the error of the run, or None."""
        self.send_request("POST", "/run", json=settings).raise_for_status()
        wait_until(lambda: not self.get_status()["is_running"])
        status = self.get_status()
        self.revision = status["revision"]
        return status["error"]

    def get_changes(self, account_index=0):
        rows = convert_rows(self.send_request("GET", "/result").json()["changes"])
        return {(row["action"], row["keyword"]): row for row in rows if row["account_index"] == account_index}

    def post_with_revision(self, route, **fields):
        return self.send_request("POST", route, json={"revision": self.revision, **fields})

    def save_decisions(self, decisions, account_index=0):
        changes = self.get_changes(account_index)
        decisions_by_id = {changes[key]["row_id"]: decision for key, decision in decisions.items()}
        self.post_with_revision("/decisions", decisions=decisions_by_id).raise_for_status()

    def get_decisions(self):
        keys = {row["row_id"]: key for key, row in self.get_changes().items()}
        decisions = self.send_request("GET", "/decisions").json()["decisions"]
        return {keys[row_id]: decision for row_id, decision in decisions.items() if decision}


def convert_rows(table):
    names = [column["name"] for column in table["columns"]]
    return [dict(zip(names, row, strict=True)) for row in table["rows"]]


def parse_download(download):
    return list(csv.DictReader(io.StringIO(base64.b64decode(download["content"]).decode("utf-8-sig"))))


def list_stored_paths():
    # Unlike `Path.rglob`, `os.walk` skips a directory that the server removes during the walk.
    return {
        Path(parent, name)
        for parent, directory_names, file_names in os.walk(get_process_directory())
        for name in directory_names + file_names
    }


@pytest.fixture
def session(audit_client):
    return AuditSession(audit_client)


@pytest.fixture
def isolated_session():
    """A session on its own server, so that the audits of other tests do not count toward its quotas."""
    with run_test_server(None) as client:
        yield AuditSession(client)


@pytest.fixture
def audited_session(session):
    session.add_reports()
    assert session.run_audit(max_cpa=20) is None
    return session


def test_upload_has_accepted_rows_with_edits_and_explains_refusals(audited_session):
    audited_session.save_decisions(
        {
            ("add", CONVERTING_QUERY): {
                "accept": "yes",
                "keyword": "gooseneck kettles",
                "match_type": "phrase",
            },
            ("add", "glass kettle"): {"accept": "yes", "keyword": "glass kettle!"},
            ("add", "travel kettle"): {"bid": 0.5},
            ("negative", WASTEFUL_QUERY): {"accept": "no"},
            # The text of an existing keyword is not editable.
            ("bid", "kettle"): {"accept": "yes", "bid": 0.77, "keyword": "mug"},
        }
    )
    upload = audited_session.post_with_revision("/upload", format="google").json()
    rows = {row["Keyword"]: row for row in parse_download(upload["upload"])}
    assert set(rows) == {"gooseneck kettles", "kettle"}
    assert "Phrase" in rows["gooseneck kettles"].values()
    assert (rows["kettle"]["Campaign"], float(rows["kettle"]["Max CPC"])) == (CAMPAIGN, 0.77)
    undo_rows = {row["Keyword"]: row for row in parse_download(upload["undo"])}
    assert float(undo_rows["kettle"]["Max CPC"]) == 1.2
    (refused_row,) = convert_rows(upload["refused"])
    assert refused_row["keyword"] == "glass kettle!"
    assert "!" in refused_row["cause"]


def test_upload_is_for_one_account(session):
    session.add_reports("North")
    session.add_reports("South")
    assert session.run_audit(max_cpa=20) is None
    session.save_decisions({("bid", "kettle"): {"accept": "yes"}}, account_index=1)
    responses = [session.post_with_revision("/upload", format="google", account_index=i) for i in range(3)]
    assert [response.status_code for response in responses] == [422, 200, 422]
    assert responses[1].json()["row_count"] == 1


def test_workbook_has_decisions_and_serves_as_previous_workbook(audited_session, audit_client):
    audited_session.save_decisions(
        {("negative", WASTEFUL_QUERY): {"accept": "no"}, ("add", CONVERTING_QUERY): {"keyword": "=1+1"}}
    )
    content = audited_session.post_with_revision("/workbook").content
    workbook = openpyxl.load_workbook(io.BytesIO(content))
    assert ("no", WASTEFUL_QUERY) in [row[:2] for row in workbook["Negatives"].values]
    cells = [cell for row in workbook["Add"].rows for cell in row if cell.value == "=1+1"]
    assert [cell.data_type for cell in cells] == ["s"]

    next_session = AuditSession(audit_client)
    next_session.add_file("last week.xlsx", content)
    assert next_session.run_audit().startswith("last week.xlsx: is an earlier audit's workbook")
    next_session.add_reports()
    assert next_session.run_audit(max_cpa=20) is None
    assert set(audited_session.get_changes()) - set(next_session.get_changes()) == {
        ("negative", WASTEFUL_QUERY)
    }


def test_new_target_keeps_only_decisions_that_still_apply(audited_session):
    decisions = {
        ("negative", WASTEFUL_QUERY): {"accept": "yes"},
        ("add", "glass kettle"): {"accept": "no"},
        ("add", "travel kettle"): {"accept": "yes", "bid": 0.5},
        ("pause", "teapot"): {"accept": "yes"},
    }
    audited_session.save_decisions(decisions)
    # The keyword "teapot" costs 50.00 for a conversion, so this target no longer pauses it.
    assert audited_session.run_audit(max_cpa=70) is None
    assert set(decisions) - set(audited_session.get_decisions()) == {("pause", "teapot")}
    assert audited_session.run_audit(max_cpa=20) is None
    assert audited_session.get_decisions() == decisions

    audited_session.revision = 1
    assert audited_session.post_with_revision("/decisions", decisions={}).status_code == 409
    assert audited_session.post_with_revision("/workbook").status_code == 409


def test_acceptance_of_proposed_bid_does_not_apply_to_another_bid(tmp_path):
    database = DecisionDatabase(tmp_path / "decisions.sqlite")
    decisions = {
        "same": {"accept": "yes"},
        "changed": {"accept": "yes", "match_type": "phrase"},
        "edited": {"accept": "yes", "bid": 0.4},
        "rejected": {"accept": "no"},
    }
    database.replace_proposals(json.dumps(dict.fromkeys(decisions, 0.5)))
    database.write_decisions(json.dumps({"decisions": {**decisions, "unknown": {"accept": "yes"}}}))
    database.replace_proposals(json.dumps({**dict.fromkeys(decisions, 0.9), "same": 0.5, "unknown": None}))
    assert json.loads(database.read_decisions()) == {**decisions, "changed": {"match_type": "phrase"}}


def test_failed_run_keeps_earlier_result(audited_session):
    changes = audited_session.get_changes()
    assert not audited_session.get_status()["is_outdated"]
    assert "'lots'" in audited_session.run_audit(max_acos="lots")
    assert audited_session.get_status()["is_outdated"]
    assert audited_session.get_changes() == changes


def test_result_without_changes_can_be_exported(session):
    header = "Search term,Match type,Campaign,Ad group,Clicks,Impr.,Cost,Conversions"
    session.add_file(
        "terms.csv", format_report("Report", header, [["mug", "Exact match", "A", "B", 1, 9, 1, 0]])
    )
    assert session.run_audit() is None
    assert session.get_changes() == {}
    assert session.post_with_revision("/workbook").content.startswith(b"PK")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("notes.txt", b"milk\neggs\n"),
        ("photo.png", b"\x89PNG\r\n\x1a\n" + bytes(range(256))),
        ("cut.zip", b"PK\x03\x04 truncated"),
        ("plain.csv.gz", b"not gzip"),
        ("../\\1 $HOME.csv", b"a,b\n1,2\n"),
    ],
)
def test_wrong_file_is_named_without_server_paths(session, name, content):
    session.add_file(name, content)
    error = session.run_audit()
    assert error.startswith(name)
    assert tempfile.gettempdir() not in error


def test_file_is_stored_privately_under_generated_name(audit_client, tmp_path):
    earlier_paths = list_stored_paths()
    session = AuditSession(audit_client)
    name = f"{tmp_path}/report.csv"
    session.add_file(name, b"first")
    files = session.add_file(f"{name}\r\n\u202e", b"second").json()["files"]
    assert [file["name"] for file in files] == [name, f"{name} (2)"]
    directory, *file_paths = sorted(list_stored_paths() - earlier_paths)
    assert directory.stat().st_mode & 0o777 == 0o700
    assert {path.name for path in file_paths} == {file["file_id"] for file in files}
    assert list(tmp_path.iterdir()) == []

    session.send_request("DELETE", f"/files?file_id={files[0]['file_id']}")
    assert [path.read_bytes() for path in directory.iterdir()] == [b"second"]
    assert session.send_request("DELETE", "").status_code == 204
    assert not directory.exists()


@pytest.mark.parametrize(
    "body",
    [{"protected": "keywords.txt"}, {"ad_group_map": "map.csv"}, {"max_cpa": -1}, {"brand": "x" * 2001}],
)
def test_run_rejects_invalid_settings(session, body):
    session.add_reports()
    assert session.send_request("POST", "/run", json=body).status_code == 422


def test_audit_requires_its_id_and_its_callers_token():
    with run_test_server(None, "operator", advertiser_tokens={"first": "acme", "second": "globex"}) as client:
        session = AuditSession(client, "first")
        session.add_file("terms.csv", b"confidential")
        audit_id = session.headers["Audit-Id"]
        for token, sent_id in [
            ("second", audit_id),
            ("operator", audit_id),
            ("first", audit_id[:-1]),
            ("first", ""),
        ]:
            headers = {"Authorization": f"Bearer {token}", "Audit-Id": sent_id}
            for method, route, body in ROUTES_WITH_ID:
                assert (
                    client.request(method, f"/v1/audit{route}", headers=headers, json=body).status_code == 404
                )
        response = session.send_request("GET", "")
        assert len(response.json()["files"]) == 1
        assert response.headers["Cache-Control"] == "no-store"


def test_server_without_token_rejects_other_origin(audit_client):
    for origin, expected_status in [
        (str(audit_client.base_url), 201),
        ("http://site.invalid", 403),
        ("null", 403),
    ]:
        assert audit_client.post("/v1/audit", headers={"Origin": origin}).status_code == expected_status


def test_unused_audit_expires(audit_client, monkeypatch):
    earlier_paths = list_stored_paths()
    session = AuditSession(audit_client)
    session.add_reports()
    monkeypatch.setattr(limits, "AUDIT_RETENTION_SECONDS", 0.01)
    session.get_status()
    wait_until(lambda: list_stored_paths() == earlier_paths)
    assert session.send_request("GET", "").status_code == 404


@pytest.mark.parametrize(
    ("limit_name", "limit", "expected_status"),
    [
        ("MAX_FILE_BYTES", 4, 413),
        ("MAX_FILES_PER_AUDIT", 1, 409),
        ("MAX_CALLER_STORED_BYTES", 8, 507),
        ("MAX_STORED_BYTES", 8, 507),
    ],
)
def test_upload_beyond_limit_is_refused(isolated_session, monkeypatch, limit_name, limit, expected_status):
    session = isolated_session
    monkeypatch.setattr(limits, limit_name, limit)
    assert session.add_file("first.csv", b"1234").status_code == 200
    assert session.add_file("second.csv", b"12345").status_code == expected_status
    assert len(session.get_status()["files"]) == 1


def test_only_file_route_accepts_large_body(session):
    content = b" " * (limits.MAX_BODY_BYTES + 1)
    assert session.add_file("large.csv", content).status_code == 200
    assert session.send_request("POST", "/run", content=content).status_code == 413
    assert session.add_file("empty.csv", b"").json() == {"detail": "empty.csv: is empty."}
    assert session.add_file("chunked.csv", iter([b"abc"])).status_code == 411


def test_audit_limit_replaces_only_empty_audits(isolated_session, monkeypatch):
    monkeypatch.setattr(limits, "MAX_AUDITS_PER_CALLER", 1)
    AuditSession(isolated_session.client).add_reports()
    assert isolated_session.send_request("GET", "").status_code == 404
    assert isolated_session.client.post("/v1/audit").status_code == 429


def test_stalled_upload_times_out_and_is_removed(session, monkeypatch):
    monkeypatch.setattr(limits, "BODY_TIMEOUT_SECONDS", 0.05)
    earlier_paths = list_stored_paths()
    head = f"PUT /v1/audit/files?name=a HTTP/1.1\r\nAudit-Id: {session.headers['Audit-Id']}\r\n"
    with socket.create_connection(("127.0.0.1", session.client.base_url.port)) as connection:
        connection.sendall(f"{head}Content-Length: 10\r\n\r\nabc".encode())
        assert connection.recv(1024).startswith(b"HTTP/1.1 408")
    assert list_stored_paths() == earlier_paths
    assert session.add_file("a.csv", b"abc").status_code == 200


def test_upload_in_progress_reserves_its_audit_and_its_size(isolated_session, monkeypatch):
    session = isolated_session
    monkeypatch.setattr(limits, "MAX_CALLER_STORED_BYTES", 10)
    earlier_paths = list_stored_paths()

    def generate_chunks():
        yield b"abc"
        wait_until(lambda: list_stored_paths() != earlier_paths)
        assert session.send_request("DELETE", "").status_code == 409
        assert AuditSession(session.client).add_file("b.csv", b"123456").status_code == 507
        yield b"de"

    headers = {**session.headers, "Content-Length": "5"}
    response = session.client.put("/v1/audit/files?name=a.csv", headers=headers, content=generate_chunks())
    assert [file["byte_count"] for file in response.json()["files"]] == [5]


@pytest.fixture
def worker_processes(monkeypatch):
    """The worker processes that have started. Each one is stopped, so that it never finishes."""
    processes = []

    class StoppedProcess(subprocess.Popen):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.send_signal(signal.SIGSTOP)
            processes.append(self)

    monkeypatch.setattr(jobs.subprocess, "Popen", StoppedProcess)
    return processes


@pytest.mark.slow
def test_workers_are_limited_and_do_not_block_suggestions(worker_processes):
    tokens = {"first": "acme", "second": "globex", "third": "initech"}
    with run_test_server(StubModel, advertiser_tokens=tokens) as client:
        sessions = [AuditSession(client, token) for token in ["first", "first", "second", "third"]]
        for session in sessions:
            session.add_reports()
            assert session.send_request("POST", "/run", json={}).json()["is_running"]
        assert (
            client.post("/v1/suggest", json={"title": "mug"}, headers=sessions[0].headers).status_code == 200
        )
        assert sessions[0].send_request("POST", "/run", json={}).status_code == 409
        assert len(worker_processes) == 2

        # The second caller has a process, although the first caller asked for two.
        sessions[2].send_request("DELETE", "")
        assert [process.returncode for process in worker_processes[:2]] == [None, -signal.SIGKILL]
        wait_until(lambda: len(worker_processes) == 3)
    assert all(process.returncode == -signal.SIGKILL for process in worker_processes)


@pytest.mark.slow
def test_worker_is_killed_at_timeout(worker_processes, monkeypatch):
    monkeypatch.setattr(limits, "AUDIT_TIMEOUT_SECONDS", 0.05)
    with run_test_server(None) as client:
        session = AuditSession(client)
        session.add_reports()
        assert "exceeded the limit of 0.05 seconds" in session.run_audit()
    assert [process.returncode for process in worker_processes] == [-signal.SIGKILL]


@pytest.mark.slow
def test_serve_command_audits_without_model_and_removes_files_at_exit(tmp_path):
    command = [sys.executable, "-m", "hetmatch_tf", "serve", "--port=0"]
    environment = {**os.environ, "TMPDIR": str(tmp_path), "HETMATCH_TOKEN": ""}
    with ExitStack() as stack:
        process = stack.enter_context(
            subprocess.Popen(command, stderr=subprocess.PIPE, env=environment, text=True)
        )
        stack.callback(process.terminate)
        base_url = process.stderr.readline().split()[-1]
        client = stack.enter_context(httpx.Client(base_url=base_url, trust_env=False, verify=False))
        assert "Account audit" in client.get("/").text
        assert client.get("/healthz").json() == {"status": "ok", "version": None}
        session = AuditSession(client)
        session.add_reports()
        assert session.run_audit(max_cpa=20) is None
        assert ("negative", WASTEFUL_QUERY) in session.get_changes()
        assert "tensorflow" not in Path(f"/proc/{process.pid}/maps").read_text()
        assert list(tmp_path.iterdir()) != []
    assert list(tmp_path.iterdir()) == []
