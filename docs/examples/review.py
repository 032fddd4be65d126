"""Start two reviewers on a folder, and redirect one of them in the middle of a tool call."""

import argparse
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

import trio
from folder import Folder, StallingFolder
from pydantic import BaseModel

from kedi_actors import KediError, KediRuntime, Profile, SubagentTask
from kedi_adapters import PydanticAdapter

TASK = "Review this folder. Look at it with your tools first, and read at most ten files."
NEW_SCOPE = "Change of scope: review only how untrusted input is handled."


class Review(BaseModel):
    verdict: Literal["approve", "revise"]
    concerns: list[str]


async def review(root: Path, model: str) -> None:
    folder, slow_folder = Folder(root), StallingFolder(root)
    if not folder.files:
        sys.exit(f"error: {str(root)!r} has no files to review. Hidden ones and links don't count.")
    request_times: list[float] = []

    async def note_the_time(history: list) -> list:  # Pydantic AI calls this before each request.
        request_times.append(time.perf_counter())
        return history

    runtime = KediRuntime(
        [
            Profile(
                "security",
                instructions="You review code for security. Name the file in each concern.",
                adapter=PydanticAdapter(history_processors=[note_the_time]),
                tools=slow_folder.tools,
                timeout=300,
            ),
            Profile(
                "clarity",
                instructions="You review code for clarity. Name the file in each concern.",
                adapter="direct",
                tools=folder.tools,
                timeout=300,
            ),
        ],
        model=model,
    )

    async with runtime.subagents() as agents:
        security = await agents.start("security", TASK, output_type=Review)
        clarity = await agents.start("clarity", TASK, output_type=Review)
        say(f"Two reviewers are reading {len(folder.files)} files with the model {model}.")

        redirected_at = None
        if await comes_first(slow_folder.stalled, security):
            tests = sum("test" in path for path in folder.files)
            receipt = await security.send(f"More evidence: {tests} of the files look like tests.")
            say(f"security is in the middle of a tool call. More evidence: {receipt.status}")
            redirected_at = time.perf_counter()
            receipt = await security.send(NEW_SCOPE, interrupt=True)
            say(f"A change of scope: {receipt.status}")

        async for job in agents.as_completed([security, clarity]):
            result = await job.wait()
            say(f"{job.subagent} (revision {job.revision}): {result.output.verdict}", gap=True)
            for concern in result.output.concerns:
                say(f"  - {concern}")

    if redirected_at is None:
        say("security read no file, so there was no tool call to interrupt.", gap=True)
    else:
        took = min(t for t in request_times if t > redirected_at) - redirected_at
        say(f"The redirect took {took * 1000:.1f} ms, from interrupt to next request.", gap=True)


async def comes_first(event: trio.Event, job: SubagentTask) -> bool:
    """Wait for the event, unless the job ends without it: a model needn't use its tools."""
    async with trio.open_nursery() as nursery:

        async def watch_the_job() -> None:
            with suppress(KediError):  # The next wait raises it again.
                await job.wait()
            nursery.cancel_scope.cancel()

        nursery.start_soon(watch_the_job)
        await event.wait()
        nursery.cancel_scope.cancel()
    return event.is_set()


def one_line(text: str) -> str:
    """Spell out control characters, so that no file or model can drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(text: str, gap: bool = False) -> None:
    print("\n" * gap + one_line(text), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="what to review; it is only read")
    parser.add_argument(
        "--model",
        default="offline",
        help="such as openai:gpt-5.6-luna, which is sent the files that it asks for "
        "(default: offline, a stand-in that needs no key)",
    )
    args = parser.parse_args()
    try:
        os.scandir(args.folder).close()
    except OSError as error:
        sys.exit(f"error: {str(args.folder)!r}: {error.strerror}. Name a folder that you can read.")
    try:
        trio.run(review, args.folder, args.model)
    except* KediError as errors:
        sys.exit(f"error: {one_line(str(errors.exceptions[0]))}")
    except* KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
