"""The description at the top of a SKILL.md."""

import re

import yaml

from kedi_actors import text

DESCRIPTION_BYTES = 4 * 1024

_FRONT_MATTER = re.compile(r"\s*+---[ \t]*+\n(.*?)^---[ \t]*+$", re.DOTALL | re.MULTILINE)
_DESCRIPTION = re.compile(r"^description[ \t]*:(.*(?:\n++[ \t].*)*)", re.MULTILINE)


def description_of(document: str) -> str:
    """On one line, and empty if there is none."""
    front = _FRONT_MATTER.match(document)
    # Only this entry is parsed, so that a slip in another one doesn't cost the skill its purpose.
    entry = front and _DESCRIPTION.search(front[1])
    if not entry:
        return ""
    written = text.head(entry[1], 2 * DESCRIPTION_BYTES)
    try:
        value = yaml.load(f"description:{written}", yaml.BaseLoader)["description"]
    except (yaml.YAMLError, RecursionError, TypeError, KeyError):
        value = None
    # People write prose here, and "Use when: ..." isn't YAML.
    return text.shorten(
        " ".join((value if isinstance(value, str) else written).split()), DESCRIPTION_BYTES
    )
