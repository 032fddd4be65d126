"""A remote task outlives the process that started it, and the next run has to deal with it."""

import re
from contextlib import asynccontextmanager

import pytest
from a2a.utils.errors import TaskNotCancelableError, TaskNotFoundError
from starlette.responses import Response

from kedi_actors import KediRuntime, Profile, SubagentFailed
from kedi_adapters import A2AAdapter
from kedi_adapters.a2a.remote_task import RemoteTask
from tests.conformance.fixtures import TASK
from tests.database.workers import die, until
from tests.model_server import Hold

REDIRECT = "Look at the restores instead."


@pytest.fixture
def thinking():
    return Hold("All is well.")


@pytest.fixture
def script(server, thinking):
    return server.script("You review.", thinking, "Fine.", "Yes.")


@pytest.fixture
def lost_run(agent, script, thinking, tmp_path, monkeypatch):
    """A run whose process died while the agent was thinking, as another process finds it."""
    profile = Profile("reviewer", adapter=A2AAdapter(agent.url), instructions="You review.")
    store = f"sqlite:///{tmp_path}/agents.db"

    async def never_sent(self):
        pass

    @asynccontextmanager
    async def restored():
        with monkeypatch.context() as patch:
            patch.setattr(RemoteTask, "cancel", never_sent)
            runtime = KediRuntime([profile], store=store)
            async with runtime.subagents(fail_closed=False) as agents:
                job = await agents.start("reviewer", TASK)
                await thinking.reached()
                await until(lambda: job._run.conversation.session)
                await die(runtime)
        async with KediRuntime([profile], store=store).subagents() as agents:
            yield await agents.restore(job.run_id)

    return restored


def after_each_poll(monkeypatch, then):
    poll = RemoteTask._poll

    async def polled(self):
        await poll(self)
        then()

    monkeypatch.setattr(RemoteTask, "_poll", polled)


async def test_its_task_is_followed_and_not_sent_again(lost_run, agent, thinking, monkeypatch):
    async with lost_run() as lost:
        after_each_poll(monkeypatch, thinking.release)
        job = await lost.resume()
        assert ((await job.wait()).output, len(agent.messages)) == ("All is well.", 1)
        assert (await (await job.follow_up("Sure?")).wait()).output == "Fine."
    assert [part.text for part in agent.messages[1].parts] == ["Sure?"]
    assert agent.messages[1].context_id == agent.messages[0].context_id


async def test_new_input_cancels_its_task_first(lost_run, agent):
    async def on_cancel(task):
        messages_by_then.append(len(agent.messages))
        await task.cancel()

    agent.on_cancel, messages_by_then = on_cancel, []
    async with lost_run() as lost:
        assert (await (await lost.resume(REDIRECT)).wait()).output == "Fine."
    assert messages_by_then == [1]


async def test_an_answer_that_came_despite_new_input_is_kept(
    lost_run, agent, thinking, monkeypatch
):
    async def refuse(self):
        thinking.release()
        raise TaskNotCancelableError

    async with lost_run() as lost:
        monkeypatch.setattr(RemoteTask, "cancel", refuse)
        result = await (await lost.resume(REDIRECT)).wait()
    sent, story = "".join(part.text for part in agent.messages[1].parts), [TASK, "All is well."]
    assert re.findall("|".join([*story, REDIRECT]), sent) == [*story, REDIRECT]
    assert "model: All is well." in str(result.transcript)


async def test_a_task_that_the_agent_has_forgotten_is_sent_again(lost_run, agent, monkeypatch):
    def forget():
        raise TaskNotFoundError

    async with lost_run() as lost:
        after_each_poll(monkeypatch, forget)
        assert (await (await lost.resume()).wait()).output == "Fine."
    assert TASK in [part.text for part in agent.messages[1].parts]


@pytest.mark.parametrize("message", [None, REDIRECT])
async def test_a_resume_that_lacks_a_valid_key_loses_neither_the_task_nor_its_message(
    lost_run, agent, thinking, message
):
    async def gate(app, scope, receive, send):
        is_refused = has_expired and scope["method"] == "POST"  # The card is public.
        await (Response(status_code=401) if is_refused else app)(scope, receive, send)

    async with lost_run() as lost:
        agent.gate, has_expired = gate, True
        with pytest.raises(SubagentFailed, match="401"):
            await (job := await lost.resume(message)).wait()
        has_expired = False
        if not message:  # Otherwise the task is cancelled.
            thinking.release()
        result = await (await job.resume()).wait()
    sent = [each.parts[-1].text for each in agent.messages[1:]]
    assert (result.output, sent) == (("Fine.", [message]) if message else ("All is well.", []))
