"""Which of a server's tools a model is offered, under what names, and in what shape."""

import jsonschema
import pytest

from kedi_actors import ApprovalDecision, KediRuntime, Profile, ProfileError
from kedi_actors.testing import call
from kedi_actors.tools.mcp.parameters import flatten
from tests.api.profiles import scripted
from tests.mcp.fixtures import plain, play, results, user

AS_A_TASK = {"name": "research", "execution": {"taskSupport": "required"}}


async def offered(server):
    profile = user(server)
    await scripted(profile).run("a", "Go.")
    return profile.model.requests[0].tools


async def test_a_server_on_an_old_sdk_is_sent_nothing_that_it_would_die_of():
    old = plain("ping", script={"protocolVersion": "2024-11-05", "label": "old"})
    assert (await play(old, call("ping")))[0].text == "old ping"


async def test_only_the_picked_tools_are_offered_and_only_the_read_only_ones_run_unasked():
    picks = {"name": "my files", "tools": ["a.read", "write"], "read_only": ["a.read"]}
    server = plain("a.read", "write", "erase", script={"label": "ran"}, **picks)
    steps = [call("my_files_a_read"), call("my_files_write"), call("my_files_erase")]
    read, write, erase = await play(server, steps, approval=None)
    assert read.text == "ran a.read"
    assert "it is mutating" in write.text and "There is no tool named" in erase.text


@pytest.mark.parametrize(
    ("picks", "problem"),
    [
        ({"tools": ["raed"]}, "has no tool named 'raed'. Did you mean 'read'?"),
        ({"read_only": ["raed"]}, "has no tool named 'raed'"),
        ({"tools": ["research"]}, "can't be offered.*MCP task"),
    ],
)
async def test_picking_a_tool_that_is_not_there_refuses_the_start(picks, problem):
    with pytest.raises(ProfileError, match=problem):
        await play(plain("read", AS_A_TASK, **picks))


async def test_a_tool_that_needs_a_missing_feature_is_not_offered(caplog):
    assert list(await offered(plain("read", AS_A_TASK, tools=["read"]))) == ["read"]
    assert not caplog.text
    assert list(await offered(plain("read", AS_A_TASK))) == ["read"]
    assert "Left out 'research'" in caplog.text


async def test_profiles_that_pick_different_tools_share_one_process():
    reader = user(plain("read", "write", tools=["read"], read_only=True), call("read"))
    writer = user(plain("read", "write"), call("read"), name="b")
    async with scripted(reader, writer) as runtime:
        await runtime.run("a", "Go.")
        await runtime.run("b", "Go.")
    assert results(reader)[0].text == results(writer)[0].text


async def test_two_servers_with_the_same_tool_both_work_and_neither_keeps_the_name():
    servers = [plain("ping", own, script={"label": own}) for own in ("live", "test")]
    said = await play(servers, [call("mcp1_ping"), call("mcp2_ping"), call("test"), call("ping")])
    assert [result.text for result in said[:3]] == ["live ping", "test ping", "test test"]
    assert said[3].is_error


async def test_every_handler_sees_the_server_and_its_hints_also_after_an_edit():
    asked = []

    def edit(request):
        asked.append((request.tool_name, request.server, request.hints))
        return ApprovalDecision.edit({"gently": True})

    server = plain({"name": "erase", "annotations": {"destructiveHint": True}}, name="db")
    child = user(server, call("db_erase"), approval=lambda request: edit(request))
    runtime = scripted(Profile("lead", subagents=["a"], approval=edit), child)
    async with runtime.subagents("lead") as agents:
        await (await agents.start("a", "Go.")).wait()
    assert asked == [("db_erase", "db", {"destructiveHint": True})] * 2


async def test_a_servers_instructions_reach_the_model_once():
    server = plain("a", "b", "c", script={"instructions": "Lock first."}, tools=["b", "c"])
    first, second = (await offered(server)).values()
    assert first.description == "Instructions from the server of b, c:\nLock first."
    assert second.description == ""


async def test_more_tools_than_the_provider_takes_refuses_the_start(server):
    # The runtime adds one to page through results, and one for the typed result.
    profile = Profile("a", model="openai-chat:test", mcp=[plain(*(f"t{n}" for n in range(127)))])
    with pytest.raises(ProfileError, match=r"129 tools.*takes 128.*McpServer\(tools="):
        await KediRuntime([profile], adapter="direct").run("a", "Go.", output_type=int)
    assert not server.requests


TEXT = {"type": "string"}
BY_ID = {"properties": {"by": {"const": "id"}, "id": TEXT}, "required": ["by", "id"]}
BY_NAME = {"properties": {"by": {"const": "name"}, "name": TEXT}, "required": ["by"]}


@pytest.mark.parametrize("root", [{"type": "object"}, {}])
@pytest.mark.parametrize("choice", ["anyOf", "oneOf"])
async def test_a_choice_at_the_root_is_shown_flat_and_still_enforced(choice, root):
    schema = root | {choice: [BY_ID, {"$ref": "#/$defs/named"}], "$defs": {"named": BY_NAME}}
    steps = [call("find", by="id", id="7"), call("find", by="id", name="x")]
    profile = user(plain({"name": "find", "inputSchema": schema}), steps)
    await scripted(profile).run("a", "Go.")
    shown = profile.model.requests[0].tools["find"]
    assert shown.parameters == {
        "type": "object",
        "properties": {
            "by": {"anyOf": [{"const": "id"}, {"const": "name"}]},
            "id": TEXT,
            "name": TEXT,
        },
        "required": ["by"],
        "$defs": {"named": BY_NAME},
    }
    assert '(by="id", id) or (by="name", optional name)' in shown.description
    assert [result.is_error for result in results(profile)] == [False, True]


def test_all_of_is_merged_and_a_reference_into_a_branch_still_resolves():
    again = {"properties": {"other": {"$ref": "#/allOf/0/properties/id"}}, "required": ["other"]}
    flat, _ = flatten({"allOf": [BY_ID, again]})
    assert "allOf" not in flat and flat["required"] == ["by", "id", "other"]
    fits = jsonschema.Draft202012Validator(flat).is_valid
    assert [fits({"by": "id", "id": "1", "other": other}) for other in ("2", 2)] == [True, False]
