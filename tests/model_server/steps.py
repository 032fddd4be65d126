"""The answers that a script can give, whatever the protocol."""

import json

import attrs


@attrs.frozen
class Text:
    """Assistant text. Only Responses carries `phase`: "commentary" or "final_answer"."""

    text: str
    phase: str | None = None


@attrs.frozen(init=False)
class Call:
    """A tool call. Unless it has an id, it gets a fresh one each time that it is sent."""

    name: str
    argument_text: str
    id: str | None
    is_freeform: bool = False

    def __init__(self, name, /, **arguments):
        self.__attrs_init__(name, json.dumps(arguments), None)

    @classmethod
    def raw(cls, name, argument_text, id=None, is_freeform=False):
        """A call whose arguments are sent as written, even if they are not JSON."""
        call = cls.__new__(cls)
        call.__attrs_init__(name, argument_text, id, is_freeform)
        return call

    @classmethod
    def freeform(cls, name, text):
        """A call to a tool that takes text, such as a script. Only Responses has those."""
        return cls.raw(name, text, is_freeform=True)


@attrs.frozen(init=False)
class Reply:
    """One model response, made of `str`, `Text` and `Call` parts.

    Of `input_tokens`, `cached_tokens` came from the cache. Chat completions ignore that.
    `ending` says how it falls short, if it does:

    - "length": it reached the output limit.
    - "refusal": its text is the model's reason for refusing.
    - "error": the provider failed after it had sent HTTP 200.
    - "nothing": the response stops before its end.
    - "pause": Anthropic's `pause_turn`.
    - "malformed": on chat completions, Gemini's report of a call that it couldn't parse.

    With a `Hold` as `stalls`, a stream waits there after the first half of its first text.
    """

    parts: tuple[Text | Call, ...]
    input_tokens: int
    output_tokens: int
    reasoning: str | None
    cached_tokens: int = 0
    ending: str | None = None
    stalls: object = None
    error_code: int | None = None
    """On Responses, the code of an "error" ending, which gateways give as a number."""

    def __init__(self, *parts, input_tokens=10, output_tokens=5, reasoning=None, **rest):
        for part in parts:
            if not isinstance(part, str | Text | Call):
                raise TypeError(f"A reply is made of str, Text and Call, not {part!r}.")
        parts = tuple(Text(part) if isinstance(part, str) else part for part in parts)
        self.__attrs_init__(parts, input_tokens, output_tokens, reasoning, **rest)

    @property
    def calls(self):
        return [part for part in self.parts if isinstance(part, Call)]


@attrs.frozen
class Status:
    """An HTTP error, with a `Retry-After` header if `retry_after` is given."""

    code: int
    retry_after: float | str | None = None
    message: str = "The script answered with an error."
    headers: dict[str, str] = attrs.Factory(dict)
    error_code: str | None = None
    """OpenAI's `error.code`, such as Groq's "tool_use_failed"."""


OVERLOADED = Status(529, message="Overloaded.")


def as_reply(step, new_id):
    """Spell out a step as a `Reply` in which every call has an id."""
    if not isinstance(step, Reply):
        step = Reply(*step) if isinstance(step, list) else Reply(step)
    parts = [
        Call.raw(part.name, part.argument_text, new_id("call"), part.is_freeform)
        if isinstance(part, Call) and part.id is None
        else part
        for part in step.parts
    ]
    fields = attrs.asdict(step, recurse=False, filter=attrs.filters.exclude("parts"))
    return Reply(*parts, **fields)
