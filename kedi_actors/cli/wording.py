"""The text of a question. It fits the screen, and says so wherever it leaves something out."""

from rich.cells import chop_cells
from rich.console import ConsoleOptions

from kedi_actors.cli import escapes
from kedi_actors.policy.approval import ApprovalRequest

# Every line of a model's text begins with one of these, so none can pass for ours.
FIRST, LATER = "  | ", "  :   "
FEWEST_LINES = 3
"""An argument's first line, the mark and its last line."""


def question(request: ApprovalRequest, options: ConsoleOptions, whole: bool, steers: bool) -> str:
    """All that comes before the prompt. With `whole`, nothing is left out, whatever its height."""
    width = max(options.size.width - 1, 20)
    tool, path = escapes.line(request.tool_name), escapes.line(" > ".join(request.path))
    heading = f"{path} ({request.run_id}) wants to call {tool}, which is {request.risk}."
    choices = [
        "y: allow this one call",
        f"a: allow every {request.risk} call of {tool} by {path},",
        "   with any arguments, until this command exits",
        "n: deny this call" + ("      Tab: leave it waiting, and steer" if steers else ""),
    ]
    ours = sum(len(chop_cells(line, width)) for line in [heading, *choices])
    room = max(options.size.height - ours - 3, FEWEST_LINES + 1)
    arguments = [
        _lines(name, value, width, options.encoding) for name, value in request.arguments.items()
    ]
    body = [line for lines in arguments for line in lines] or ["  It has no arguments."]
    if len(body) > room and whole:
        body += [f"! Scroll up to read all {len(body):,} lines.", heading]
    elif len(body) > room:
        body = _fitted(arguments, room)
        choices.append("v: view the arguments in full, as part of them is HIDDEN")
    return "\n".join(["", heading, *body, *choices])


def _lines(name: str, value: object, width: int, encoding: str) -> list[str]:
    text = escapes.exact({name: value}, encoding)[1:-1]
    first, *later = chop_cells(text, width - len(LATER))
    return [FIRST + first, *(LATER + line for line in later)]


def _fitted(arguments: list[list[str]], room: int) -> list[str]:
    """The longest give way first, so that a long argument can't push a short one out of sight."""
    most = room
    while most > FEWEST_LINES and sum(min(len(lines), most) for lines in arguments) >= room:
        most -= 1
    body: list[str] = []
    for index, lines in enumerate(arguments):
        if len(lines) > most:
            head, tail = lines[: most // 2], lines[-((most - 1) // 2) :]
            lines = [*head, f"! {len(lines) - most + 1:,} lines are HIDDEN here.", *tail]
        if len(body) + len(lines) >= room:
            return [*body, f"! Arguments HIDDEN here: {len(arguments) - index:,}."]
        body += lines
    return body
