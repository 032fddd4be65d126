"""The shape that the code promises: real actors, and modules that never import in a ring."""

import graphlib

import grimp
import trio

from kedi_actors import Profile
from kedi_actors.testing import ScriptedModel, call
from tests.actors.tools import Park, scripted, settle


def test_no_modules_import_each_other_even_for_type_checking():
    graph = grimp.build_graph("kedi_actors", "kedi_adapters", "kedi_sandbox", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("kedi_actors.actors.attempt") < order.index("kedi_actors.actors.task")


async def test_each_task_and_attempt_has_a_nursery_of_its_own():
    boss = ScriptedModel([call("park"), call("delegate_task", subagent="child", task="Dig.")])
    runtime = scripted(
        Profile("boss", model=boss, subagents=["child"], tools=[Park().tool]),
        Profile("child", model=ScriptedModel(call("park")), tools=[Park().tool]),
    )

    def tree(task):
        name = "task" if task.name.startswith("run_") else task.name
        return name, sorted(tree(each) for n in task.child_nurseries for each in n.child_tasks)

    async with runtime.subagents(fail_closed=False) as agents:
        await agents.start("boss", "Go.")
        await settle()
        [top] = trio.lowlevel.current_task().child_nurseries[-1].child_tasks
        shape = tree(top)

    park, delegation = ("tool 'park'", []), ("tool 'delegate_task'", [])
    child = ("task", [("attempt", [park])])
    assert shape == ("task", [("attempt", [delegation, park]), child])
