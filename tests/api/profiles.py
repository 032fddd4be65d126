"""Small runtimes and script steps that the API and tool tests share."""

import json

import trio

from kedi_actors import KediRuntime, Profile, tool
from kedi_actors.testing import ScriptedAdapter, ScriptedModel, call


def scripted(*profiles, **options):
    return KediRuntime(profiles, adapter=ScriptedAdapter(), **options)


def adapter_without(*capabilities):
    adapter = ScriptedAdapter()
    adapter.capabilities = type(adapter.capabilities)(**dict.fromkeys(capabilities, False))
    return adapter


def agent(name, *steps, **options):
    return Profile(name, model=ScriptedModel(*steps), **options)


def team(*children, steps=(), lead=None, **options):
    """A runtime in which "lead" may start each child, and the lead's model."""
    parent = agent("lead", *steps, subagents=[child.name for child in children], **(lead or {}))
    return scripted(parent, *children, **options), parent.model


async def forever(request):
    await trio.sleep_forever()


def after(seconds, step):
    async def slow(request):
        await trio.sleep(seconds)
        return step

    return slow


def echo(request):
    return request.user_texts[-1]


def delegate(subagent, task="Go.", **options):
    return call("delegate_task", subagent=subagent, task=task, **options)


def reply(request, index=-1):
    """One of the JSON tool results in a request."""
    return json.loads(request.results[index].text)


def on_run(tool_name, index=0, **arguments):
    """A step that calls a tool on the run that an earlier tool result named."""
    key = "task_id" if tool_name == "send_subagent_input" else "run_id"
    return lambda request: call(tool_name, **{key: reply(request, index)["run_id"]}, **arguments)


@tool(risk="read_only")
async def ping() -> str:
    return "pong"
