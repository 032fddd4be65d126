"""What to tell an agent that takes nothing but prompts."""

from collections.abc import Iterator

import attrs

from kedi_actors.adapter import RESULT_TOOL, Notice, Prompt, Reply, Request, Text, text

RECAP_BYTES = 128 * 1024
MESSAGE_BYTES = 32 * 1024
CALL_BYTES = 2 * 1024


def prompt(request: Request, instructions: str, *, has_session: bool) -> list[str]:
    """The parts of the next prompt. An agent that may have missed something is told it again."""
    # A task that the agent has already acted on belongs in the recap, or it would read as new.
    latest = last.inputs if isinstance(last := request.messages[-1], Prompt) else ()
    new = tuple(each for each in request.inputs if isinstance(each, Notice) or each in latest)
    request, parts = attrs.evolve(request, inputs=new), []
    if not (has_session and _follows_an_answer(request)):
        if instructions:
            parts.append(f"Your instructions:\n{instructions}\n\n")
        if recap := _recap(request):
            parts.append(f"Our conversation so far:\n{recap}\n\n")
    parts += [each.shown for each in request.inputs]
    if request.output_schema is not None:
        parts.append(
            "\n\nFor this prompt, your final answer must be one JSON object and nothing else. "
            f"It must match this JSON Schema:\n{text.json_line(request.output_schema)}"
        )
    return parts


def _follows_an_answer(request: Request) -> bool:
    """An agent that was stopped before it answered may have kept nothing of that prompt."""
    match request.messages[-2:]:
        case Reply(parts=[*_, Text(commentary=False)]), Prompt(results=(), inputs=inputs):
            return inputs == request.inputs
    return False


def _recap(request: Request) -> str:
    """The first and last prompts, and as many of the latest steps as fit, a line for each."""
    steps = list(_steps(request))
    prompts = [place for place, step in enumerate(steps) if "prompt" in step]
    lines: dict[int, str] = {}
    room = RECAP_BYTES
    for place in dict.fromkeys([*prompts[:1], *prompts[-1:], *reversed(range(len(steps)))]):
        line = text.shorten(text.json_line(steps[place]), MESSAGE_BYTES)
        if (room := room - text.size(line) - 1) < 0:
            break
        lines[place] = line
    return "\n".join(
        lines.get(place, "[Some steps are left out here.]")
        for place in range(len(steps))
        if place in lines or place - 1 in lines
    )


def _steps(request: Request) -> Iterator[dict[str, str]]:
    calls = {}
    for message in request.messages:
        if isinstance(message, Reply):
            calls = {call.id: call for call in message.calls}
            yield from ({"you_said": part.text} for part in message.texts)
            continue
        for result in message.results:
            call = calls[result.call_id]
            if call.name == RESULT_TOOL and not result.is_error:
                yield {"you_said": call.arguments_json}
            else:
                yield {
                    "you_called": text.shorten(f"{call.name} {call.arguments_json}", CALL_BYTES),
                    result.status: text.shorten(result.text, CALL_BYTES),
                }
        yield from ({"prompt": each.shown} for each in message.inputs if each not in request.inputs)
