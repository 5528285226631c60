"""Access control: bearer tokens or, if the server has none, loopback clients only."""

import functools
import hmac
import ipaddress
import re
import secrets
from collections.abc import Mapping
from http import HTTPStatus

from starlette.exceptions import HTTPException

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.query import OPERATOR, Principal

_HOST_HEADER_PATTERN = re.compile(rb"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:]+))(?::\d*)?")
_TOKEN_PATTERN = re.compile(r"[!-~]*")  # Printable ASCII without spaces.
_HOST_HEADER_CACHE_SIZE = 16


def is_loopback(host: str) -> bool:
    """Tests whether a host is reachable only from this machine.

    Host names are not resolved, because the owner of a name controls its DNS records.

    Args:
        host: An IP address or a host name, without a port.

    Returns:
        True for a loopback address and for "localhost".
    """
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_valid_token(token: str) -> bool:
    """Tests whether a token can be sent in an Authorization header.

    Args:
        token: The token.

    Returns:
        True if it has only characters that the header can carry.
    """
    return _TOKEN_PATTERN.fullmatch(token) is not None


def validate_access_settings(host: str, token: str, tokens_path: str = "") -> None:
    """Validates the `--host` and `--token` flags before the server starts.

    Args:
        host: The address to listen on.
        token: The operator's bearer token; empty for none.
        tokens_path: The file of the advertisers' tokens; empty for none.

    Raises:
        InputError: `token` is not a valid header value, or there is no token and `host` is not loopback.
    """
    if not is_valid_token(token):
        # The token is a secret, so the message omits its value.
        raise InputError("--token and HETMATCH_TOKEN must be printable ASCII without spaces.")
    if not token and not tokens_path and not is_loopback(host):
        raise InputError(
            f"--host={host} may be reachable from other machines, so it requires a token. "
            "Set HETMATCH_TOKEN, --token or --tokens."
        )


class Authenticator:
    """Identifies the caller of a request by its bearer token.

    Tokens are looked up by their HMAC under a random key. The time of a lookup therefore reveals nothing
    about how much of a token matches, and does not grow with the number of tokens.
    """

    def __init__(self, operator_token: str, advertiser_tokens: Mapping[str, str]) -> None:
        """Creates an authenticator. Without any token, each loopback client is the operator.

        Args:
            operator_token: The token that may read every ad; empty for none.
            advertiser_tokens: The advertiser id of each other token.
        """
        principals = {token: Principal(advertiser_id) for token, advertiser_id in advertiser_tokens.items()}
        if operator_token:
            principals[operator_token] = OPERATOR
        self._key = secrets.token_bytes()
        self._principals = {self._hash_token(token.encode()): caller for token, caller in principals.items()}

    @property
    def requires_token(self) -> bool:
        """Whether the server has any token."""
        return bool(self._principals)

    def validate_host(self, headers: Mapping[bytes, bytes]) -> None:
        """Prevents DNS rebinding: a web site can resolve its name to 127.0.0.1, but still sends that name.

        Args:
            headers: The request headers, with lower-case names.

        Raises:
            HTTPException: 403 if the server has no token and the Host header is not loopback.
        """
        if not self.requires_token and not _is_loopback_header(headers.get(b"host", b"localhost")):
            detail = "Without a token, the Host header must be localhost or a loopback address."
            raise HTTPException(HTTPStatus.FORBIDDEN, detail)

    def validate_origin(self, headers: Mapping[bytes, bytes]) -> None:
        """Prevents cross-site request forgery. With tokens there is none, because a browser sends no token.

        Args:
            headers: The request headers, with lower-case names.

        Raises:
            HTTPException: 403 if the server has no token and a page of another origin sent the request.
        """
        if self.requires_token or b"origin" not in headers:
            return
        _, _, origin_host = headers[b"origin"].partition(b"://")
        if origin_host != headers.get(b"host"):
            raise HTTPException(HTTPStatus.FORBIDDEN, "Without a token, the Origin header must match Host.")

    def authenticate_request(self, headers: Mapping[bytes, bytes]) -> Principal:
        """Identifies the caller of a request that has passed `validate_host`.

        Args:
            headers: The request headers, with lower-case names.

        Returns:
            The operator or an advertiser.

        Raises:
            HTTPException: 401 if the server has tokens and the request has none of them.
        """
        if not self.requires_token:
            return OPERATOR
        scheme, _, credentials = headers.get(b"authorization", b"").partition(b" ")
        principal = self._principals.get(self._hash_token(credentials.strip()))
        if principal is None or scheme.lower() != b"bearer":
            detail = "The token is missing or invalid. Send the header `Authorization: Bearer TOKEN`."
            raise HTTPException(HTTPStatus.UNAUTHORIZED, detail, {"WWW-Authenticate": "Bearer"})
        return principal

    def _hash_token(self, token: bytes) -> bytes:
        return hmac.digest(self._key, token, "sha256")


@functools.lru_cache(maxsize=_HOST_HEADER_CACHE_SIZE)
def _is_loopback_header(host_header: bytes) -> bool:
    match = _HOST_HEADER_PATTERN.fullmatch(host_header)
    if match is None:
        return False
    host = match["ipv6"] or match["name"]
    return is_loopback(host.decode("latin-1"))
