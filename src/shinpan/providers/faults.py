"""Turning an error response into a cause. Providers share statuses, and differ mostly in wording."""

import math
import re
import time
from collections.abc import Iterable, Mapping
from email.utils import mktime_tz, parsedate_tz

import msgspec
from msgspec import Struct

from shinpan.calls import Cause, Failure
from shinpan.providers.secrets import safe_message

UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

# Wording that overrides the status, with the statuses under which it is believed.
_WORDINGS: tuple[tuple[Cause, set[int], str], ...] = (
    (
        "quota",
        {400, 403, 429},
        r"insufficient_quota|billing_not_active|credit_balance_exhausted|spend_limit_(exceeded|reached)"
        r"|billing_hard_limit|credit balance is too low to access|specified \w* ?API usage limits"
        r"|key limit exceeded",
    ),
    ("quota", {429}, r"PerDay|too many (tokens|requests) per day"),
    ("bad_key", {400}, r"API_KEY_INVALID|API key (not valid|expired)"),
    (
        "unknown_model",
        {400, 403},
        r"model_not_found|invalid model (id|name)|model identifier is invalid|on-demand throughput isn",
    ),
    (
        "context_overflow",
        {400, 403, 422, 500},
        r"context[ _]?(length|size|window)|(prompt|input) is too long|input token count.*exceeds"
        r"|maximum model length|`inputs` (tokens \+ `max_new_tokens` must be|must have less than)",
    ),
    ("context_overflow", {429}, r"request too large"),  # over the limit per minute all by itself
    (
        "filtered",
        {400, 403},
        r"content_filter|content_?policy_?violation|invalid_prompt|data_inspection_failed"
        r"|content management policy|requires moderation|input was flagged",
    ),
    ("rate_limited", {400}, r"ServiceQuotaExceededException"),
)
_STATUSES: dict[int, Cause] = {
    401: "bad_key",
    402: "quota",
    403: "bad_key",
    404: "unknown_model",
    405: "unknown_model",
    407: "proxy_refused",
    408: "timeout",
    409: "server_error",
    413: "context_overflow",
    424: "server_error",
    429: "rate_limited",
}


class _QuotaViolation(Struct, rename="camel"):
    quota_id: str | None = None


class _ApiErrorDetail(Struct, rename="camel"):
    reason: str | None = None
    error_code: str | None = msgspec.field(default=None, name="error_code")
    retry_delay: str = ""
    violations: tuple[_QuotaViolation, ...] = ()


class _Upstream(Struct):
    raw: object = None  # OpenRouter's copy of what the model's own provider said


class _ApiError(Struct):
    """An error object in any provider's spelling, or the envelope around one."""

    error: "_ApiError | str | None" = None
    message: str | None = None
    type: str | None = None
    code: str | int | None = None
    param: str | None = None
    details: tuple[_ApiErrorDetail, ...] | _ApiErrorDetail | None = None
    metadata: _Upstream | None = None

    @property
    def all_details(self) -> tuple[_ApiErrorDetail, ...]:
        return (self.details,) if isinstance(self.details, _ApiErrorDetail) else self.details or ()


def http_failure(status: int, body: bytes, headers: Mapping[str, str], secrets: Iterable[str]) -> Failure:
    error = _error_in(body)
    if status == 200 and isinstance(stated := _innermost_error(body).code, int) and 400 <= stated < 600:
        status = stated  # a gateway sends its status before the model has answered
    labels = [error.param, error.type, error.code, headers.get("x-amzn-ErrorType", "").partition(":")[0]]
    for detail in error.all_details:
        labels += [detail.reason, detail.error_code, *(violation.quota_id for violation in detail.violations)]
    listed = ", ".join(dict.fromkeys(label for label in labels if label and isinstance(label, str)))
    text = f"HTTP {status}{f' ({listed})' if listed else ''}: {error.message}"
    if 300 <= status < 400:
        text = f"HTTP {status}: a redirect to {headers.get('Location')} is not followed. Correct `base_url`."
    return Failure(_cause(status, text[:4000]), safe_message(text, secrets), _retry_after(headers, error))


def _error_in(body: bytes) -> _ApiError:
    error = _innermost_error(body)
    if not (raw := error.metadata and error.metadata.raw):
        return error
    upstream = _innermost_error(raw.encode() if isinstance(raw, str) else msgspec.json.encode(raw))
    upstream.message = f"{error.message}: {upstream.message}"
    return upstream


def _innermost_error(body: bytes) -> _ApiError:
    try:
        found = msgspec.json.decode(body, type=_ApiError | tuple[_ApiError])
    except UNDECODABLE:
        found = _ApiError()
    error: _ApiError = found[0] if isinstance(found, tuple) else found
    while isinstance(error.error, _ApiError):
        error = error.error
    error.message = error.message or error.error or body.decode(errors="replace")
    return error


def _cause(status: int, text: str) -> Cause:
    for cause, statuses, wording in _WORDINGS:
        if status in statuses and re.search(wording, text, re.IGNORECASE):
            return cause
    by_class: dict[int, Cause] = {3: "unknown_model", 4: "bad_request", 5: "server_error"}
    return _STATUSES.get(status) or by_class.get(status // 100, "bad_response")


def _retry_after(headers: Mapping[str, str], error: _ApiError) -> float | None:
    hints = [
        (headers.get("retry-after-ms", ""), 0.001),
        (headers.get("x-amz-retry-after", ""), 0.001),
        (headers.get("Retry-After", ""), 1),
        *((detail.retry_delay.removesuffix("s"), 1) for detail in error.all_details),
    ]
    for text, unit in hints:
        try:
            seconds = float(text) * unit
        except ValueError:
            date = parsedate_tz(text)
            seconds = mktime_tz(date) - time.time() if date and date[0] <= 9999 else math.nan
        if math.isfinite(seconds):
            return max(seconds, 0)
    return None
