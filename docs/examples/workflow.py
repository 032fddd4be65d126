"""A coordinator runs its team from code, makes a mistake, and corrects it without paying twice.

    uv run docs/examples/workflow.py

The models are scripted, so this needs no key. The sandbox is real.
"""

import trio

from kedi_actors import KediRuntime, Profile
from kedi_actors.testing import ScriptedAdapter, ScriptedModel, call, result

FAN_OUT = """\
import asyncio

modules = ["auth", "export", "search"]
schema = {"type": "array", "items": {"type": "string"}}
audits = await asyncio.gather(*[auditor(task=name, final_schema=schema) for name in modules])
"""
MISTAKE = 'findings = [audit["final_result"][0] for audit in audits]\n'
CORRECTION = 'findings = [each for audit in audits for each in audit["final_result"]]\n'
SUMMARY = '(await editor(task="; ".join(findings)))["task_summary"]'

FINDINGS = {"auth": ["tokens never expire"], "export": ["any user can export"], "search": []}


def audit(request):
    return result(FINDINGS[request.user_texts[0]])


def edit(request):
    return f"Fix before release: {request.user_texts[0]}."


def correct(request):
    print("First workflow:", request.results[-1].text)
    return call("run_workflow", code=FAN_OUT + CORRECTION + SUMMARY)


def answer(request):
    print("Second workflow:", request.results[-1].text)
    return "Done."


async def main():
    auditor = ScriptedModel(audit)
    first = call("run_workflow", code=FAN_OUT + MISTAKE + SUMMARY)
    profiles = [
        Profile(
            "coordinator",
            model=ScriptedModel(first, correct, answer),
            subagents=["auditor", "editor"],
            workflow="dynamic",
            max_agents=4,
        ),
        Profile("auditor", description="Lists the flaws of one module.", model=auditor),
        Profile("editor", description="Sums up findings.", model=ScriptedModel(edit)),
    ]
    await KediRuntime(profiles, adapter=ScriptedAdapter()).run("coordinator", "Audit the release.")
    print("Audits paid for:", len(auditor.requests))


if __name__ == "__main__":
    trio.run(main)
