"""Reads the file of `serve --tokens`. Error messages give positions only, because any cell may be a token."""

import csv
import io
import json
from collections.abc import Iterator

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs.text_files import TextFile
from hetmatch_tf.serve.access import is_valid_token

_COLUMNS = ("advertiser_id", "token")
_SEPARATORS = ",;\t"

# The position in the file, such as "line 2", the advertiser id and the token.
_Entry = tuple[str, str, str]


def read_advertiser_tokens(path: str, operator_token: str = "") -> dict[str, str]:
    """Reads and validates the advertisers' tokens.

    Args:
        path: A CSV file with the columns `advertiser_id` and `token`. If the name ends in `.json`, a JSON
            object from advertiser id to token.
        operator_token: The operator's token, which no advertiser may have; empty for none.

    Returns:
        The advertiser id of each token. An advertiser may have several tokens.

    Raises:
        InputError: The file is missing, malformed or empty, an id is empty, or a token is empty, duplicated
            or not a valid header value.
    """
    path = storage.resolve_path(path)
    if not storage.path_exists(path):
        raise InputError(f"--tokens: {path} does not exist.")
    text = b"".join(TextFile.from_path(path, encoding="").read_blocks()).decode("utf-8-sig", "replace")
    parse_entries = _parse_json if path.lower().endswith(".json") else _parse_csv

    advertiser_ids = {}
    token_positions = {operator_token: "--token or HETMATCH_TOKEN"}
    for position, advertiser_id, token in parse_entries(path, text):
        location = f"{path}, {position}"
        if not advertiser_id:
            raise InputError(f"{location}: advertiser_id is empty.")
        if not token:
            raise InputError(f"{location}: token is empty.")
        if not is_valid_token(token):
            raise InputError(f"{location}: token must be printable ASCII without spaces.")
        if token in token_positions:
            raise InputError(f"{location}: token is a duplicate of the one in {token_positions[token]}.")
        token_positions[token] = position
        advertiser_ids[token] = advertiser_id
    if not advertiser_ids:
        raise InputError(f"{path}: has no tokens.")
    return advertiser_ids


def _parse_csv(path: str, text: str) -> Iterator[_Entry]:
    header_line = text.lstrip().partition("\n")[0]
    separator = max(_SEPARATORS, key=header_line.count)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = {}
    try:
        for row in reader:
            if "".join(row).strip():
                rows[reader.line_num] = [cell.strip() for cell in row]
    except csv.Error:
        raise InputError(f"{path}, line {reader.line_num}: is not valid CSV.") from None
    if not rows:
        return

    header = [name.lower().replace(" ", "_") for name in rows.pop(min(rows))]
    if any(header.count(name) != 1 for name in _COLUMNS):
        raise InputError(f"{path}: the header must have the columns advertiser_id and token, once each.")
    for line_number, row in rows.items():
        if any(row[len(header) :]):
            raise InputError(f"{path}, line {line_number}: has more fields than the header.")
        cells = dict(zip(header, row, strict=False))
        yield f"line {line_number}", cells.get("advertiser_id", ""), cells.get("token", "")


def _parse_json(path: str, text: str) -> Iterator[_Entry]:
    try:
        # A dict would silently drop all but the last value of a repeated key.
        pairs = json.loads(text, object_pairs_hook=tuple)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: is not valid JSON.") from None
    if not isinstance(pairs, tuple):
        raise InputError(f"{path}: must be a JSON object from advertiser id to token.")
    for entry_number, (advertiser_id, token) in enumerate(pairs, start=1):
        if not isinstance(token, str):
            raise InputError(f"{path}, entry {entry_number}: token must be a string.")
        yield f"entry {entry_number}", advertiser_id.strip(), token.strip()
