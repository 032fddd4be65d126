"""A Pydantic AI coordinator with LangChain, Claude and Codex children. One child is redirected."""

import argparse
import sys

import trio

from kedi_actors import (
    AgentEventChannel,
    AgentInputEvent,
    AgentMessageEvent,
    AgentRunStateEvent,
    KediError,
    KediRuntime,
    Profile,
    RunBudget,
    SubagentError,
    observe_agent_events,
    tool,
)

CHANGE = "The change: customers can upload a photo, which is resized on the server."
NEW_SCOPE = "Change of scope: look only at oversized uploads."
REQUESTS = 20


async def release(openai_model: str, anthropic_model: str) -> None:
    reviewer_is_busy = trio.Event()

    # A model can delegate by itself, given `subagents`. The stand-in can't, so here a tool does.
    @tool(risk="read_only")
    async def ask_the_team() -> dict[str, str]:
        """Get a release note, a security review and a test plan for the change."""
        reports = {}
        async with runtime.subagents() as agents:  # Its runs descend from the coordinator's.
            jobs = {child.name: await agents.start(child.name, CHANGE) for child in team}
            await reviewer_is_busy.wait()
            await jobs["reviewer"].send(NEW_SCOPE, interrupt=True)
            for name, job in jobs.items():
                try:
                    reports[name] = (await job.wait()).output
                except SubagentError as error:
                    reports[name] = str(error)
        return reports

    team = [
        Profile("writer", adapter="langchain", instructions="Write a one-line release note."),
        Profile(
            "reviewer",
            adapter="claude",
            model=anthropic_model,
            instructions="Name the main security concern in one line.",
            settings={"builtin_tools": []},
        ),
        Profile("tester", adapter="codex", instructions="Plan the tests in one line."),
    ]
    coordinator = Profile(
        "coordinator",
        adapter="pydantic",
        instructions="Call ask_the_team once, then say in one line whether to release.",
        tools=[ask_the_team],
    )
    runtime = KediRuntime(
        [coordinator, *team], model=openai_model, run_budget=RunBudget(request_limit=REQUESTS)
    )

    async def watch(events: AgentEventChannel) -> None:
        async for event in events:
            match event:
                case AgentMessageEvent():
                    said = f"{event.phase}: {event.content!r}"  # A repr can't drive the terminal.
                case AgentInputEvent():
                    said = f"input {event.state}"
                case AgentRunStateEvent():
                    said = event.state
            print(f"{event.subagent:11} {event.adapter:9} revision {event.revision}  {said}")
            if event.subagent == "reviewer" and said in ("input delivered", "failed"):
                reviewer_is_busy.set()

    events = AgentEventChannel()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(watch, events)
        async with observe_agent_events(events):
            result = await runtime.run("coordinator", CHANGE)
    print(f"\nThe tree used {result.usage.requests} of its {REQUESTS} requests.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models",
        nargs=2,
        metavar=("OPENAI", "ANTHROPIC"),
        default=["offline", "offline"],
        help="such as openai:gpt-5.6-luna anthropic:claude-sonnet-4-6, which need their keys and "
        "the extras langchain, claude and codex (default: offline, a stand-in that needs neither)",
    )
    models = parser.parse_args().models
    if "offline" in models:
        print("offline is a stand-in that quotes its input. It runs in place of the SDKs.\n")
    try:
        trio.run(release, *models)
    except* KediError as errors:
        sys.exit(f"error: {str(errors.exceptions[0])!r}")
    except* KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
