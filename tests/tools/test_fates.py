"""A model learns what its children had done, however they or it were stopped."""

import json
import re

import pytest

from kedi_actors import Profile, tool
from kedi_actors.testing import ScriptedModel, call
from tests.actors.tools import Park, scripted, settle


@tool(risk="read_only")
async def pay(order: str, receipt: int = 1):
    return f"paid {order}" * receipt


def payer(*steps, name="payer"):
    model = ScriptedModel(["Paying now.", call("pay", order="A-17")], *steps)
    return Profile(name, model=model, tools=[pay, Park().tool])


def delegate(name, **options):
    return call("delegate_task", subagent=name, task="Settle.", **options)


def on_child(name, key="run_id", **arguments):
    def step(request):
        run_id = re.search(r"run_[0-9a-f]{12}", request.results[0].text)[0]
        return call(name, **{key: run_id}, **arguments)

    return step


def lines_of(notice):
    return [json.loads(line) for line in notice.splitlines() if line.startswith("{")]


async def test_a_failed_childs_work_is_reported_in_bounds_and_can_be_paged():
    long = call("pay", order="B-2", receipt=6000)
    boss = ScriptedModel(delegate("payer"), on_child("read_subagent_result"), "Done.")
    profiles = Profile("boss", model=boss, subagents=["payer"]), payer(long, OSError("no route"))
    await scripted(*profiles).run("boss", "Go.")

    report, page = boss.requests[-1].results
    assert report.is_error and len(report.text) < 8192
    assert all(part in report.text for part in ("no route", "Paying now.", "paid A-17", "paid B-2"))
    page = json.loads(page.text)
    assert page["text"].startswith("user: Settle.\nmodel: Paying now.") and page["next_offset"]


async def test_a_replacement_is_told_the_fate_of_each_child_and_message():
    boss = ScriptedModel(
        [delegate("payer", background=True), delegate("quick", background=True)],
        call("pause"),
        on_child("send_subagent_input", "task_id", message="Also pay B-2."),
        on_child("wait_subagent"),
        "Done.",
    )

    @tool(risk="read_only")
    async def pause():
        await settle()

    runtime = scripted(
        Profile("boss", model=boss, subagents=["payer", "quick"], tools=[pause]),
        payer(call("park")),
        Profile("quick", model=ScriptedModel("Nothing is owed.")),
    )
    async with runtime.subagents() as agents:
        job = await agents.start("boss", "Go.")
        await boss.received(4)
        await settle()
        await job.send("Stop.", interrupt=True)
        await job.wait()

    _, notice, redirect = boss.requests[-1].user_texts
    *children, message = lines_of(notice)
    paid, quick = sorted(children, key=lambda child: child["subagent"])
    assert (paid["status"], paid["work"][1]["completed"]) == ("cancelled", "paid A-17")
    assert (quick["status"], quick["task_summary"]) == ("completed", "Nothing is owed.")
    assert (message["message"], message["fate"]) == ("Also pay B-2.", "never delivered")
    assert redirect == "Stop." and "Cut off" in boss.requests[-1].results[-1].text


@pytest.mark.parametrize("how", ["redirect", "resume"])
async def test_a_grandchilds_payment_reaches_whoever_goes_on_at_the_top(how):
    top = ScriptedModel(delegate("middle"), on_child("read_subagent_result"), "Done.")
    runtime = scripted(
        Profile("top", model=top, subagents=["middle"]),
        Profile("middle", model=ScriptedModel(delegate("payer")), subagents=["payer"]),
        payer(call("park")),
    )
    async with runtime.subagents(fail_closed=False) as agents:
        job = await agents.start("top", "Go.")
        await settle()
        if how == "redirect":
            await job.send("Stop.", interrupt=True)
        else:
            await job.cancel()
            job = await job.resume()
        await job.wait()

    assert "paid A-17" in top.requests[1].user_texts[1]
    assert "paid A-17" in top.requests[2].results[-1].text


async def test_the_notice_stays_bounded_with_many_children():
    names = [delegate("payer") for _ in range(90)]
    boss = ScriptedModel(names, "Done.")
    profiles = [
        Profile("boss", model=boss, subagents=["payer"]),
        payer(call("pay", order="B-2", receipt=5000), call("park")),
    ]
    async with scripted(*profiles).subagents() as agents:
        job = await agents.start("boss", "Go.")
        await settle()
        await job.send("Stop.", interrupt=True)
        await job.wait()
    notice = boss.requests[1].user_texts[1]
    assert len(lines_of(notice)) == 90 and len(notice) < 48 * 1024


async def test_a_dynamic_parent_is_told_what_a_failed_child_had_done():
    code = "try:\n    await payer(task='Settle.')\nexcept RuntimeError:\n    pass\n'over'"
    boss = ScriptedModel(call("run_workflow", code=code), "Done.")
    lead = Profile("boss", model=boss, subagents=["payer"], workflow="dynamic")
    await scripted(lead, payer(OSError("secret"))).run("boss", "Go.")
    [result] = boss.requests[1].results
    assert "paid A-17" in result.text and "secret" not in result.text


async def test_a_large_result_is_cut_pageable_and_whole_in_the_transcript():
    def read_on(request):
        call_id, offset = re.search(
            r'call_id="(\w+)" and offset=(\d+)', request.results[0].text
        ).groups()
        return call("read_tool_result", call_id=call_id, offset=int(offset))

    model = ScriptedModel(call("pay", order="é", receipt=300_000), read_on, "Done.")
    done = await scripted(Profile("a", model=model, tools=[pay])).run("a", "Go.")
    whole, (cut, page) = done.transcript.results[0].text, model.requests[-1].results
    page = json.loads(page.text)
    assert whole == "paid é" * 300_000 and len(cut.text.encode()) < 64 * 1024
    assert whole.startswith(cut.text[: page["offset"]] + page["text"])
    assert [list(request.tools) for request in model.requests[:2]] == [
        ["pay"],
        ["pay", "read_tool_result"],
    ]
