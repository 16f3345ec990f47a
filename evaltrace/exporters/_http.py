"""OTLP over HTTP, in protobuf or JSON."""

import encodings.idna  # noqa: F401 (a child forked while our thread was importing it would hang)
import gzip
import netrc  # noqa: F401 (likewise)
import zlib

import requests
import urllib3

from evaltrace._retry_after import retry_after_seconds
from evaltrace.exporters import _json, _protobuf
from evaltrace.exporters._base import Batch, Delivered, Destination, Outcome, Refused, Retry, TooLarge
from evaltrace.exporters._settings import Endpoint

_RETRIED = (429, 502, 503, 504)
_RESPONSE_BYTES = 65536
_HINTS = {401: "check the headers", 403: "check the headers", 404: "check the endpoint's path"}


class Http(Destination):
    def __init__(self, endpoint: Endpoint) -> None:
        as_json = endpoint.protocol == "http/json"
        self.codec = _json.JSON if as_json else _protobuf.PROTOBUF
        self.signals = (endpoint.signal,)
        self.spool_key = f"{self.codec.name} {endpoint.describe()}"
        self._endpoint = endpoint
        self._headers = {
            "user-agent": "evaltrace",
            **endpoint.headers,
            "content-type": "application/json" if as_json else "application/x-protobuf",
            **({} if endpoint.compression == "none" else {"content-encoding": endpoint.compression}),
        }
        self._session: requests.Session | None = None
        _protobuf.service(endpoint.signal)  # Imported now, not on the sending thread.

    def describe(self) -> str:
        return self._endpoint.describe()

    def after_fork(self) -> None:
        self._session = None  # Its connections are the parent's.

    def close(self, *, final: bool) -> None:
        session, self._session = self._session, None
        if session:
            session.close()

    def send(self, batch: Batch, timeout_seconds: float) -> Outcome:
        try:
            with self._post(batch.data, timeout_seconds) as response:
                return self._outcome(batch, response)
        except (requests.ConnectionError, requests.Timeout) as error:
            return Retry(type(error).__name__)
        except requests.RequestException as error:
            return Refused(f"{type(error).__name__}: check the endpoint and headers", "exporter_error")
        except OSError:
            return Refused("a certificate or key file cannot be read", "exporter_error")

    def _post(self, data: bytes, timeout_seconds: float) -> requests.Response:
        endpoint = self._endpoint
        session = self._session = self._session or endpoint.provided_credentials() or requests.Session()
        if endpoint.compression != "none":
            data = gzip.compress(data, 1) if endpoint.compression == "gzip" else zlib.compress(data, 1)
        certificate, key = endpoint.client_certificate, endpoint.client_key
        return session.post(
            endpoint.url,
            data=data,
            headers=self._headers,
            timeout=endpoint.timeout(timeout_seconds),
            verify=endpoint.certificate,
            cert=(certificate, key) if certificate and key else certificate,
            allow_redirects=False,  # A redirect would take the headers to a host that nobody named.
            stream=True,
        )

    def _outcome(self, batch: Batch, response: requests.Response) -> Outcome:
        try:
            body = response.raw.read(_RESPONSE_BYTES, decode_content=True)
        except (urllib3.exceptions.HTTPError, OSError):
            body = b""  # The status has come, and it decides.
        status = response.status_code
        if 200 <= status < 300:
            rejected = _json.rejected if "json" in response.headers.get("content-type", "") else _protobuf.rejected
            return Delivered(rejected(batch.signal, body) if body else 0)
        if status in _RETRIED:
            return Retry(f"HTTP {status}", retry_after_seconds(response.headers.get("retry-after")))
        if status == 413:
            return TooLarge()
        return Refused(f"HTTP {status}: {_HINTS[status]}" if status in _HINTS else f"HTTP {status}")
