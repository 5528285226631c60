"""Creates the fsspec client of each object store. Credentials and endpoints come from the environment."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hetmatch_tf.core.errors import InputError

# Another process may change the store at any time, so nothing is cached.
_CLIENT_OPTIONS = {"use_listings_cache": False, "skip_instance_cache": True}
_ACCOUNT_NAME_PATTERN = re.compile(r"(?:^|;)\s*AccountName=([^;]+)", re.IGNORECASE)


@dataclass(frozen=True)
class Provider:
    """Describes a kind of object store.

    Attributes:
        extra: The package extra that installs its client.
        bucket_components: The names of the URL components that identify a bucket.
        modified_field: The field of a listing entry that holds the modification time.
        credential_variables: The main environment variables, for error messages.
        has_synchronous_copy: Whether the client's server-side copy is complete when it returns.
        create_client: Maps a bucket URL to an fsspec file system.
    """

    extra: str
    bucket_components: tuple[str, ...]
    modified_field: str
    credential_variables: str
    has_synchronous_copy: bool
    create_client: Callable[[str], Any]


def _create_s3_client(_bucket_url: str) -> Any:
    from s3fs import S3FileSystem

    return S3FileSystem(**_CLIENT_OPTIONS)


def _create_gcs_client(_bucket_url: str) -> Any:
    # The package's default class also needs the gRPC control API and a permission on the bucket itself.
    from gcsfs.core import GCSFileSystem

    # Like Google's own client, this sends no credentials to an emulator.
    token = "anon" if os.environ.get("STORAGE_EMULATOR_HOST") else None
    return GCSFileSystem(token=token, **_CLIENT_OPTIONS)


def _create_azure_client(bucket_url: str) -> Any:
    from adlfs import AzureBlobFileSystem

    class LiteralPathFileSystem(AzureBlobFileSystem):
        """Does not parse a path as a URL, which would truncate it at `#`."""

        @classmethod
        def _strip_protocol(cls, path: str) -> str:
            return path.lstrip("/")

    account_name = bucket_url.split("/")[-2]
    match = _ACCOUNT_NAME_PATTERN.search(os.environ.get("AZURE_STORAGE_CONNECTION_STRING", ""))
    if match and match[1] != account_name:
        raise InputError(
            f"{bucket_url} names the account {account_name}, but AZURE_STORAGE_CONNECTION_STRING is for "
            f"{match[1]}. The URL has the form azfs://ACCOUNT/CONTAINER/PATH."
        )
    return LiteralPathFileSystem(account_name=account_name, **_CLIENT_OPTIONS)


# By URL scheme.
PROVIDERS = {
    "s3": Provider(
        extra="s3",
        bucket_components=("BUCKET",),
        modified_field="LastModified",
        credential_variables="AWS_ACCESS_KEY_ID, AWS_PROFILE or AWS_ENDPOINT_URL",
        has_synchronous_copy=True,
        create_client=_create_s3_client,
    ),
    "gs": Provider(
        extra="gcs",
        bucket_components=("BUCKET",),
        modified_field="mtime",
        credential_variables="GOOGLE_APPLICATION_CREDENTIALS or STORAGE_EMULATOR_HOST",
        has_synchronous_copy=True,
        create_client=_create_gcs_client,
    ),
    "azfs": Provider(
        extra="azure",
        bucket_components=("ACCOUNT", "CONTAINER"),
        modified_field="last_modified",
        credential_variables="AZURE_STORAGE_CONNECTION_STRING or AZURE_STORAGE_ACCOUNT_KEY",
        has_synchronous_copy=False,
        create_client=_create_azure_client,
    ),
}


def parse_bucket_url(path: str) -> str:
    """Extracts the part of a URL that identifies its bucket.

    Args:
        path: A URL whose scheme is in `PROVIDERS`.

    Returns:
        A prefix of `path`, such as `s3://bucket` or `azfs://account/container`.

    Raises:
        InputError: `path` names no bucket.
    """
    scheme, _, location = path.partition("://")
    expected_components = PROVIDERS[scheme].bucket_components
    components = location.split("/")[: len(expected_components)]
    if len(components) < len(expected_components) or not all(components):
        raise InputError(f"{path}: expected the form {scheme}://{'/'.join(expected_components)}/PATH.")
    return f"{scheme}://{'/'.join(components)}"
