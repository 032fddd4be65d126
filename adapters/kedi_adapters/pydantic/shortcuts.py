"""Sparing OpenAI's and Anthropic's clients the work that doesn't change a request.

For every request, each client walks the whole history in Python, looking for values that aren't
plain JSON, and Pydantic AI copies the client and rewrites the tools' schemas. That is half the cost
of a late step. The same request is sent without it, through views of the model and its client. A
view shares its original's attributes, and leaves the original as it is for its other users.

The clients' private methods are only overridden here. If one is renamed, requests are slower and
still right.
"""

import functools
import json
import marshal
from collections.abc import Awaitable, Mapping
from types import FunctionType
from typing import Any, TypeVar, cast

import pydantic_core
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings

from kedi_adapters.pydantic.deltas import JoiningDecoder

T = TypeVar("T")

_BULKY = "messages", "input", "tools"
_OFFERS_KEPT = 8
_NO_URL = None, None, None


def with_shortcuts(model: Model) -> Model | None:
    """`model`, on a client that doesn't retry. None unless its client is one of the usual two."""
    client = cast(Any, model).client
    # By name, as importing the other SDK takes a second. A cloud's subclass rewrites the body.
    match type(client).__module__.partition(".")[0], type(client).__name__:
        case "openai", "AsyncOpenAI":
            view = _client_view(client, _Client, "chat", "responses", "conversations")
            for resource in view.chat.completions, view.responses:
                resource.create = functools.partial(_create_on_openai, view, resource)
        case "anthropic", "AsyncAnthropic":
            view = _client_view(client, _Anthropic, "beta")
            unread = _on_client(model, _client_view(client, _Unread, "beta"))
            return _on_client(model, view, request=unread.request)
        case _:
            return None
    return _on_client(model, view)


def preparing_once(model: Model) -> Model:
    """The one shortcut that any of Pydantic AI's own models can take."""
    return _view(model, _Model, _prepared={})


def _on_client(model: Model, client: Any, **others: object) -> Model:
    return _view(model, _Model, client=client, _prepared={}, **others)


def _client_view(client: Any, mixin: type, *resources: str) -> Any:
    """A resource that is used and isn't named would be cached for the original's users too."""
    view = _view(client, mixin, _last_url=_NO_URL, **dict.fromkeys(resources))
    for name in resources:
        setattr(view, name, type(getattr(client, name))(view))
    return view


def _view(original: T, mixin: type, **own: object) -> T:
    """What it has of its `own` is kept in slots, which hide the attributes that it shares."""
    view: T = object.__new__(_subclass(mixin, cast(type, type(original)), tuple(own)))
    view.__dict__ = original.__dict__
    for name, value in own.items():
        setattr(view, name, value)
    return view


@functools.cache
def _subclass(mixin: type, base: type, slots: tuple[str, ...]) -> type:
    return type(base.__name__, (mixin, base), {"__slots__": slots, "__module__": base.__module__})


class _Model:
    _prepared: dict[tuple[int, int], tuple[object, ModelSettings | None, ModelRequestParameters]]

    def prepare_request(
        self, settings: ModelSettings | None, offer: ModelRequestParameters
    ) -> tuple[ModelSettings | None, ModelRequestParameters]:
        # Settings are compared with copies, since whoever owns them may edit them in place.
        given = dict(cast(Model, self).settings or {}), dict(settings or {}), offer
        known = self._prepared.get(key := (id(settings), id(offer)))
        if not known or known[0] != given:
            if len(self._prepared) >= _OFFERS_KEPT:
                self._prepared.clear()
            known = given, *cast(Model, super()).prepare_request(settings, offer)
            self._prepared[key] = known
        _, settings, offer = known
        return settings and settings.copy(), offer


class _Client:
    _last_url: tuple[object, object, object]

    @property
    def max_retries(self) -> int:
        return 0

    @property
    def request(self) -> Any:
        """One that was patched on the original would send through that, with its retries."""
        return cast(Any, super()).request

    def _prepare_url(self, path: str) -> Any:
        base = cast(Any, self).base_url
        if self._last_url[0] is not base or self._last_url[1] != path:
            self._last_url = base, path, cast(Any, super())._prepare_url(path)
        return self._last_url[2]

    def _build_request(self, options: Any, **others: Any) -> Any:
        if isinstance(options.json_data, dict):
            body = options.json_data | (options.extra_json or {})
            if _is_json(body):  # This encoder takes half the time of the standard one.
                content = pydantic_core.to_json(body)
                options = options.model_copy(
                    update={"json_data": None, "extra_json": None, "content": content}
                )
        return cast(Any, super())._build_request(options, **others)


class _Anthropic(_Client):
    async def _copy_and_prepare(self, options: Any) -> Any:
        prepare, body = cast(Any, super())._copy_and_prepare, options.json_data
        if not isinstance(body, dict) or cast(Any, self).middleware:  # That may edit its copy.
            return await prepare(options)
        plain = _plain_fields(body, options.extra_json)
        lighter = options.model_copy(update={"json_data": body | dict.fromkeys(plain)})
        prepared = await prepare(lighter)
        prepared.json_data |= plain
        return prepared


class _Unread(_Anthropic):
    """For `Model.request`, which gives nobody the text before the reply is whole."""

    def _make_sse_decoder(self, *arguments: Any) -> JoiningDecoder:
        return JoiningDecoder(cast(Any, super())._make_sse_decoder(*arguments))


def _create_on_openai(client: Any, resource: Any, **fields: Any) -> Awaitable[Any]:
    """What is given as `extra_body` is sent as it is."""
    create = type(resource).create
    if _is_unpatched(create) and _is_unpatched(getattr(client.request, "__func__", None)):
        plain = _plain_fields(fields, extra := fields.get("extra_body"))
        fields |= dict.fromkeys(plain, ()) | {"extra_body": plain | (extra or {})}
    return cast(Awaitable[Any], create.__get__(resource, type(resource))(**fields))


def _is_unpatched(method: object) -> bool:
    """A tracing library that has wrapped it looks for the history in the usual place."""
    return type(method) is FunctionType and method.__globals__["__name__"].startswith("openai.")


def _plain_fields(body: Mapping[str, Any], extra: Mapping[str, Any] | None) -> dict[str, Any]:
    """Those that are worth a shortcut, can take one, and aren't overruled by the user's `extra`."""
    names = [name for name in _BULKY if name in body and name not in (extra or ())]
    return {name: body[name] for name in names if _is_plain(body[name])}


def _is_json(body: dict[str, Any]) -> bool:
    """The faster encoder would also send what the client refuses, such as NaN in a setting."""
    try:
        json.dumps({k: v for k, v in body.items() if k not in _BULKY}, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return _is_plain(body)


def _is_plain(value: Any) -> bool:
    """Whether it holds only built-in types. `marshal` refuses all others, at the speed of C."""
    try:
        marshal.dumps(value)
    except ValueError:
        return False
    return True
