"""HTTP for the server engine: the key, retries, and what each failure means."""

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
_BUSY = (408, 429, *range(500, 600))
_WRONG_SETUP = (401, 403, 404, 405)


class Refused(Exception):
    """The server gave no answer to one request. It may be the prompt's fault."""


class Unavailable(Refused):
    """The server could not be reached, or stayed busy."""


class LenientRetry(Retry):
    def parse_retry_after(self, retry_after: str) -> float:
        """Also take fractions of a second. An unreadable header leaves the usual back-off."""
        is_number = re.fullmatch(r"\s*[0-9]*\.?[0-9]+\s*", retry_after)
        try:
            seconds = float(retry_after) if is_number else super().parse_retry_after(retry_after)
        except InvalidHeader:
            return 0
        return min(seconds, MAX_RETRY_AFTER_SECONDS)


class Client:
    def __init__(self, url: str, resources: Resources) -> None:
        self.url, self.timeout = url, resources.server_timeout
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds a character that no key has: set it again.")
        retry = LenientRetry(
            total=resources.server_retries,
            status_forcelist=_BUSY,
            allowed_methods=None,
            backoff_factor=BACKOFF_SECONDS,
            backoff_jitter=BACKOFF_SECONDS,
            raise_on_status=False,
        )
        self._session = requests.Session()
        self._session.auth = self._sign
        self._session.mount(url, HTTPAdapter(1, resources.server_requests, retry))

    def post(self, path: str, request: dict[str, Any]) -> Any:
        """The JSON of the answer. Raises `Refused`, or `InputError` for a wrong URL or key."""
        try:
            response = self._session.post(
                f"{self.url}/{path}", json=request, timeout=self.timeout, allow_redirects=False
            )
            if response.status_code == 200:
                return response.json()
        except requests.JSONDecodeError:
            raise Refused("its answer is not JSON") from None
        except requests.RequestException as error:
            cause = getattr(error.args[0], "reason", error) if error.args else error
            raise Unavailable(self._quote(str(cause))) from None
        said = f"HTTP {response.status_code} {self._quote(response.text)}"
        if response.status_code in _WRONG_SETUP or response.is_redirect:
            raise InputError(
                f"{self.url}/{path} answered {said}: check judge.url, judge.model and "
                f"the key in {KEY_VARIABLE}."
            )
        raise (Unavailable if response.status_code in _BUSY else Refused)(said)

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"
        return request

    def _quote(self, text: str) -> str:
        """A server's words, on one line. It may have repeated the key."""
        return " ".join((text.replace(self._key, "[key]") if self._key else text).split())[:200]
