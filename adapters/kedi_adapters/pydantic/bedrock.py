"""Bedrock's SDK retries by itself, and blocks a thread until the answer comes."""

import contextvars
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from pydantic_ai.models import Model

from kedi_actors import detached

_is_ours = contextvars.ContextVar("kedi_bedrock_request", default=False)


def clients(models: Iterable[Model]) -> list[Any]:
    providers = [model.provider for model in models if model.provider]
    return [p.client for p in providers if type(p).__module__ == "pydantic_ai.providers.bedrock"]


@contextmanager
def one_try(clients: list[Any]) -> Iterator[None]:
    for client in clients:
        client.meta.events.register_first("needs-retry.bedrock-runtime", _needs_retry, __name__)
    token = _is_ours.set(True)
    try:
        with detached():  # A request has no effects, so a stop needn't wait for its thread.
            yield
    finally:
        _is_ours.reset(token)


def _needs_retry(**_: object) -> bool | None:
    """The application's own use of the same client keeps its retries."""
    return False if _is_ours.get() else None
