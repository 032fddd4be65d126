"""Monty's errors, in words from which the code's author can correct it."""

from pydantic_monty import MontyError, MontyRuntimeError, MontySyntaxError

from kedi_sandbox.errors import CodeError
from kedi_sandbox.limits import MIB, Limits
from kedi_sandbox.source import Source

SHOWN = 5
MESSAGE_CHARS = 600
_CODE = "<python-input-1>"  # A session's second feed. The first is the prelude.


def refusal(problems: list[tuple[int, str]], source: Source) -> CodeError:
    lines = ["Nothing ran, because the code failed its syntax and type check."]
    for number, message in problems[:SHOWN]:
        lines += [source.quote(number), f"  {_cut(message)}"]
    if len(problems) > SHOWN:
        lines.append(f"...and {len(problems) - SHOWN} more.")
    return CodeError("\n".join(lines))


def diagnose(error: MontyError | CodeError, source: Source, limits: Limits) -> CodeError:
    match error:
        case CodeError():
            return error
        case MontySyntaxError() | MontyRuntimeError():
            numbers = [frame.line for frame in error.traceback() if frame.filename == _CODE]
            lines = [source.quote(number) for number in list(dict.fromkeys(numbers))[-SHOWN:]]
            lines += [_cut(error.display("type-msg")), _remedy(error.exception(), limits)]
        case _:
            lines = ["The sandbox's worker died or stopped answering. Try simpler code."]
    return CodeError("\n".join(filter(None, lines)))


def _remedy(error: BaseException, limits: Limits) -> str:
    match error:
        case TimeoutError():
            return f"The code may compute for {limits.seconds:g} s. Look for an endless loop."
        case MemoryError():
            return f"The code may use {limits.memory / MIB:g} MiB. Build smaller values."
        case RecursionError():
            return f"Calls and values may nest {limits.recursion} deep. Flatten them."
        case RuntimeError() if "suspension limit" in str(error):
            return "The code asked the host too often. Look for a loop around something refused."
    return ""


def _cut(message: str) -> str:
    return message if len(message) <= MESSAGE_CHARS else f"{message[:MESSAGE_CHARS]}… [cut]"
