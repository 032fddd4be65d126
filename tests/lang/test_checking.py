"""Mistakes are found before anything runs, and the error shows where."""

import subprocess
import sys

import pytest

from kedi_actors import ProfileError, ProgramError, compile_program
from kedi_actors.testing import ScriptedModel
from tests.lang.fixtures import TEAM, compiled, refusal

JOB = f"{TEAM}> task [job]: scout:\n    >> Find [paths: list[str]].\n"
DONE = f"{JOB}> await [found]: job\n"
PROCESS = f"{JOB}> task_group:\n  > await [found]: job\n  > process:\n    "

# In each source, `§` marks where the caret belongs.
MISTAKES = [
    ("§# only a comment", "is empty"),
    ("§hello", "isn't a statement"),
    ("> §modle: x", "Did you mean 'model'?"),
    ("> model §x", "colon is missing"),
    ("> model: a §b", "Nothing may follow"),
    ("§> system: Be brief.", "belongs to a profile"),
    ("§###\nnever closed", "never ends"),
    ("> profile: a:\n    > model: x\n  §> system: y", "indented less"),
    ("> profile: a:\n  > model: x\n    §> system: y", "takes no block"),
    ("> profile: a:\n  > system: y\n    §> model: x", "can't be nested"),
    ("> profile: a:\n  §>> Hello", "only its settings"),
    ("> profile: a:\n  > system: x\n  §> instructions: y", "repeats '> system:' on line 2"),
    ("> profile: a:\n> profile: §a:", "already declares"),
    ("> profile: §9a:", "can't name a profile"),
    ("> profile: a:\n  > max_agents: §many", "whole number"),
    ("> profile: a:\n  > max_agents: §0", "at least 1"),
    ("> profile: a:\n  > workflow: §parallel", "workflow must be"),
    ("> profile: a:\n  > model: m\n  > agent: §pydantik", "Did you mean 'pydantic'?"),
    ("> profile: scout:\n> profile: a:\n  > subagent: §scuot", "Did you mean 'scout'?"),
    ("> profile: a:\n  > subagent: §b\n> profile: b:\n  > subagent: a", "cycle"),
    ("> profile: a:\n  > system: About §<topic>\n= <topic>", "nothing is substituted"),
    ("> use: §search", "runtime_globals"),
    ("> profile: a:\n> profile: b:\n  > use: §a", "> subagent: a"),
    (f"{TEAM}> use: §scout", "already uses 'chief'"),
    ("> profile: a:\n>> Hello\n> use: §a", "Move it above"),
    (">>§", "prompt is missing"),
    (">> It is [n: §integer]", "not a type"),
    (">> It is [n: §dict[int, str]]", "This type isn't supported"),
    (">> It is [n: Literal[§yes]]", "in quotes"),
    (">> It is §[n: list[str]", "isn't well formed"),
    (">> [a] and [§a]", "captured twice"),
    (">> About §<a.b>", "<`name.field`>"),
    ("[raw] << It is [§n]", "can't hold a capture"),
    ("> show: <§a>\n[a] = 1", "read before line 2"),
    ("= 1\n§> show: 2", "never runs"),
    ("> profile: a:\n§> task [j]: a:\n  >> Go.", "uses none"),
    (f"{TEAM}> task [j]: §chief:\n  >> Go.", "not a subagent"),
    (f"{TEAM}> task [§j]: scout:\n  >> Go.", "never awaited"),
    (f"{TEAM}§> task: scout:\n  >> Go.", "no name"),
    (f"{JOB}> task [§job]: scout:\n  >> Go.", "still names"),
    (f"{JOB}> await [r]: §jbo", "Did you mean 'job'?"),
    (f"{JOB}> show: <§job>", "a task, not a value"),
    (f"{JOB}§> send: job:", "takes one >> template"),
    (f"{JOB}> send: job:\n  >> And [§more].", "can't hold a capture"),
    (f"{JOB}> send: job:\n  >> One.\n  §>> Two.", "takes one >> template"),
    (f"{JOB}> interrupt: job:\n  >> One.\n  §> model: x", "takes one >> template"),
    (f"{JOB}> interrupt: job:\n  >> One.\n    §> model: x", "can't be nested"),
    (f"{DONE}> send: §job:\n  >> Late.", "task_finished"),
    (f"{DONE}= <`found.output.§path`>", "Did you mean 'paths'?"),
    (f"{DONE}= <`found.§paths`>", ".output.paths"),
    (f"{DONE}= <`found.output.paths[0].§upper`>", "type str has no"),
    ("= <`'é'.§__class__`>", "private"),
    ("= <§_secret>", "private"),
    ("= <`§open('x')`>", "can't call a function"),
    ("= <`a[§b + 1]`>", "can't run Python"),
    ("= `§f'{a}'`", "can't run Python"),
    ("= `§[x for x in a]`", "can't run Python"),
    ("§@greet(name):\n  = hi", "Procedures aren't supported"),
    (">> Hello\n§@greet(name):\n  = hi", "Procedures aren't supported"),
    ("§> import: tools", "Modules aren't supported"),
    (">> Hello\n§```\nprint(1)\n```", "Python blocks aren't supported"),
    ("[a] = §```\n  1\n  ```", "Python blocks aren't supported"),
    ("> profile: a:\n  §~Person(name)", "Define it at the top level"),
    ("§~Person", "This record type isn't well formed"),
    ("§~Person()", "has no fields"),
    ("§~Person(name,\nage)", "is never closed"),
    ("~Person(name) §age", "Nothing may follow"),
    ("~Person(name, §name)", "two fields named 'name'"),
    ("~Person(age: int §= 3)", "Defaults for fields aren't supported"),
    ("~Person(age:§)", "The type is missing"),
    ("~Node(next: §Node | None)", "only the records above it"),
    ("~A(x)\n~§A(y)", "Line 1 already defines 'A'"),
    ("~§list(x)", "'list' is built in"),
    (
        "~A0(x)\n"
        + "".join(f"~{'§' * (n == 9)}A{n}(a: A{n - 1}, b: A{n - 1})\n" for n in range(1, 10)),
        "1,000 fields",
    ),
    (
        "~A0(x)\n" + "".join(f"~{'§' * (n == 16)}A{n}(a: list[A{n - 1}])\n" for n in range(1, 17)),
        "16 levels",
    ),
    ("~Stop(name)\n>> [all: list[Stop]]\n= `all[0].§nam`", "Did you mean 'name'?"),
    ("~Stop(name)\n> profile: a:\n  > output: §Stpo", "Did you mean 'Stop'?"),
    (
        "~Stop(name)\n> profile: a:\n  > output: Stop\n> use: a\n[r] << Go.\n= `r.§x`",
        "no field 'x'",
    ),
    ("> profile: a:\n  > effort: §hard", "effort must be one of minimal"),
    ("> profile: a:\n  §> skills: enabled", "'> skills: ./skills'"),
    ("§> skills: enabled", "In a profile, name the folder"),
    ("> budget:\n  §tool_calls_limit: 3", "Did you mean 'tool_attempt_limit'?"),
    ("> budget:\n  §request_limit: 0", "request_limit must be a whole number"),
    ("> profile: a:\n  §> budget:\n    request_limit: 1", "covers the whole program"),
    (f"{JOB}> task_group:§", "indent '> await' lines below it"),
    (f"{JOB}> task_group:\n  §> show: x", "holds only '> await' lines"),
    (f"{DONE}§> process:\n  > show: x", "belongs to no '> await'"),
    (f"{JOB}> task_group:\n  > await: job\n    §> process:", "at the same indent"),
    (f"{PROCESS}> show: x\n  §> process:\n    > show: y", "straight after its '> await'"),
    (f"{PROCESS}§= <found>", "can't end the program"),
    (f"{PROCESS}§> model: offline", "is not a step"),
    (f"{PROCESS}[mine] = x\n= <§mine>", "only that '> process:' block can read it"),
    (f"{PROCESS}> task [§more]: scout:\n      >> Go.\n> await: more", "never awaited in its"),
    (f"{PROCESS}> show: x\n> send: §job:\n  >> More.", "'job' has been awaited"),
]


