"""What runs a local model, such as `offline`, for an adapter whose SDK couldn't."""

import functools

from kedi_actors.bridge.host import Host
from kedi_actors.errors import ProfileError
from kedi_actors.models import driver
from kedi_actors.models.offline import as_local
from kedi_actors.port import Capabilities, Driver, Setup


class StandIn:
    """Keeps that adapter's name and capabilities, so that the same profiles are refused."""

    state_format = driver.STATE_FORMAT
    dump_state = staticmethod(driver.dump_state)
    load_state = staticmethod(driver.load_state)
    needs_stand_in = has_shell = False
    takes_model = True

    def __init__(self, name: str, capabilities: Capabilities, model: object) -> None:
        self.name, self.capabilities, self.model = name, capabilities, model

    def identify(self, model: object) -> None:
        return None

    def max_tools(self, model: object) -> None:
        return None

    async def connect(self, setup: Setup, host: Host) -> Driver:
        model = as_local(setup.model)
        if model is None:
            raise ProfileError(
                f'Profile {setup.profile!r} needs a ScriptedModel or "offline" as its model on the '
                f"scripted adapter, not {setup.model!r}."
            )
        return functools.partial(driver.drive, model, setup.instructions)
