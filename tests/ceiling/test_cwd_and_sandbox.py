import itertools

import pytest

from kedi_actors import Profile, ProfileError, current_run, tool
from kedi_actors.testing import ScriptedModel, call
from tests.actors.tools import scripted

LEVELS = ["read-only", "workspace-write", "danger-full-access"]


@tool(risk="read_only")
def where():
    return str(current_run().cwd)


def reporter():
    return ScriptedModel(call("where"), lambda request: request.results[0].text)


def family(parent, child, grandchild=None):
    return scripted(
        Profile("parent", subagents=["child"], max_agents=2, **parent),
        Profile("child", subagents=["grandchild"], tools=[where], model=reporter(), **child),
        Profile("grandchild", model=reporter(), **(grandchild or {})),
    )


async def cwd_of_child(runtime):
    async with runtime.subagents(parent="parent") as agents:
        return (await (await agents.start("child", "Where are you?")).wait()).output


@pytest.fixture
def project(tmp_path):
    for folder in ("project/src", "project-old", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "project/out").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "shortcut").symlink_to(tmp_path / "project/src")
    return (tmp_path / "project").resolve()


@pytest.mark.parametrize("cwd", ["src", "./src/../src/", "{root}/project/src", "{root}/shortcut"])
async def test_a_cwd_that_ends_up_inside_the_parents_is_what_tools_see(project, cwd):
    runtime = family({"cwd": project}, {"cwd": cwd.format(root=project.parent)})
    assert await cwd_of_child(runtime) == str(project / "src")


async def test_a_child_with_no_cwd_inherits_one(project):
    assert await cwd_of_child(family({"cwd": project}, {})) == str(project)


@pytest.mark.parametrize(
    "cwd", ["..", "../project-old", "{root}/project-old", "out", "out/..", "~"]
)
def test_a_cwd_that_escapes_is_refused_when_the_graph_is_built(project, cwd):
    escape = {"cwd": cwd.format(root=project.parent)}
    with pytest.raises(ProfileError, match=r"cwd of 'child' is .* outside"):
        family({"cwd": project}, escape)
    with pytest.raises(ProfileError, match=r"cwd of 'grandchild' is .* outside"):
        family({"cwd": project}, {}, escape)


async def test_with_no_cwd_above_only_an_absolute_one_may_leave_the_process_folder(
    project, monkeypatch
):
    monkeypatch.chdir(project / "src")
    assert await cwd_of_child(family({}, {})) == str(project / "src")
    assert await cwd_of_child(family({}, {"cwd": project})) == str(project)
    with pytest.raises(ProfileError, match="outside"):
        family({}, {"cwd": ".."})


async def test_the_cwd_is_checked_again_at_each_start_and_a_refusal_costs_nothing(project):
    async with family({"cwd": project}, {"cwd": "later"}).subagents(parent="parent") as agents:
        with pytest.raises(ProfileError, match="not a folder"):
            await agents.start("child", "Work.")
        (project / "later").symlink_to(project / "out")
        with pytest.raises(ProfileError, match="outside"):
            await agents.start("child", "Work.")
        (project / "later").unlink()
        (project / "later").mkdir()
        for _ in range(2):
            await (await agents.start("child", "Work.")).wait()


@pytest.mark.parametrize(("above", "below"), list(itertools.product(LEVELS, LEVELS)))
def test_a_sandbox_only_narrows_even_through_a_profile_that_names_none(above, below):
    if LEVELS.index(below) > LEVELS.index(above):
        with pytest.raises(ProfileError, match=f"'{below}', wider than the '{above}'"):
            family({"sandbox": above}, {}, {"sandbox": below})
    else:
        assert family({"sandbox": above}, {}, {"sandbox": below}).statistics().tasks == ()


@pytest.mark.parametrize("wider", [{"cwd": ".."}, {"sandbox": "workspace-write"}])
async def test_a_run_that_a_tool_starts_on_another_runtime_is_under_the_same_ceiling(
    project, wider
):
    inner = scripted(Profile("inner", model=ScriptedModel("Out."), **wider))

    @tool(risk="read_only")
    async def consult():
        return (await inner.run("inner", "Work.")).output

    model = ScriptedModel(call("consult"), lambda request: request.results[0].text)
    outer = Profile("outer", model=model, tools=[consult], cwd=project, sandbox="read-only")
    assert "ProfileError" in (await scripted(outer).run("outer", "Work.")).output


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"sandbox": "read_only"}, "one of read-only, workspace-write"),
        ({"cwd": 3}, "the path of a folder"),
        ({"cwd": ""}, "the path of a folder"),
        ({"settings": {"sandbox": "read-only"}}, "Pass sandbox= to the Profile"),
    ],
)
def test_a_bad_value_is_refused(options, complaint):
    with pytest.raises(ProfileError, match=complaint):
        Profile("worker", **options)


def test_a_cwd_in_the_home_of_an_unknown_user_is_named():
    with pytest.raises(ProfileError, match="'~no-such-user/work', but no such home"):
        scripted(Profile("a", cwd="~no-such-user/work"))
