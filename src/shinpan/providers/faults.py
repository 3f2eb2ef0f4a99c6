"""Turning an error response into a cause. execution/retries.py decides which causes are tried again."""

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

_REFUSALS = {200, 400, 403, 422}  # statuses that gateways give for any fault at all
_PER_MINUTE = re.compile(r"^HTTP 429|tokens per min", re.IGNORECASE)

# Wording that overrides the status, with the statuses under which it is believed.
_WORDINGS: tuple[tuple[Cause, set[int], str], ...] = (
    ("rate_limited", {200, 402, 429}, r"in.flight.(budget|requests)"),
    (
        "quota",
        {*_REFUSALS, 429},
        r"insufficient_quota|billing_not_active|credit_balance_exhausted|spend_limit_(exceeded|reached)"
        r"|billing_hard_limit|credit balance is too low to access|specified \w* ?API usage limits"
        r"|key limit exceeded|budget(_| has been | )exceeded|ExceededBudget|Arrearage",
    ),
    (
        "quota",
        _REFUSALS,
        r"insufficient[ _](account )?(credit|balance|funds)|out of credits"
        r"|payment[ _](required|instrument)"
        r"|quota[ _](is |has been )?(exceeded|exhausted)|exceeded your (\w+ )?quota",
    ),
    ("quota", {429}, r"PerDay|too many (tokens|requests) per day"),
    (
        "bad_key",
        {200, 400, 422},
        r"API_KEY_INVALID|API key (not valid|expired)|(invalid|incorrect)[ _]api[ _-]?key|expired_key"
        r"|authentication_?error",
    ),
    (
        "account",
        _REFUSALS,
        r"FAILED_PRECONDITION|location is not supported|unsupported[ _]countr|data_residency"
        r"|not (available|supported) in your (country|region)|enable billing|must be verified"
        r"|(organi[sz]ation|account|subscription|workspace)\b[^.]{0,30}(disabled|suspended|deactivated|restricted)"
        r"|model_terms_required|use case details have not been submitted|Operation not allowed",
    ),
    (
        "unknown_model",
        _REFUSALS,
        r"model_not_found|invalid model (id|name)|model identifier is invalid|on-demand throughput isn"
        r"|not a valid model|model_decommissioned|model_not_available",
    ),
    (
        "context_overflow",
        {*_REFUSALS, 500},
        r"context[ _]?(length|size|window)|(prompt|input) is too long|input token count.*exceeds"
        r"|maximum model length|`inputs` (tokens \+ `max_new_tokens` must be|must have less than)",
    ),
    ("context_overflow", {429}, r"request too large"),  # over the limit per minute all by itself
    (
        "filtered",
        {200, 400, 403},
        r"content_filter|content_?policy_?violation|invalid_prompt|data_inspection_failed"
        r"|content management policy|requires moderation|input was flagged",
    ),
    ("rate_limited", {200, 400, 422}, r"ServiceQuotaExceededException|rate[ _]?limit|too many requests"),
    (
        "server_error",
        {200, 400, 422},
        r"overloaded|server[ _]error|internal[ _]error|no_db_connection|no (healthy )?deployments"
        r"|(service|temporarily|currently)[ _]unavailable",
    ),
    ("server_error", {200}, r"upstream|provider|try again|api_error"),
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
    410: "unknown_model",
    412: "account",
    413: "context_overflow",
    423: "account",
    424: "server_error",
    429: "rate_limited",
    451: "account",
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
    headers: dict[str, object] | None = None


class _ApiError(Struct):
    """An error object in any provider's spelling, or the envelope around one."""

    error: "_ApiError | str | None" = None
    message: str | None = None
    type: str | None = None
    code: str | int | None = None
    param: str | None = None
    status: str | int | None = None
    details: tuple[_ApiErrorDetail, ...] | _ApiErrorDetail | None = None
    metadata: _Upstream | None = None

    @property
    def all_details(self) -> tuple[_ApiErrorDetail, ...]:
        return (self.details,) if isinstance(self.details, _ApiErrorDetail) else self.details or ()


def http_failure(status: int, body: bytes, headers: Mapping[str, str], secrets: Iterable[str]) -> Failure:
    error = _error_in(body)
    if status == 200 and re.fullmatch(r"[45][0-9][0-9]", stated := str(_innermost_error(body).code)):
        status = int(stated)  # a gateway sends its status before the model has answered
    labels = [error.param, error.type, error.code, headers.get("x-amzn-ErrorType", "").partition(":")[0]]
    labels += [error.status] if error.status == "FAILED_PRECONDITION" else []
    for detail in error.all_details:
        labels += [detail.reason, detail.error_code, *(violation.quota_id for violation in detail.violations)]
    listed = ", ".join(dict.fromkeys(label for label in labels if label and isinstance(label, str)))
    text = f"HTTP {status}{f' ({listed})' if listed else ''}: {error.message}"
    if 300 <= status < 400:
        text = f"HTTP {status}: a redirect to {headers.get('Location')} is not followed. Correct `base_url`."
    wait = _retry_after(headers, error)
    # Credit that is held for other calls comes back, and a spent one does not.
    cause = "rate_limited" if status == 402 and wait is not None else _cause(status, text[:4000])
    return Failure(cause, safe_message(text, secrets), wait)


def is_over_rate_limit(failure: Failure) -> bool:
    """Say whether a request was too long only for the account's tokens per minute, and not for the model."""
    return failure.cause == "context_overflow" and _PER_MINUTE.search(failure.message) is not None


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
    if status in (400, 422):  # the only ones that speak of the request, which a system answers for
        return "bad_request"
    by_class: dict[int, Cause] = {3: "unknown_model", 4: "server_error", 5: "server_error"}
    return _STATUSES.get(status) or by_class.get(status // 100, "bad_response")


def _retry_after(headers: Mapping[str, str], error: _ApiError) -> float | None:
    hints = [
        (headers.get("retry-after-ms", ""), 0.001),
        (headers.get("x-amz-retry-after", ""), 0.001),
        (headers.get("Retry-After", ""), 1),
        (str(((error.metadata and error.metadata.headers) or {}).get("Retry-After", "")), 1),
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
