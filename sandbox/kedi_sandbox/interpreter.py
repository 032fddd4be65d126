"""One Monty session, run from one wait to the next. Everything here blocks."""

from collections.abc import Collection
from typing import Any

import attrs
import pydantic_monty as monty

from kedi_sandbox import boundary
from kedi_sandbox.errors import CodeError
from kedi_sandbox.limits import Limits
from kedi_sandbox.source import Source
from kedi_sandbox.worker import Worker

# By default the worker answers these itself. Sent to the host, they are refused like files are.
_NO_CLOCKS: monty.OSPolicy = {
    "datetime": "call_host",
    "sleep": "call_host",
    "random_start": "call_host",
}


@attrs.frozen
class Request:
    id: int
    name: str
    arguments: dict[str, Any]


@attrs.frozen
class Waiting:
    """The code has made `requests`, and can go on once any of `awaited` is answered."""

    requests: list[Request]
    awaited: list[int]


@attrs.frozen
class Finished:
    value: Any


class Interpreter:
    def __init__(self, source: Source, names: Collection[str], limits: Limits) -> None:
        self._source, self._names, self._limits = source, names, limits
        self.worker = Worker()
        self._printed = b""
        self._calls = self._bytes_sent = 0

    @property
    def printed(self) -> str:
        limit = self._limits.printed
        kept = self._printed[:limit].decode(errors="ignore")
        return kept if len(self._printed) <= limit else f"{kept}… [cut at {limit:,} bytes]"

    def open(self, workers: monty.Monty) -> None:
        limits = self._limits
        session = workers.checkout(
            limits={
                "max_feed_duration_secs": limits.seconds,
                "max_memory": limits.memory,
                "max_recursion_depth": limits.recursion,
                "max_suspensions": 10 * limits.calls,  # Ends a loop of refused OS calls.
            },
            os_policy=_NO_CLOCKS,
        )
        self.worker.open(session)
        session.feed_run(boundary.prelude(self._names))

    def start(self) -> Waiting | Finished:
        session = self.worker.session
        return self._run(session.feed_start(self._source.text, print_callback=self._print))

    def resume(self, answers: dict[int, monty.ExternalSettledResult]) -> Waiting | Finished:
        return self._run(self._paused.resume(answers))

    def _run(self, snapshot: monty.SyncSnapshot) -> Waiting | Finished:
        requests: list[Request] = []
        while True:
            match snapshot:
                case monty.MontyComplete():
                    return Finished(self._value(snapshot.output))
                case monty.FutureSnapshot():
                    self._paused = snapshot
                    return Waiting(requests, snapshot.pending_call_ids)
                case monty.NameLookupSnapshot():
                    snapshot = snapshot.resume()
                case monty.FunctionSnapshot(is_os_function=True):
                    snapshot = snapshot.resume_not_handled()
                case monty.FunctionSnapshot(
                    function_name=boundary.CALL, args=(str(name), arguments)
                ) if name in self._names:
                    requests.append(Request(snapshot.call_id, name, self._admit(name, arguments)))
                    snapshot = snapshot.resume({"future": ...})
                case _:
                    unknown = NameError(f"name {snapshot.function_name!r} is not defined")
                    snapshot = snapshot.resume({"exception": unknown})

    def _admit(self, name: str, encoded: Any) -> dict[str, Any]:
        limits = self._limits
        arguments = boundary.decode(encoded, limits.value, f"The input of {name}")
        if not isinstance(arguments, dict):
            raise CodeError(f"{name} takes keyword arguments.")
        self._calls += 1
        self._bytes_sent += len(encoded)
        if self._calls > limits.calls:
            raise CodeError(f"The code made more than {limits.calls} calls. Make fewer.")
        if self._bytes_sent > limits.memory:
            raise CodeError(f"The code's calls sent over {limits.memory:,} bytes. Send less.")
        return arguments

    def _value(self, output: object) -> Any:
        if not self._source.has_value and isinstance(output, str | None):
            return output  # Text only for an f-string that an older host's tokenizer misread.
        return boundary.decode(output, self._limits.value, "The final value")

    def _print(self, stream: str, text: str) -> None:
        if (room := self._limits.printed + 1 - len(self._printed)) > 0:
            self._printed += text[:room].encode()
