"""Dynamic workflows: a model runs its children from code. Importing this loads Monty."""

from kedi_actors.tools.workflow.tool import WorkflowTool

__all__ = ["WorkflowTool"]