@pytest.mark.parametrize(("marked", "advice"), MISTAKES, ids=[advice for _, advice in MISTAKES])
def test_a_mistake_is_pointed_at(marked, advice):
    before = marked.partition("§")[0].split("\n")
    message = refusal(marked.replace("§", ""))
    assert message.startswith(f"<program>:{len(before)}:{len(before[-1]) + 1}: ")
    assert advice in message


def test_the_caret_allows_for_tabs_wide_letters_and_escape_codes():
    assert refusal(">> Hello\n\t茶\x1b is [n: flot]").split("\n")[:3] == [
        "<program>:2:12: 'flot' is not a type that can be used here.",
        "  2 |     茶\\x1b is [n: flot]",
        "    |                   ^",
    ]


def test_more_tasks_than_max_agents_allows_are_refused():
    source = DONE.replace("> use", "    > max_agents: 1\n> use") + "> task [b]: scout:\n  >> Go."
    assert "This is task 2, and max_agents lets 'chief' start 1" in refusal(source)


def test_a_bad_option_from_python_is_not_blamed_on_the_file():
    with pytest.raises(ProfileError, match="cleanup_timeout"):
        compiled(TEAM, cleanup_timeout=-1)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({}, "2:9: 'topic' has no value"),
        ({"topic": "a", "topik": "b"}, "no input named 'topik'. Did you mean 'topic'"),
        ({"topic": object()}, "isn't plain data"),
    ],
)
async def test_variables_are_checked_before_any_model_call(variables, message):
    model = ScriptedModel("Hello.")
    program = compiled(">> Hello.\n>> And <topic>?", model)
    with pytest.raises(ProgramError, match=message):
        await program.run_program(**variables)
    assert (program._inputs, model.requests) == (("topic",), [])


async def test_a_model_that_a_later_step_cant_use_is_found_before_the_first_call():
    model = ScriptedModel("Hello.")
    source = TEAM.replace("> system: scout", "> model: unheard-of") + ">> Hello."
    with pytest.raises(ProgramError, match=r"2:14: .*unheard-of"):
        await compiled(source, model).run_program()
    assert not model.requests


def test_a_path_is_not_taken_for_source(tmp_path):
    with pytest.raises(ProgramError, match="read_text"):
        compile_program(tmp_path)


def test_importing_the_language_loads_no_heavy_library():
    code = "import sys, kedi_actors; print({'pydantic', 'pydantic_ai', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
