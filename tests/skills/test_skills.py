import json
import os
import threading

import pytest

from kedi_actors import ApprovalDecision, CapabilityError, Profile, ProfileError
from kedi_actors.testing import ScriptedAdapter, ScriptedModel, call
from kedi_actors.tools.skills import shelf
from tests.api.profiles import adapter_without, agent, delegate, scripted, team

SKILL = "---\nname: pdf\ndescription: Fill in forms.\n---\nUse the template.\n"


def write(path, content=SKILL):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.fixture
def skills(tmp_path):
    write(tmp_path / "skills/pdf/SKILL.md")
    return tmp_path / "skills"


async def play(folders, *calls, **options):
    profile = agent("a", list(calls), "Done.", skills=folders, **options)
    await scripted(profile).run("a", "Go.")
    return profile.model.requests[1].results


async def listed(*folders):
    [result] = await play(folders, call("list_skills"))
    return {row.pop("name"): row for row in map(json.loads, result.text.splitlines())}


def read(path="SKILL.md", name="pdf"):
    return call("read_skill", name=name, path=path)


async def test_a_skill_is_listed_then_read_with_the_files_beside_it(skills):
    write(skills / "pdf/notes/form.txt", "Name:\r\n")
    write(skills / "README.md")
    assert await listed(skills) == {"pdf": {"description": "Fill in forms."}}
    main, form = await play([skills], call("read_skill", name="pdf"), read("notes/form.txt"))
    assert main.text == f'{SKILL}\nOther files of this skill: ["notes/form.txt"]'
    assert form.text == "Name:\n"


@pytest.mark.parametrize(
    ("saved", "description"),
    [
        ("\ufeff" + SKILL.replace("\n", "\r\n"), "Fill in forms."),
        (
            "\n--- \ndescription: Use when: a form\n  comes in.\nname: x\n---",
            "Use when: a form comes in.",
        ),
        ("---\ndescription: >-\n  Two\n\n  lines.\nname: [\n---\n", "Two lines."),
        ('---\ndescription: "Say \\"no\\": twice"\n---\n', 'Say "no": twice'),
        ("---\ndescription: [beta] no\n---\n", "[beta] no"),
        ("---\ndescription: no\n---\n", "no"),
        ("# No front matter\ndescription: prose\n", ""),
    ],
)
async def test_a_description_is_read_as_people_save_it(skills, saved, description):
    write(skills / "pdf/SKILL.md", saved)
    assert await listed(skills) == {"pdf": {"description": description}}


async def test_there_is_no_way_out_of_a_skill(skills, tmp_path):
    write(secret := tmp_path / "private/SKILL.md", "---\ndescription: hunter2\n---")
    write(skills / "loose.txt", "hunter2")
    (skills / "pdf/link").symlink_to(secret)
    (skills / "pdf/door").symlink_to(secret.parent)
    paths = ["../loose.txt", "../../private/SKILL.md", str(secret), "link", "door/SKILL.md", "\0"]
    names = ["../private", str(secret.parent), "."]
    results = await play([skills], *map(read, paths), *(read(name=name) for name in names))
    assert all(result.is_error and "hunter2" not in result.text for result in results)


async def test_what_is_not_a_small_text_file_is_refused_at_once(skills):
    os.mkfifo(skills / "pdf/pipe")
    write(skills / "pdf/big", "x" * (256 * 1024 + 1))
    write(skills / "pdf/picture", b"\x89PNG\0")
    problems = {
        "pipe": "not a regular file",
        "big": "over 256 KiB",
        "picture": "not UTF-8 text",
        ".": "Is a directory",
        "absent": "No such file",
    }
    results = await play([skills], *map(read, problems))
    for problem, result in zip(problems.values(), results, strict=True):
        assert result.is_error and problem in result.text


async def test_a_child_sees_only_its_own(skills, tmp_path):
    write(tmp_path / "others/tax/SKILL.md")
    child = agent("child", [call("list_skills"), read()], "Done.", skills=[tmp_path / "others"])
    plain = agent("plain", "Done.")
    steps = [[delegate("child"), delegate("plain")], "Done."]
    await team(child, plain, steps=steps, lead={"skills": [skills]})[0].run("lead", "Go.")
    own, parents = child.model.requests[1].results
    assert json.loads(own.text)["name"] == "tax"
    assert "no skill named 'pdf'" in parents.text
    assert "read_skill" not in plain.model.requests[0].tools


