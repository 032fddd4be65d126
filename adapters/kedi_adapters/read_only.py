"""The option that marks some tools of an application's own agent as only reading."""

from collections.abc import Iterable

from kedi_actors import ProfileError


def tool_names(read_only: Iterable[str], agent: object) -> frozenset[str]:
    names = frozenset(read_only)
    if isinstance(read_only, str) or not all(isinstance(name, str) for name in names):
        raise ProfileError('read_only takes the names of tools. Write read_only=["search"].')
    if names and agent is None:
        raise ProfileError("read_only names the tools of agent=. Use @tool(risk=...) for others.")
    return names
