"""Workflows can't nest. The graph is checked ahead, but a tool's scope shows only at a start."""

from pathlib import Path

from kedi_actors.actors.attempt import current_attempt
from kedi_actors.actors.services import Services
from kedi_actors.errors import ProfileError


class NestingCheck:
    """A `ToolSource` with no tools, since sources are asked before each start and may refuse it."""

    async def tools(self, services: Services, cwd: Path | None) -> tuple[()]:
        starter = current_attempt.get()
        for attempt in starter.lineage() if starter else ():
            if attempt.task.role.profile.workflow == "dynamic":
                raise ProfileError(
                    f"Dynamic workflows can't nest, and this would run beneath {attempt.task}. "
                    'Give one of them workflow="delegate".'
                )
        return ()
