"""Errors that a provider puts in the body of an HTTP 200, as gateways do once they have begun."""

from collections.abc import Mapping
from typing import Any

from kedi_actors.adapter import ProviderError, text

_STATUSES = {
    "invalid": 400,
    "context": 400,
    "policy": 400,
    "authentication": 401,
    "billing": 402,
    "permission": 403,
    "not_found": 404,
    "too_large": 413,
    "rate_limit": 429,
    "slow_down": 429,
}


def error_in(body: object, headers: Mapping[str, str] | None = None) -> ProviderError | None:
    """The error that this JSON reports in place of a reply, or in place of the end of one."""
    match body:
        case (
            {"choices": [{"error": error}]}
            | {"error": error}
            | {"response": {"error": error}}
            | ({"type": "error"} as error)
        ) if error:
            details = error if isinstance(error, dict) else {}
            said = text.shorten(text.json_line(error), 2000)
            return ProviderError(f"the provider reported {said}", status_of(details), headers)
        case {"status": "failed"} | {"choices": [{"finish_reason": "error"}]}:
            return ProviderError("the provider failed part of the way through", None, headers)
    return None


def status_of(error: Mapping[str, Any]) -> int | None:
    """The HTTP status that an error's code or type stands for. Without one, it may pass."""
    code = str(error.get("code"))
    if code.isdecimal() and len(code) == 3:
        return int(code)
    named = f"{code} {error.get('type')}"
    return next((status for word, status in _STATUSES.items() if word in named), None)
