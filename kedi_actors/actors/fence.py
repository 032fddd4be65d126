"""The fence: the one flag that stops a superseded attempt from starting anything."""

import attrs

from kedi_actors.errors import ScopeClosed


@attrs.define(eq=False)
class Fence:
    """Raised once, from Trio. Any thread may read it."""

    run_id: str
    cause: str | None = None
    """Why it was raised, worded to follow "because"."""

    def check(self) -> None:
        if self.cause:
            raise ScopeClosed(
                f"This attempt of {self.run_id} can't start anything more, because {self.cause}. "
                "Let the tool return or raise."
            )
