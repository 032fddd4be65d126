"""A file reads the same however it was saved, and nothing but `ProgramError` comes out of it."""

import re
import unicodedata
from contextlib import suppress

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from kedi_actors import ProgramError
from kedi_actors.lang.program import load_program
from kedi_actors.testing import ScriptedAdapter, ScriptedModel, result
from tests.lang.fixtures import compiled, refusal

MENU = """\
# Plans a menu.
> profile: cook:
    ###
    Suggests one dish.
    Knows #vegan food.
    ###
    > system:
        Cook simply.
        \\# Rules
    > max_agents: 2  # plenty
> profile: host:
    > subagent: cook
> use: host
[café] = Çay Evi 茶
> task [dish]: cook:
    >> A dish for <café>
    is [name: str], and
    it is [heat: Literal["mild", "# hot"] | None].
> send: dish:
    >> No nuts.
> await [main]: dish
> show: <`main.output.name`>
= <café>: <`main.output.heat`>
"""

SAVED = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: f"\ufeff{text}",
    "tabs": lambda text: text.replace("    ", "\t"),
    "two spaces": lambda text: text.replace("    ", "  "),
    "no-break spaces": lambda text: text.replace("    ", "\xa0" * 4),
    "all indented": lambda text: re.sub(r"(?m)^", "   ", text),
    "trailing spaces": lambda text: text.replace("\n", " \t\n"),
    "blank lines": lambda text: re.sub(r"(?m)^(?= *[>=\[])", "\n  \n", text),
    "no last newline": str.rstrip,
    "decomposed name": lambda text: text.replace("<café>", unicodedata.normalize("NFD", "<café>")),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
async def test_a_file_reads_the_same_however_it_was_saved(save, tmp_path):
    path, shown = tmp_path / "menu.kedi", []
    path.write_bytes(save(MENU).encode())
    model = ScriptedModel(result({"name": "Soup", "heat": "# hot"}))
    program = load_program(path, model=model, show=shown.append, adapter=ScriptedAdapter())

    assert await program.run_program() == "Çay Evi 茶: # hot"

    (request,), (cook, host) = model.requests, program._declared
    assert request.user_texts[0].startswith("A dish for Çay Evi 茶\nis [name], and\nit is [heat].")
    assert request.instructions == "Cook simply.\n# Rules"
    assert (cook.description, cook.max_agents) == ("Suggests one dish.\nKnows #vegan food.", 2)
    assert (host.subagents, program._used, shown) == (("cook",), "host", ["Soup"])


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r"\<a> \[b] \# c \\ \`", r"<a> [b] # c \ `"),
        (r"C:\new\table", r"C:\new\table"),
        ("bug #42 in C# # not this", "bug #42 in C#"),
        ("1 < 2 > 0, [1], [ ], </p>", "1 < 2 > 0, [1], [ ], </p>"),
        ("run `ls # all` now", "run `ls # all` now"),
        (
            "one\n  two\n\n\n  # aside\n    three\n  \\> show: four",
            "one\ntwo\n\n  three\n> show: four",
        ),
        ("`[1, {'a': None}][1]['a']`", None),
        ("<`[1, 2]`>", [1, 2]),
        ("is <`['é', True]`>", 'is ["é", true]'),
    ],
)
async def test_text_means_what_it_says(written, meant):
    assert await compiled(f"= {written}").run_program() == meant


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le"])
def test_a_file_in_another_encoding_is_refused_with_the_remedy(encoding, tmp_path):
    path = tmp_path / "menu.kedi"
    path.write_text("= café", encoding=encoding)
    with pytest.raises(ProgramError, match=r"(?s)menu.kedi:1:\d.*Save the file as UTF-8"):
        load_program(path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ProgramError, match=r"Can't read .*gone.kedi: No such file"):
        load_program(tmp_path / "gone.kedi")


@pytest.mark.parametrize(
    ("source", "limit"),
    [
        pytest.param("= " + "é" * 600_000, "larger than 1,048,576 bytes", id="size"),
        pytest.param("> show: a\n" * 1001, "more than 1,000 statements", id="statements"),
        pytest.param("= `a" + ".b" * 900 + "`", "16 levels", id="attributes"),
        pytest.param("= `" + "-" * 1990 + "1`", "16 levels", id="signs"),
        pytest.param(">> [a: " + "list[" * 17 + "int" + "]" * 18, "16 levels", id="type"),
        pytest.param("= `" + "1" * 5000 + "`", "2,000 characters", id="length"),
    ],
)
def test_size_and_nesting_have_limits(source, limit):
    message = refusal(source)
    assert limit in message
    assert len(message) < 1000


PIECES = [
    *re.findall(r"\w+|\s+|\S", MENU),
    *[
        "\n",
        "\n\t",
        "\r",
        "\\",
        "`",
        "<`",
        "`>",
        "<<",
        "###",
        "'",
        "(",
        ")",
        "{",
        "}",
        "-",
        "1e999",
    ],
    *["list[", "dict[str,", "Literal[", "None", "> interrupt: ", "> model: ", "> agent: ", "²"],
    *["\0", "\ud800", "\x1b", "\u2028", "\x0c", "ﬁ", "_", "@", "*", "b''", "...", "0x"],
]
noise = st.lists(st.sampled_from(PIECES) | st.characters(), max_size=8).map("".join)


@st.composite
def damaged(draw):
    text = MENU
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(noise) + text[start + draw(st.integers(0, 12)) :]
    return text


@seed(3)
@settings(max_examples=400, deadline=None, database=None)
@given(damaged() | noise | noise.map("= <`{}`>".format) | noise.map(">> [a: {}]".format))
@pytest.mark.filterwarnings("ignore:.*hard cap")
def test_any_text_compiles_or_gets_a_located_error(source):
    with suppress(ProgramError):
        compiled(source)
        return
    heading, line, caret, *suggestion = refusal(source).split("\n")
    assert re.match(r"<program>:\d+:\d+: ", heading)
    assert caret.endswith("^")
    assert suggestion
    assert "\x1b" not in line
