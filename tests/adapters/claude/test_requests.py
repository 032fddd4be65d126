import attrs
import pytest

from kedi_actors import BudgetExceeded, SubagentUsageLimits
from tests.model_server import Call, Status


async def test_claude_codes_own_retry_is_counted_and_held_to_the_limit(scenario):
    script = scenario.profile("reviewer", Status(400), limits=SubagentUsageLimits(request_limit=1))
    with pytest.raises(BudgetExceeded, match="request_limit=1"):
        await scenario.run("reviewer")
    assert len(script.requests) == 1


async def test_an_empty_answer_is_not_asked_for_again(scenario):
    script = scenario.profile("reviewer", "")
    assert (await scenario.run("reviewer")).output == ""
    assert len(script.requests) == 1


async def test_reading_a_long_file_makes_no_request_of_its_own(scenario, project):
    (project / "long.txt").write_text("some words on a line\n" * 9000)
    scenario.profile("reviewer", Call("Read", file_path="long.txt"), "Fine.", cwd=project)
    usage = attrs.asdict((await scenario.run("reviewer")).usage)
    assert (usage["requests"], usage["tool_calls"], len(scenario.server.requests)) == (2, 1, 2)
