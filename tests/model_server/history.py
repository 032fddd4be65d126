"""The rules that providers apply to the tool calls in a conversation."""


class Refusal(Exception):
    """A real provider would answer this request with a 400."""


def check_pairs(items):
    """Refuse unless each call has exactly one result, somewhere after it."""
    waiting, answered = [], set()
    for item in items:
        if item.kind == "call":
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
