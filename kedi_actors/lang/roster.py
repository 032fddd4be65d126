"""A script's profiles as `Profile`s, and the way back from a refusal to the line at fault."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import attrs

from kedi_actors.errors import CapabilityError, ProfileError
from kedi_actors.lang.directives import Entry
from kedi_actors.lang.parser import Declaration, Script
from kedi_actors.lang.servers import outline, servers_of
from kedi_actors.lang.span import Span
from kedi_actors.lang.steps import Ask, Start, walk
from kedi_actors.policy.graph import suggest
from kedi_actors.policy.limits import RunBudget
from kedi_actors.policy.profile import Profile
from kedi_actors.runtime.backends import installed


class Roster:
    def __init__(self, script: Script, host: Mapping[str, object], model: object) -> None:
        """`host` holds tools, handlers and adapters, and `model` overrides every profile's."""
        self._host, self._model = host, model
        self._declarations: dict[str, Declaration] = {}
        for declaration in script.profiles:
            first = self._declarations.setdefault(declaration.name, declaration)
            if first is not declaration:
                raise declaration.at.error(
                    f"Line {first.at.number} already declares {first.name!r}.", "Rename one."
                )
        self._names = list(self._declarations)
        self.used = self._find_used(script)
        self.lead = self.used or self._add_default(script)
        """The profile that the program runs as: the used one, or else a default."""
        self.budget = next((e for e in script.entries if e.setting.field == "budget"), None)
        self.profiles: dict[str, Profile] = {}
        for declaration in list(self._declarations.values()):
            self._add(declaration, [entry for entry in script.entries if entry is not self.budget])

    @property
    def declared(self) -> tuple[Profile, ...]:
        return tuple(self.profiles[name] for name in self._names)

    def _find_used(self, script: Script) -> str | None:
        uses = [entry for entry in script.entries if self._is_profile(entry)]
        if not uses:
            return None
        if len(uses) > 1:
            raise uses[1].at.error(
                f"The program already uses {uses[0].value!r}, and it runs as one profile.",
                "Make the other one its '> subagent:', and start that with '> task'.",
            )
        for step in walk(script.steps):
            if isinstance(step, Ask | Start) and step.at.number < uses[0].at.number:
                raise uses[0].at.error(
                    f"This comes after line {step.at.number}, which already needs a profile.",
                    "Move it above that line.",
                )
        return str(uses[0].value)

    def _is_profile(self, entry: Entry) -> bool:
        return entry.directive.keyword == "use" and entry.value in self._names

    def _add_default(self, script: Script) -> str | None:
        places = [step.at for step in walk(script.steps) if isinstance(step, Ask)]
        places += [entry.at for entry in script.entries if entry.setting.field == "tools"]
        if not places:
            return None
        name = "main"
        while name in self._declarations:
            name += "_"
        self._declarations[name] = Declaration(places[0], name, "", [])
        return name

    def _add(self, declaration: Declaration, top_level: list[Entry]) -> None:
        name = declaration.name
        # The top level comes first, so that a profile's own settings replace it.
        entries = [
            entry
            for entry in top_level
            if not self._is_profile(entry) and (name == self.lead or not entry.setting.repeats)
        ] + declaration.entries
        self._declarations[name] = attrs.evolve(declaration, entries=entries)
        fields: dict[str, Any] = {"description": declaration.description}
        for entry in entries:
            field, value = entry.setting.field, self._resolve(entry)
            more = value if isinstance(value, list) else [value]  # A config has many servers.
            fields[field] = [*fields.get(field, ()), *more] if entry.setting.repeats else value
        if self._model is not None:
            fields["model"] = self._model
        if not getattr(fields.get("adapter"), "takes_model", True):
            # A model or an effort for all profiles isn't meant for a remote agent.
            for field in {"model", "effort"} - {e.setting.field for e in declaration.entries}:
                fields.pop(field, None)
        with self.locating(name):
            self.profiles[name] = Profile(name, **fields)

    def _resolve(self, entry: Entry) -> object:
        field, name = entry.setting.field, str(entry.value)
        if field == "subagents" and name not in self._names:
            raise entry.at.error(f"No profile is named {name!r}.", suggest(name, self._names))
        if field == "mcp":
            assert isinstance(entry.value, dict)
            return servers_of(entry.directive.block.span, entry.value, self._host)
        if field == "approval":
            return self._approval(name, entry.at)
        if field == "adapter" and name not in installed():
            return self._host.get(name, name)
        if field != "tools":
            return entry.value
        if callable(tool := self._host.get(name)):
            return tool
        if name in self._names:
            raise entry.at.error(
                f"{name!r} is a profile, and inside a profile '> use:' takes a tool.",
                f"To delegate to it, write: > subagent: {name}",
            )
        known = [*self._names, *(key for key, value in self._host.items() if callable(value))]
        raise entry.at.error(
            f"No profile or tool is named {name!r}.",
            f"{suggest(name, known)} Tools come from compile_program's runtime_globals.",
        )

    def _approval(self, name: str, at: Span) -> object:
        if name in ("allow", "deny"):
            return name
        if callable(handler := self._host.get(name)):
            return handler
        known = ["allow", "deny", *(key for key, value in self._host.items() if callable(value))]
        raise at.error(
            f"No approval policy is named {name!r}.",
            f"{suggest(name, known)} Handlers come from compile_program's runtime_globals.",
        )

    def narrowed(self, budget: object) -> object:
        """The caller's `run_budget`, with each limit of `> budget:` that is lower."""
        if self.budget is None or not isinstance(budget, RunBudget | None):
            return budget
        limits = self.budget.value
        assert isinstance(limits, dict)
        budget = budget or RunBudget()
        lowest = {name: min(most, getattr(budget, name) or most) for name, most in limits.items()}
        return attrs.evolve(budget, **lowest)

    def written(self, name: str, field: str) -> str | None:
        """One of a profile's settings, as the file spells it."""
        entries = reversed(self._declarations[name].entries)
        return next((entry.at.text for entry in entries if entry.setting.field == field), None)

    def servers(self, name: str) -> list[str]:
        """Lines that say what this profile's `> mcp:` blocks would use."""
        blocks = [e.value for e in self._declarations[name].entries if e.setting.field == "mcp"]
        return [
            line for keys in blocks if isinstance(keys, dict) for line in outline(keys, self._host)
        ]

    def below(self, names: list[str]) -> list[str]:
        """These profiles, and all that they can delegate to."""
        found = list(dict.fromkeys(names))
        for name in found:
            found += [child for child in self.profiles[name].subagents if child not in found]
        return found

    @contextmanager
    def locating(self, name: str | None = None) -> Iterator[None]:
        """Turn a refusal of the profile `name`, or of one that it names, into a `ProgramError`."""
        try:
            yield
        except (ProfileError, CapabilityError) as error:
            at = self._blame(str(error), name)
            if at is None:  # It is about an option from Python, and not about the file.
                raise
            raise at.refusal(error) from error

    def _blame(self, message: str, name: str | None) -> Span | None:
        """Refusals carry no structure, so this goes by the profile and setting that they quote."""
        if cycle := re.search(r"(\S+) -> ([\w-]+)", "" if name else message):
            name, message = cycle[1], repr(cycle[2])
        quoted = re.findall(r"'([^'\s]+)'", message)
        name = name or next((each for each in quoted if each in self._declarations), None)
        if name not in self._declarations:
            return None
        declaration = self._declarations[name]
        entries = declaration.entries[::-1]
        # A path may hold spaces, so it is looked for whole.
        suspects = [e.at for e in entries if isinstance(e.value, str) and repr(e.value) in message]
        suspects += [e.at for e in entries if re.search(rf"\b{e.setting.field}\b", message)]
        return suspects[0] if suspects else declaration.at
