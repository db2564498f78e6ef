"""S3 as Arrow and deltalake reach it. Keys, region and endpoint are the usual AWS variables."""

import os
from configparser import Error as ConfigError
from configparser import RawConfigParser
from contextlib import suppress
from functools import cache
from pathlib import Path

from pyarrow import fs

ATTEMPTS = 12
"""Tries for each request. The waits double from 25 ms, so they outlast a minute's outage."""
INPUT_ATTEMPTS = 3
"""Fewer tries for the user's input, so that a wrong endpoint is reported at once."""


def endpoint() -> str | None:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


def region() -> str | None:
    """The region of the environment or the profile. A server with an endpoint needs some region."""
    given = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return given or _profile_region() or ("us-east-1" if endpoint() else None)


def _profile_region() -> str | None:
    """Arrow would read it too, but where there is none it asks a cloud's metadata service."""
    config, name = RawConfigParser(strict=False), os.environ.get("AWS_PROFILE") or "default"
    with suppress(ConfigError):
        config.read(Path(os.environ.get("AWS_CONFIG_FILE") or "~/.aws/config").expanduser())
    section = name if name == "default" else f"profile {name}"
    return config.get(section, "region", fallback=None)


def file_system(bucket: str, attempts: int = ATTEMPTS) -> fs.S3FileSystem:
    return _connected(bucket, attempts, endpoint(), region(), os.environ.get("AWS_ACCESS_KEY_ID"))


@cache
def _connected(
    bucket: str, attempts: int, url: str | None, where: str | None, _key: str | None
) -> fs.S3FileSystem:
    return fs.S3FileSystem(
        endpoint_override=url,
        region=where if url else fs.resolve_s3_region(bucket),  # a bucket may be in another
        retry_strategy=fs.AwsDefaultS3RetryStrategy(max_attempts=attempts),
        allow_delayed_open=True,  # a small file is one request, not three
        request_timeout=60,
    )


def delta_options(bucket: str) -> dict[str, str]:
    options = {"aws_region": file_system(bucket).region, "max_retries": "1000"}
    options |= {"retry_timeout": "60s"}  # its waits are random and short, so time is the bound
    if url := endpoint():
        options |= {"aws_endpoint_url": url, "allow_http": str(url.startswith("http:")).lower()}
        if not os.environ.get("AWS_ACCESS_KEY_ID"):
            # With an endpoint, deltalake otherwise reads no profile.
            options |= {"AWS_FORCE_CREDENTIAL_LOAD": "true"}
    return options
