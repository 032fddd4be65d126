"""The server that a test holds: it routes each request to a script and keeps the record."""

import itertools
import json
import threading
from functools import partial

from .handler import Handler
from .history import Refusal, check_common
from .hold import Hold
from .listener import Listener
from .request import Request
from .script import Script
from .steps import Status, as_reply


class ModelServer:
    """Serves on a free loopback port for the length of a `with` block.

    `requests` lists every readable request in arrival order, `refusals` says why any were
    invalid, and `errors` holds the failures of scripts. Either kind gives the client a 400.
    """

    def __init__(self):
        self.requests = []
        self.refusals = []
        self.errors = []
        self._scripts = {}
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    def __enter__(self):
        self._listener = Listener(partial(Handler, self))
        self.url = f"http://127.0.0.1:{self._listener.server_address[1]}"
        self.env = {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "dummy-openai-key",
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "dummy-anthropic-key",
        }
        return self

    def __exit__(self, *exc_info):
        self._listener.stop()

    def script(self, key, *steps, **model):
        """Answer requests whose system prompt contains `key`, with one step for each.

        The longest matching key wins, and a key used again replaces its script. A step is a
        `str`, a `Call`, a list of those, a `Reply`, a `Status`, a `Hold`, or a function from the
        request to a step. A function in last place repeats for ever.

        The model may have a `window` of so many tokens, at four bytes each. With
        `refuses_forcing` it takes no forced tool choice, and `like_mistral` no user message
        straight after a result. Such a 400 spends no step, and isn't among `refusals`, since a
        client can't know beforehand.
        """
        with self._lock:
            self._scripts[key] = script = Script(key, steps, **model)
        return script

    def new_id(self, prefix):
        with self._lock:
            return f"{prefix}_{next(self._numbers)}"

    def answer(self, protocol, raw, headers, connection):
        """Return the request and its `Reply` or `Status`. Runs on the connection's thread."""
        request = None
        try:
            request = _read(protocol, raw, headers)
            step = self._admit(protocol, request)
        except Refusal as refusal:
            self.refusals.append(str(refusal))
            return request, Status(400, message=str(refusal))
        except Exception as error:
            return request, self._fail(error)
        while isinstance(step := self._evaluate(step, request), Hold):
            self.park(step, request, connection)
            step = step.then
        return request, step

    def park(self, hold, request, connection):
        hold.park(request, connection, self._listener.stopping)

    def _admit(self, protocol, request):
        # One lock over all of it, so that steps are handed out in the recorded order.
        with self._lock:
            self.requests.append(request)
            keys = [key for key in self._scripts if key in request.system]
            script = self._scripts[max(keys, key=len)] if keys else None
            if script is not None:
                script.record(request)
            check_common(request)
            protocol.check(request)
            if script is None:
                raise LookupError(f"No script's key is in the system prompt {request.system!r}.")
            return script.next_step(protocol, request)

    def _evaluate(self, step, request):
        try:
            while callable(step):
                step = step(request)
            return step if isinstance(step, Hold | Status) else as_reply(step, self.new_id)
        except BaseException as error:  # `pytest.fail` doesn't raise an `Exception`.
            return self._fail(error)

    def _fail(self, error):
        self.errors.append(error)
        return Status(400, message=f"The script failed: {error!r}")


def _read(protocol, raw, headers):
    try:
        body = json.loads(raw)
        return Request(
            protocol=protocol.NAME,
            body=body,
            size=len(raw),
            headers=headers,
            model=body["model"],
            **protocol.read(body),
        )
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise Refusal(f"The body is not a {protocol.NAME} request: {error!r}") from error
