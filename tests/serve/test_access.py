"""Access control, and the flags of the `serve` command."""

import pytest

from hetmatch_tf.cli.main import main
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.serve import server
from hetmatch_tf.serve.access import validate_access_settings
from tests.serve.support import StubModel, run_test_server

TOKEN = "s3cret"
PROTECTED_ROUTES = [
    ("POST", "/v1/suggest"),
    ("POST", "/v1/suggest/batch"),
    ("POST", "/v1/csv"),
    ("POST", "/v1/ads_for_keyword"),
    ("POST", "/v1/similar_keywords"),
    ("POST", "/v1/similar_ads"),
    ("GET", "/v1/ads"),
    ("GET", "/v1/model"),
    ("POST", "/v1/feedback"),
    ("GET", "/metrics"),
    ("GET", "/v1/audit/options"),
    ("POST", "/v1/audit"),
    ("GET", "/v1/audit"),
    ("DELETE", "/v1/audit"),
    ("PUT", "/v1/audit/files"),
    ("DELETE", "/v1/audit/files"),
    ("POST", "/v1/audit/run"),
    ("GET", "/v1/audit/result"),
    ("GET", "/v1/audit/decisions"),
    ("POST", "/v1/audit/decisions"),
    ("POST", "/v1/audit/workbook"),
    ("POST", "/v1/audit/upload"),
]


@pytest.fixture(scope="module")
def token_client():
    """A client of a server that requires `TOKEN`. The client does not send it by default."""
    with run_test_server(StubModel, TOKEN) as client:
        yield client


@pytest.mark.parametrize(
    ("host_header", "expected_status"),
    [
        ("localhost:8080", 200),
        ("LOCALHOST", 200),
        ("[::1]:80", 200),
        ("rebound.invalid:8080", 403),
        ("127.0.0.1.rebound.invalid", 403),
        ("localhost:80@rebound.invalid", 403),
    ],
)
def test_server_without_token_requires_loopback_host_header(stub_client, host_header, expected_status):
    assert stub_client.get("/v1/ads", headers={"Host": host_header}).status_code == expected_status


@pytest.mark.parametrize(
    "authorization", ["", "Bearer", "Bearer s3cre", "Bearer s3crets", "Basic s3cret", b"Bearer \xe9"]
)
def test_protected_routes_reject_invalid_token(token_client, authorization):
    for method, path in PROTECTED_ROUTES:
        response = token_client.request(method, path, headers={"Authorization": authorization})
        assert response.status_code == 401
        assert response.headers["WWW-Authenticate"] == "Bearer"


@pytest.mark.parametrize("path", ["/", "/audit", "/page.css", "/page.js", "/healthz", "/openapi.json"])
def test_public_paths_require_no_token(token_client, path):
    assert token_client.get(path).status_code == 200


def test_valid_token_is_accepted_with_any_host_header(token_client):
    headers = {"Authorization": f"bearer {TOKEN}", "Host": "keywords.invalid"}
    assert token_client.post("/v1/suggest", json={"title": "mug"}, headers=headers).status_code == 200


def test_openapi_document_declares_token(token_client):
    document = token_client.get("/openapi.json").json()
    assert document["security"] == [{"token": []}]
    protected_routes = [
        (method.upper(), path)
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
        if operation.get("security") != []
    ]
    assert protected_routes == PROTECTED_ROUTES


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "keywords.invalid"])
def test_validate_access_settings_requires_token_for_non_loopback_host(host):
    with pytest.raises(InputError, match="requires a token"):
        validate_access_settings(host, "")
    validate_access_settings(host, TOKEN)


def test_serve_command_prefers_token_flag_to_environment(monkeypatch):
    calls = []
    monkeypatch.setattr(server, "run_server", lambda *arguments: calls.append(arguments))
    monkeypatch.setenv("HETMATCH_TOKEN", "from-environment")
    main(["serve", "--model=out"])
    main(["serve", "--model=out", "--token=from-flag", "--port=9", "--tokens=tokens.csv"])
    main(["serve"])
    assert calls == [
        ("out", "127.0.0.1", 8080, "from-environment", "", None),
        ("out", "127.0.0.1", 9, "from-flag", "tokens.csv", None),
        (None, "127.0.0.1", 8080, "from-environment", "", None),
    ]


@pytest.mark.parametrize(
    ("flag", "expected_message"),
    [
        ("--port=70000", "65535"),
        ("--token=two words", "ASCII"),
        ("--port=0", "no model"),
        ("--model=", "--model is empty"),
    ],
)
def test_serve_command_rejects_invalid_flags(flag, expected_message, tmp_path, capsys):
    assert main(["serve", f"--model={tmp_path}", "--port=0", flag]) == 2
    assert expected_message in capsys.readouterr().err


def test_serve_command_rejects_port_in_use(tmp_path, capsys):
    with server.bind_socket("127.0.0.1", 0) as listener:
        listener.listen()
        port = listener.getsockname()[1]
        assert main(["serve", f"--model={tmp_path}", f"--port={port}"]) == 2
    assert f"Cannot listen on 127.0.0.1, port {port}" in capsys.readouterr().err
