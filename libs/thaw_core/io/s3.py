"""S3 connections for Arrow and deltalake, configured by the usual AWS variables and profiles."""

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
    """The URL of an S3-compatible server, or None for Amazon's."""
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


def region() -> str | None:
    """The region from the environment or the profile. A custom endpoint defaults to us-east-1."""
    given = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return given or _profile_region() or ("us-east-1" if endpoint() else None)


def _profile_region() -> str | None:
    """Read the AWS profile's region.

    Arrow could read it too, but if there is none Arrow asks the cloud's metadata service.
    """
    config, name = RawConfigParser(strict=False), os.environ.get("AWS_PROFILE") or "default"
    with suppress(ConfigError):
        config.read(Path(os.environ.get("AWS_CONFIG_FILE") or "~/.aws/config").expanduser())
    section = name if name == "default" else f"profile {name}"
    return config.get(section, "region", fallback=None)


def file_system(bucket: str, attempts: int = ATTEMPTS) -> fs.S3FileSystem:
    """Return Arrow's file system for a bucket. It is cached until the AWS variables change."""
    return _connect(bucket, attempts, endpoint(), region(), os.environ.get("AWS_ACCESS_KEY_ID"))


@cache
def _connect(
    bucket: str, attempts: int, url: str | None, region_name: str | None, _key: str | None
) -> fs.S3FileSystem:
    return fs.S3FileSystem(
        endpoint_override=url,
        region=region_name if url else fs.resolve_s3_region(bucket),  # each bucket has its own
        retry_strategy=fs.AwsDefaultS3RetryStrategy(max_attempts=attempts),
        allow_delayed_open=True,  # a small file is one request, not three
        request_timeout=60,
    )


def delta_options(bucket: str) -> dict[str, str]:
    """Return deltalake's `storage_options` for a bucket."""
    options = {"aws_region": file_system(bucket).region, "max_retries": "1000"}
    options |= {"retry_timeout": "60s"}  # its waits are short and random, so limit the time
    if url := endpoint():
        options |= {"aws_endpoint_url": url, "allow_http": str(url.startswith("http:")).lower()}
        if not os.environ.get("AWS_ACCESS_KEY_ID"):
            # With an endpoint, deltalake otherwise reads no profile.
            options |= {"AWS_FORCE_CREDENTIAL_LOAD": "true"}
    return options
