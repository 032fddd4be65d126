"""What code can do, and what its author is told when it's wrong."""

import pytest

from kedi_sandbox import MODULES, CodeError, identifiers, open_pool


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("await echo(value={'é': [1, 2.5, None, True]})", {"é": [1, 2.5, None, True]}),
        ("f = echo\nawait f(value=1)  # Done.\n\n# Really.", 1),
        ("x = 'é'; x, 2;", ["é", 2]),
        ("{\n    'a': 1,\n}", {"a": 1}),
        ("\ufeffx = 1\r\nx == 1\r\n", True),
        ("1  # type: ignore", 1),
        ("x = 1", None),
        ("x: int = 1\nx += 1", None),
        ("for x in [1]:\n    x", None),
        ("# Nothing.", None),
        ("'[...]'", "[...]"),
        ("'return_exceptions=True'", "return_exceptions=True"),
        ('d = {"a=b": 1}\nf"{d["a=b"]}"', "1"),
        ('f"{"#" * 2}"', "##"),
        (
            "import asyncio\nasync def f():\n    return await echo(value=1)\nasyncio.run(f())",
            1,
        ),
        (f"import {', '.join(MODULES)}\nmath.floor(1.5)", 1),
    ],
)
async def test_the_final_expression_is_the_value(host, code, value):
    assert (await host.run(code)).value == value


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("x = = 1", "Expected an expression"),
        ("await echo(1)", "positional"),
        ("await act(how=1)", "Expected `str`"),
        ("await missing()", "`missing`"),
        ("echo(value=1)['a']", "subscript"),
        ("if echo(value=1): pass", "Coroutine"),
        ("import socket", "socket"),
        ("def numbers(): yield 1", "yield"),
        ("await asyncio.gather(echo(value=1), return_exceptions=True)", "catch RuntimeError"),
    ],
)
async def test_a_mistake_is_found_before_any_call_and_shown_with_its_line(host, line, cause):
    refusal = await host.refusal(f"import asyncio\nawait echo(value=0)\n{line}")

    assert f"line 3: {line}\n" in refusal
    assert cause in refusal
    assert host.calls == []


@pytest.mark.parametrize("code", ["", " \n", "x = (", "  1", "'''", "1 +", "\0", "\ud800", ")("])
async def test_what_is_not_python_is_refused(host, code):
    assert await host.refusal(code)


async def test_a_check_knows_nothing_of_earlier_code_or_of_other_stubs(host):
    async with open_pool() as pool:
        for name in "abcdefa":
            await pool.run(f"{name}: int = 1", {}, f"{name}_stub: int")
            for unknown in (name, *{"a_stub", "e_stub"} - {f"{name}_stub"}):
                with pytest.raises(CodeError, match=f"`{unknown}` used when not defined"):
                    await pool.run(unknown, {}, f"{name}_stub: int")


async def test_an_exception_comes_with_the_lines_that_led_to_it_and_what_was_printed(host):
    with pytest.raises(CodeError) as caught:
        await host.run("def first(xs):\n    return xs[0]\nprint('so far')\nfirst([])")

    assert str(caught.value).splitlines() == [
        "line 4: first([])",
        "line 2: return xs[0]",
        "IndexError: list index out of range",
    ]
    assert caught.value.printed == "so far\n"


@pytest.mark.parametrize(
    "value", ["{1}", "b'a'", "float('nan')", "cycle", "lambda: 1", "range(3)", "[echo(value=1)]"]
)
@pytest.mark.parametrize("exit", ["{}", "await echo(value={})"])
async def test_only_json_leaves(host, exit, value):
    refusal = await host.refusal(f"cycle: list = []\ncycle.append(cycle)\n{exit.format(value)}")

    assert "Only JSON values can leave" in refusal
    assert host.calls == []


@pytest.mark.parametrize("forged", ["{1}", "'NaN'", "'1e999'", "'[' * 100_000"])
async def test_replacing_the_encoder_lets_nothing_else_out(host, forged):
    code = f"def sandbox_encode(value):\n    return {forged}\n1"

    assert "is not JSON" in await host.refusal(code)


@pytest.mark.parametrize("how", ["object", "nan", "set"])
async def test_only_json_enters(host, how):
    assert "RuntimeError: The result of act is not JSON" in await host.refusal(
        f"await act(how={how!r})"
    )


@pytest.mark.parametrize(
    ("code", "limits", "told"),
    [
        ("while True: pass", {"seconds": 0.05}, "may compute for 0.05 s"),
        ("'a' * 10**9", {}, "may use 128 MiB"),
        ("a = [1]\nfor _ in range(60): a = [a, a]\na", {"memory": 16 << 20}, "may use 16 MiB"),
        ("def f(): f()\nf()", {}, "may nest 200 deep"),
        ("a = []\nfor _ in range(5000): a = [a]\na", {}, "may nest 200 deep"),
        ("#" * 70_000, {}, "70,000 bytes. Keep it within 65,536"),
        ("'é' * 1000", {"value": 1500}, "final value is 2,002 bytes"),
        ("await echo(value='a' * 2000)", {"value": 1500}, "input of echo is 2,013 bytes"),
        ("await act(how='big')", {"value": 1500}, "result of act is 2,002 bytes"),
        ("while True:\n  try: open('a')\n  except OSError: pass", {"calls": 1}, "too often"),
        ("while True: await echo(value=1)", {"calls": 3}, "more than 3 calls"),
        ("while True: await echo(value='a' * 10**5)", {"memory": 16 << 20}, "Send less"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_broken_limit_is_named(host, code, limits, told):
    assert told in await host.refusal(code, **limits)


async def test_code_cannot_catch_its_time_limit(host):
    code = "try:\n    while True: pass\nexcept BaseException:\n    pass"

    assert "may compute" in await host.refusal(code, seconds=0.05)


async def test_printing_is_cut_and_never_reaches_the_hosts_terminal(host, capfd):
    outcome = await host.run("for _ in range(10_000): print('é' * 99)\n'done'", printed=7)

    assert (outcome.value, outcome.printed) == ("done", "ééé… [cut at 7 bytes]")
    assert capfd.readouterr() == ("", "")


def test_names_become_distinct_identifiers_that_hide_nothing():
    names = ["a-b", "a_b", "class", "list", "json", "_x", "ﬁx", "çay", "Result"]

    assert list(identifiers(names, taken=["Result"]).values()) == [
        *("a_b_", "a_b", "class_", "list_", "json_", "call_x", "fix", "çay", "Result_")
    ]
