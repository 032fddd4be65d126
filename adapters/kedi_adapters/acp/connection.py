"""The SDK's messages, carried over a peer's lines.

The SDK's own connection needs asyncio, handles notifications in tasks of their own, and leaves
stderr unread. Here one request is open at a time, and its caller hears all that comes, in order.
"""

import itertools
import json
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import pydantic
import trio
from acp import CLIENT_METHODS, RequestError, schema

from kedi_actors.adapter import Peer, text

M = TypeVar("M", bound=pydantic.BaseModel)

ERROR_BYTES = 4 * 1024
DECLINED = schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))


class ACPError(Exception):
    """The agent failed. Holds no secret."""


class Refused(ACPError):
    """It answered a request with an error."""


class Listener(Protocol):
    def hear(self, notification: schema.SessionNotification) -> None: ...

    async def permit(
        self, request: schema.RequestPermissionRequest
    ) -> schema.RequestPermissionResponse: ...


class Connection:
    def __init__(self, peer: Peer, name: str, redact: Callable[[str], str]) -> None:
        self._peer, self._name, self._redact = peer, name, redact
        self._ids = itertools.count(1)

    def report(self, problem: str) -> str:
        """`problem`, with whose it is and the end of its stderr."""
        problem = text.shorten(self._redact(problem), ERROR_BYTES)
        return f"The agent {self._name} {problem} {self._peer.last_words(self._redact)}".strip()

    def notify(self, method: str, params: pydantic.BaseModel) -> None:
        self._send(method=method, params=_dump(params))

    async def request(
        self,
        method: str,
        params: pydantic.BaseModel,
        reply: type[M],
        listener: Listener | None = None,
    ) -> M:
        """With no listener, updates are dropped and no permission is given."""
        self._send(id=(number := next(self._ids)), method=method, params=_dump(params))
        response = None
        async with trio.open_nursery() as nursery:
            async for line in self._peer.lines:
                match message := self._parse(line):
                    case {"method": str()}:
                        self._dispatch(message, listener, nursery)
                    case {"id": answered} if answered == number:
                        response = message
                        break
            nursery.cancel_scope.cancel()
        if response is None:
            raise ACPError(self.report(f"stopped without answering {method}."))
        match response.get("error"):
            case None:
                if (result := _read(reply, response.get("result") or {})) is not None:
                    return result
                raise ACPError(self.report(f"gave an invalid answer to {method}."))
            case {"code": code} if code == RequestError.auth_required().code:
                problem = "isn't signed in. Sign in with the program itself, or put its key in env."
            case error:
                problem = f"answered {method} with {text.json_line(self._without_secrets(error))}."
        raise Refused(self.report(problem))

    def _without_secrets(self, value: object) -> object:
        """Redact before quoting, which could spell a secret differently."""
        if isinstance(value, dict):
            return {key: self._without_secrets(item) for key, item in value.items()}
        return self._redact(value) if isinstance(value, str) else value

    def _parse(self, line: bytes) -> Any:
        try:
            return json.loads(line.decode("utf-8-sig", errors="replace"))
        except (ValueError, RecursionError):  # A banner, or a stray print().
            self._peer.note(line + b"\n")
            return None

    def _dispatch(
        self, message: dict[str, Any], listener: Listener | None, nursery: trio.Nursery
    ) -> None:
        method, params = message["method"], message.get("params")
        if "id" not in message:
            is_update = method == CLIENT_METHODS["session_update"]
            if is_update and listener and (update := _read(schema.SessionNotification, params)):
                listener.hear(update)
        elif method != CLIENT_METHODS["session_request_permission"]:
            self._send(id=message["id"], error=RequestError.method_not_found(method).to_error_obj())
        elif listener and (request := _read(schema.RequestPermissionRequest, params)):
            nursery.start_soon(self._permit, message["id"], listener, request)
        else:
            self._send(id=message["id"], result=_dump(DECLINED))

    async def _permit(
        self, number: object, listener: Listener, request: schema.RequestPermissionRequest
    ) -> None:
        response = DECLINED
        try:
            response = await listener.permit(request)
        finally:
            self._send(id=number, result=_dump(response))

    def _send(self, **fields: object) -> None:
        self._peer.send(json.dumps({"jsonrpc": "2.0", **fields}))


def _dump(model: pydantic.BaseModel) -> dict[str, Any]:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True, exclude_unset=True)


def _read(kind: type[M], value: object) -> M | None:
    try:
        return kind.model_validate(value)
    except pydantic.ValidationError:  # Such as an update of a newer kind.
        return None
