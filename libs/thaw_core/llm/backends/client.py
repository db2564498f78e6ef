"""The server backend's HTTP client: authentication, retries and errors."""

import os
import re
from typing import Any

import requests
from requests.adapters import HTTPAdapter, Retry
from urllib3.exceptions import InvalidHeader

from thaw_core.errors import InputError
from thaw_core.settings import Resources

KEY_VARIABLE = "THAW_API_KEY"
BACKOFF_SECONDS = 0.5
MAX_RETRY_AFTER_SECONDS = 600
_RETRIED_STATUSES = (408, 429, *range(500, 600))
_MISCONFIGURED_STATUSES = (401, 403, 404, 405)


class RequestRefused(Exception):
    """The server did not answer one request, possibly because of its prompt."""


class ServerUnavailable(RequestRefused):
    """The server could not be reached, or stayed busy."""


class LenientRetry(Retry):
    """A retry policy that tolerates any Retry-After header."""

    def parse_retry_after(self, retry_after: str) -> float:
        """Accept fractions of a second too. An unreadable header gives the usual back-off."""
        is_number = re.fullmatch(r"\s*[0-9]*\.?[0-9]+\s*", retry_after)
        try:
            seconds = float(retry_after) if is_number else super().parse_retry_after(retry_after)
        except InvalidHeader:
            return 0
        return min(seconds, MAX_RETRY_AFTER_SECONDS)


class ServerClient:
    def __init__(self, url: str, resources: Resources) -> None:
        self.url, self.timeout = url, resources.server_timeout
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds a character that no key has: set it again.")
        retry = LenientRetry(
            total=resources.server_retries,
            status_forcelist=_RETRIED_STATUSES,
            allowed_methods=None,
            backoff_factor=BACKOFF_SECONDS,
            backoff_jitter=BACKOFF_SECONDS,
            raise_on_status=False,
        )
        self._session = requests.Session()
        self._session.auth = self._authorize
        self._session.mount(url, HTTPAdapter(1, resources.server_requests, retry))

    def post(self, path: str, request: dict[str, Any]) -> Any:
        """Post a JSON request, with retries, and return the parsed response.

        Raises:
            ServerUnavailable: The server is unreachable, or still busy after the retries.
            RequestRefused: The server rejected this request, or its response is not JSON.
            InputError: The URL, the model name or the key is wrong.
        """
        try:
            response = self._session.post(
                f"{self.url}/{path}", json=request, timeout=self.timeout, allow_redirects=False
            )
            if response.status_code == 200:
                return response.json()
        except requests.JSONDecodeError:
            raise RequestRefused("its answer is not JSON") from None
        except requests.RequestException as error:
            cause = getattr(error.args[0], "reason", error) if error.args else error
            raise ServerUnavailable(self._redact(str(cause))) from None
        description = f"HTTP {response.status_code} {self._redact(response.text)}"
        if response.status_code in _MISCONFIGURED_STATUSES or response.is_redirect:
            raise InputError(
                f"{self.url}/{path} answered {description}: check judge.url, judge.model and "
                f"the key in {KEY_VARIABLE}."
            )
        raise (ServerUnavailable if response.status_code in _RETRIED_STATUSES else RequestRefused)(
            description
        )

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"
        return request

    def _redact(self, text: str) -> str:
        """Shorten a server's message to one line, and hide the key if the server repeated it."""
        return " ".join((text.replace(self._key, "[key]") if self._key else text).split())[:200]