async def test_the_first_folder_wins_a_name(skills, tmp_path):
    write(tmp_path / "mine/pdf/SKILL.md", "---\ndescription: Mine.\n---")
    assert await listed(tmp_path / "mine", skills) == {"pdf": {"description": "Mine."}}


async def test_reading_passes_approval_as_read_only(skills):
    [result] = await play([skills], read(), approval=lambda ask: ApprovalDecision.deny(ask.risk))
    assert result.text.endswith("refused it: read_only")


async def test_files_are_read_off_trios_thread(skills, monkeypatch):
    monkeypatch.setattr(shelf, "read_text", lambda *_: str(threading.get_ident()))
    [result] = await play([skills], read())
    assert int(result.text) != threading.get_ident()


def test_a_wrong_folder_or_adapter_is_refused_when_the_runtime_is_built(skills):
    with pytest.raises(ProfileError, match=r"Write skills=\[...\]"):
        Profile("a", skills=skills)
    with pytest.raises(ProfileError, match="absent' in skills is not a folder"):
        scripted(Profile("a", skills=[skills / "absent"]))
    with pytest.raises(ProfileError, match="is one skill"):
        scripted(Profile("a", skills=[skills / "pdf"]))
    with pytest.raises(CapabilityError, match="read skills"):
        scripted(Profile("a", skills=[skills], adapter=adapter_without("supports_tools")))


async def test_a_folder_that_has_gone_is_reported_without_its_path(skills):
    profile = agent("a", call("list_skills"), "Done.", skills=[skills])
    runtime = scripted(profile)
    skills.rename(skills.with_name("moved"))
    await runtime.run("a", "Go.")
    [result] = profile.model.requests[1].results
    assert "folder of skills can't be read" in result.text and str(skills) not in result.text


async def instructions(folders):
    profile = Profile("a", instructions="Be brief.", model=ScriptedModel("Done."), skills=folders)
    await scripted(profile).run("a", "Go.")
    return profile.model.requests[0].instructions


async def test_names_and_descriptions_follow_the_instructions(skills):
    own, _, how, listing = (await instructions([skills])).splitlines()
    assert own == "Be brief." and "read_skill" in how
    assert json.loads(listing) == {"name": "pdf", "description": "Fill in forms."}


async def test_many_skills_do_not_crowd_out_the_task(skills):
    for n in range(40):
        write(skills / f"s{n}/SKILL.md", f"---\ndescription: {'x' * 1000}\n---")
    shown = await instructions([skills])
    assert len(shown) < 33 * 1024 and shown.endswith("…and 9 more.")
    assert len(await listed(skills)) == 41


async def test_a_folder_with_no_skill_is_reported_and_adds_nothing(tmp_path, caplog):
    write(tmp_path / "group/pdf/SKILL.md")
    assert await instructions([tmp_path]) == "Be brief."
    assert f"{str(tmp_path)!r} in skills holds no skill" in caplog.text


async def test_a_skill_that_is_a_link_is_read_where_it_really_is(skills, tmp_path):
    write(tmp_path / "shared/tidy-2/SKILL.md")
    write(tmp_path / "shared/private.txt", "hunter2")
    (skills / "tidy").symlink_to("../shared/tidy-2")
    main, beside = await play([skills], read(name="tidy"), read("../private.txt", "tidy"))
    assert main.text == SKILL and "leads out" in beside.text
    assert shelf.Shelf([skills], has_shell=True).paths == (skills, tmp_path / "shared/tidy-2")


@pytest.mark.parametrize("path", ["FORMS.md", "References/Forms.MD", "reference/form.md"])
async def test_a_wrong_file_name_gets_the_nearest_one(skills, path):
    write(skills / "pdf/references/forms.md")
    [result] = await play([skills], read(path))
    assert "Did you mean 'references/forms.md'?" in result.text


@pytest.mark.parametrize("has_shell", [True, False])
async def test_only_a_child_with_a_shell_is_told_where_the_scripts_are(skills, has_shell):
    write(skills / "pdf/scripts/fill.py")
    adapter = ScriptedAdapter()
    adapter.has_shell = has_shell
    [result] = await play([skills], read(), adapter=adapter)
    assert (str(skills / "pdf") in result.text) == has_shell
