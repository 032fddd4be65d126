"""The rules that more than one provider applies to a request. Each is worded as theirs is."""

import json
import re

_NAME = re.compile(r"[a-zA-Z0-9_-]+")


class Refusal(Exception):
    """A real provider would answer this request with a 400."""


def check_common(request):
    try:
        json.dumps(request.body, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise Refusal("The request body is not valid JSON: no low surrogate in string.") from None
    for name in [*request.tools, *(call.name for call in request.calls)]:
        check_pattern("name", name)
    for name, schema in request.tools.items():
        if schema.keys() & {"oneOf", "allOf", "anyOf"}:
            raise Refusal(f"{name} does not support oneOf, allOf, or anyOf at the top level.")
    _check_pairs(request.items)


def check_pattern(field, value):
    if not _NAME.fullmatch(value):
        raise Refusal(f"The {field} {value!r} should match pattern '^{_NAME.pattern}$'.")


def check_length(field, value, limit):
    if len(value) > limit:
        raise Refusal(f"Invalid {field!r}: too long. Expected maximum length {limit}.")


def check_arguments(request):
    """Anthropic insists on this, and so does any server that puts them in a chat template."""
    for call in request.calls:
        try:
            arguments = json.loads(call.text)
        except ValueError:
            arguments = None
        if not isinstance(arguments, dict):
            raise Refusal(f"The input of {call.call_id} should be a valid dictionary.")


def _check_pairs(items):
    """Refuse unless each call has its own id, and exactly one result somewhere after it."""
    waiting, answered = [], set()
    for item in items:
        if item.kind == "call":
            if item.call_id in waiting or item.call_id in answered:
                raise Refusal(f"Tool call ids must be unique, and {item.call_id} is repeated.")
            waiting.append(item.call_id)
        elif item.kind == "result":
            if item.call_id in answered:
                raise Refusal(f"Tool call {item.call_id} is answered twice.")
            if item.call_id not in waiting:
                raise Refusal(f"The result for {item.call_id} has no call before it.")
            waiting.remove(item.call_id)
            answered.add(item.call_id)
    if waiting:
        raise Refusal(f"Tool call {waiting[0]} has no result.")


def check_adjacent(turns):
    """Refuse if anything comes between a turn's calls and their results. A turn lists items."""
    waiting = set()
    for turn in turns:
        waiting -= {item.call_id for item in turn if item.kind == "result"}
        if waiting and {item.kind for item in turn} != {"result"}:
            raise Refusal(f"The result for {min(waiting)} must directly follow its call.")
        waiting |= {item.call_id for item in turn if item.kind == "call"}
