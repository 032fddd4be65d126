import json
from typing import Annotated

import httpx2
import pytest
from pydantic import AfterValidator

from kedi_actors import tool
from kedi_actors.redaction import redact
from kedi_actors.testing import call
from kedi_actors.tools.call import ERROR_BYTES
from tests.api.profiles import agent, delegate, scripted, team

KEY = "sk-live/0123 456+789"


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", f"{KEY}\n")
    monkeypatch.setenv("DATABASE_URL", "postgres://shop:p%40ssw0rd@db/shop")
    for name in ("GIT_AUTHOR_NAME", "MAX_TOKENS", "KEYBOARD", "PWD"):
        monkeypatch.setenv(name, "ordinary")
    monkeypatch.setenv("USE_AUTH", "true")


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("for url 'https://me:p@ss@h/a?k=it's&n=2'.", "for url 'https://***@h/a?k=***&n=***'."),
        ("redis://:ab/cd@h:1/0 is down", "redis://***@h:1/0 is down"),
        ("with url: /v1?key=abc (Caused by", "with url: /v1?key=*** (Caused by"),
        ("https://h/#access_token=abc", "https://h/#access_token=***"),
        ("sent Bearer 0123456789abcdef", "sent Bearer ***"),
        (f"{KEY!r}, /sk-live%2F0123%20456%2B789/", "'***', /***/"),
        ("password p@ssw0rd was refused", "password *** was refused"),
    ],
)
def test_a_secret_is_hidden_and_the_rest_is_kept(message, shown):
    assert redact(message) == redact(shown) == shown


@pytest.mark.parametrize(
    "message",
    ["ordinary is true", "http://h:80/@scope/a, http://[::1]/@b", "^(?=a)(?<=b)", "Why? a=b & c=d"],
)
def test_text_with_no_secret_is_unchanged(message):
    assert redact(message) == message


def test_quoted_text_stays_quoted():
    assert json.loads(redact(json.dumps('"/a?k=v" and /b?k=v\\'))) == '"/a?k=***" and /b?k=***\\'


@pytest.mark.parametrize("piece", ["?", "?a", "&a#", "://", "://a:b", "a", "Bearer "])
def test_a_long_run_of_false_starts_is_got_through(piece):
    garbled = piece * 300_000  # Hours of work for a pattern that starts again at each one.
    assert redact(f"x://{garbled} ?key=abc") == f"x://{garbled} ?key=***"


def leak(_=None):
    request = httpx2.Request("GET", "https://me:hunter2@shop.test/a?api_key=hunter3")
    try:
        httpx2.Response(401, request=request).raise_for_status()
    except httpx2.HTTPStatusError as error:
        raise ValueError(f"{error} {KEY}") from error


def plain():
    leak()


async def grouped():
    try:
        leak()
    except ValueError as error:
        raise ExceptionGroup("all", [ExceptionGroup("some", [error])]) from None


@tool(risk=leak)
def risky(): ...


def validated(n: Annotated[int, AfterValidator(leak)]): ...


def assert_hidden(text):
    assert "shop.test/a?api_key=***" in text
    assert "hunter" not in text and "sk-live" not in text


async def result_of(fn, **arguments):
    profile = agent("a", call(fn.__name__, **arguments), "Done.", tools=[fn], approval="allow")
    await scripted(profile).run("a", "Go.")
    return profile.model.requests[-1].results[0].text


@pytest.mark.parametrize("fn", [plain, grouped, risky])
async def test_an_exception_reaches_the_model_and_the_log_without_its_secrets(fn, caplog):
    assert_hidden(await result_of(fn))
    assert_hidden(caplog.text)
    [record] = caplog.records
    assert record.exc_info and fn.__name__ in record.getMessage() and "in leak" in caplog.text


async def test_a_validators_error_reaches_the_model_without_its_secrets():
    assert_hidden(await result_of(validated, n=1))


async def test_a_childs_failure_reaches_its_parent_without_its_secrets():
    runtime, lead = team(agent("child", leak), steps=[delegate("child"), "Done."])
    await runtime.run("lead", "Go.")
    assert_hidden(lead.requests[-1].results[0].text)


async def test_a_secret_at_the_cut_leaves_no_half():
    def long():
        raise ValueError(KEY * ERROR_BYTES)

    assert "s" not in await result_of(long)
