"""The review example and the programs in the docs, run as a reader would run them."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.model_server import Call, Status

ROOT = Path(__file__).parent.parent
REVIEW = ROOT / "docs/examples/review.py"
TUTORIAL = ROOT / "docs/tutorial.md"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODEL = "anthropic:claude-test"


def python(*arguments):
    command = [sys.executable, *arguments]
    ended = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=100)
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "app.py").write_text("eval(input())\n")
    return folder


@pytest.fixture
def review(monkeypatch, capsys):
    """Run the example in this process, which spares loading the SDKs each time."""
    monkeypatch.syspath_prepend(REVIEW.parent)

    def review(*arguments):
        monkeypatch.setattr(sys, "argv", [str(REVIEW), *map(str, arguments)])
        runpy.run_path(str(REVIEW), run_name="__main__")
        return capsys.readouterr().out

    return review


def answer(*concerns):
    result = {"verdict": "revise", "concerns": concerns}
    return Call("submit_result", task_summary="Reviewed.", final_result=result)


def test_the_review_runs_offline_and_redirects_one_reviewer_mid_tool(project):
    printed = python(REVIEW, project)

    security = re.search(r"security \(revision 1\): \w+\n(.*)", printed)[1]
    assert re.search(r"offline stand-in.*More evidence.*Change of scope.*1 ok, 1 failed", security)
    clarity = re.search(r"clarity \(revision 0\): \w+\n(.*)", printed)[1]
    assert "2 ok, 0 failed" in clarity
    assert "Change of scope" not in clarity
    assert re.search(r"The redirect took \d+\.\d ms", printed)


def test_a_real_model_is_told_of_the_cut_call_and_can_read_again(review, project, server):
    read = Call("read_file", path="app.py")
    security = server.script("for security", read, read, answer("app.py evaluates input"))
    server.script("for clarity", read, answer("app.py has no docstring"))

    printed = review(project, "--model", MODEL)

    _, redirected, last = security.requests
    assert "effects unknown" in redirected.results[0].text
    assert re.search(r"More evidence.*Change of scope", redirected.text, re.DOTALL)
    assert last.results[1].text == "eval(input())\n"
    assert "security (revision 1): revise\n  - app.py evaluates input\n" in printed
    assert "clarity (revision 0): revise\n  - app.py has no docstring\n" in printed
    assert "The redirect took" in printed


def test_a_model_that_uses_no_tool_does_not_hang_the_review(review, project, server):
    server.script("You review", lambda request: answer())

    printed = review(project, "--model", MODEL)

    assert "security (revision 0): revise" in printed
    assert "no tool call to interrupt" in printed


def test_a_model_cannot_drive_the_terminal(review, project, server):
    server.script("You review", lambda request: answer("\x1b[2J\x9b0m\r\n\u202eçok"))

    assert r"  - \x1b[2J\x9b0m\r\n\u202eçok" in review(project, "--model", MODEL)


def test_the_tools_cope_with_a_real_folder_and_stay_inside_it(review, project, server):
    secret = project.parent / "secret.txt"
    (project / ".git").mkdir()
    for path in (secret, project / ".env", project / ".git/config"):
        path.write_text("hunter2")
    (project / "link.txt").symlink_to(secret)
    (project / "up").symlink_to(project.parent)
    os.mkfifo(project / "pipe")
    (project / "huge.log").write_text("x" * 1_000_000)
    (project / "logo.png").write_bytes(b"\x89PNG\0\0")
    (project / "notepad.txt").write_bytes(b"\xef\xbb\xbfone\r\ntwo")
    (project / "vanishes.txt").touch()
    refused = [str(secret), "../secret.txt", "link.txt", "up/secret.txt", ".env", "pipe"]

    def look_everywhere(request):
        (project / "vanishes.txt").unlink()
        return [Call("skim_files"), *(Call("read_file", path=p) for p in ["huge.log", *refused])]

    server.script("for security", answer())
    clarity = server.script("for clarity", look_everywhere, answer())

    review(project, "--model", MODEL)

    skimmed, huge, *others = clarity.requests[1].results
    assert json.loads(skimmed.text) == {
        "app.py": "eval(input())\n",
        "huge.log": "x" * 400 + "\n[cut]",
        "logo.png": "[binary]",
        "notepad.txt": "one\ntwo",
        "vanishes.txt": "[unreadable: No such file or directory]",
    }
    assert huge.text == "x" * 20_000 + "\n[cut]"
    assert ["not under review" in result.text for result in others] == [True] * len(refused)


@pytest.mark.parametrize(
    ("folder", "model", "cause"),
    [
        ("missing", "offline", "No such file"),
        ("project/app.py", "offline", "Not a directory"),
        ("empty", "offline", "no files to review"),
        ("project", MODEL, "ANTHROPIC_API_KEY"),
    ],
)
def test_bad_input_to_the_review_gets_one_line(review, project, folder, model, cause):
    (project.parent / "empty").mkdir()

    with pytest.raises(SystemExit, match=rf"\Aerror: .*{cause}.*\Z"):
        review(project.parent / folder, "--model", model)


def test_a_refusal_by_the_provider_gets_one_line(review, project, server):
    server.script("You review", lambda request: Status(401, message="Bad key.\n\x1b[2J"))

    with pytest.raises(SystemExit, match=r"\Aerror: [ -~]*Bad key[ -~]*\Z"):
        review(project, "--model", MODEL)


def blocks(page):
    """Each Python block, with its output if a text block follows it."""
    block = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
    return block.findall(page.read_text(encoding="utf-8"))


def programs():
    """A Python block is a whole program if it runs a loop."""
    for page in PAGES:
        for source, output in blocks(page):
            if page != TUTORIAL and re.search(r"^(trio|asyncio)\.run\(", source, re.MULTILINE):
                yield pytest.param(source, output, id=page.name)


def test_the_steps_of_the_tutorial_print_what_it_shows(tmp_path, monkeypatch, capsys):
    (module, _), *steps = blocks(TUTORIAL)
    (tmp_path / "outage.py").write_text(module, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    for source, output in steps:
        try:
            exec(source, {})  # In this process, which spares loading the package each time.
        finally:
            sys.modules.pop("outage", None)
        assert capsys.readouterr().out == output


@pytest.mark.parametrize(("source", "output"), list(programs()))
def test_a_program_in_the_docs_prints_what_the_page_shows(source, output):
    printed = python("-c", source)

    assert printed == output or not output


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_within_the_project_leads_somewhere(page):
    for name, anchor in re.findall(r"]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")

    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in readme] == []
