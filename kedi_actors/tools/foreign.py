"""The tools of Pydantic AI and LangChain, run as host tools. Neither library is imported here."""

import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NoReturn, get_args

import attrs

from kedi_actors.bridge.user_code import is_async
from kedi_actors.errors import ProfileError
from kedi_actors.loaded import is_instance
from kedi_actors.tools.call import current_call


@attrs.frozen
class ForeignTool:
    name: str
    description: str
    schema: dict[str, Any]
    call: Callable[[dict[str, Any]], Any]
    """Takes JSON that fits `schema`."""
    is_async: bool
    needs_approval: bool = False
    sequential: bool = False


def is_foreign(tool: object) -> bool:
    return is_instance(tool, "pydantic_ai.tools", "Tool") or is_instance(
        tool, "langchain_core.tools.base", "BaseTool"
    )


def read(tool: Any) -> ForeignTool:
    """Raises `ProfileError` for a tool that can't work outside its own framework."""
    is_pydantic = is_instance(tool, "pydantic_ai.tools", "Tool")
    return _of_pydantic_ai(tool) if is_pydantic else _of_langchain(tool)


def _refuse(tool: Any, what: str, remedy: str) -> NoReturn:
    raise ProfileError(
        f"Tool {tool.name!r} uses {what}, which works only inside its own framework. {remedy}"
    )


def _of_pydantic_ai(tool: Any) -> ForeignTool:
    remedy = "Give it to an Agent, and pass that as PydanticAdapter(agent=...)."
    if tool.takes_ctx:
        _refuse(tool, "RunContext", f"{remedy} Or read current_run().deps.")
    for option in ("prepare", "args_validator", "timeout", "defer_loading"):
        if getattr(tool, option):
            _refuse(tool, f"{option}=", remedy)
    schema = tool.function_schema
    positional = schema.positional_fields, schema.var_positional_field
    return ForeignTool(
        tool.name,
        tool.description or "",
        schema.json_schema,
        partial(_call_function, tool.function, schema.validator, *positional),
        is_async(tool.function),
        tool.requires_approval,
        tool.sequential,
    )


def _call_function(
    fn: Callable[..., Any], validator: Any, first: list[str], rest: str | None, written: object
) -> Any:
    from pydantic_core import to_json  # `import kedi_actors` shouldn't have to wait for it.

    named = dict(validator.validate_json(to_json(written)))
    return fn(*[named.pop(name) for name in first], *named.pop(rest, ()), **named)


def _of_langchain(tool: Any) -> ForeignTool:
    base = sys.modules["langchain_core.tools.base"]
    remedy = "Give it to an agent, and pass that as LangChainAdapter(agent=...)."
    if tool.return_direct:
        _refuse(tool, "return_direct", "Drop that, and the model will read its result.")
    converter = importlib.import_module("langchain_core.utils.function_calling")
    schema = converter.convert_to_openai_function(tool)["parameters"]
    hints: dict[str, Any]
    offered: dict[str, Any]
    hints, offered = (
        {} if isinstance(tool.args_schema, dict) else base.get_all_basemodel_annotations(each)
        for each in (tool.get_input_schema(), tool.tool_call_schema)
    )
    # No public name lists the injected parameters that a tool's own `args_schema` leaves out.
    for name in sorted({*hints, *tool._injected_args_keys} - {*offered}):
        notes = get_args(hints.get(name))
        if not any(base.InjectedToolCallId in (note, type(note)) for note in notes):
            _refuse(tool, f"the injected argument {name!r}", remedy)
    fields = type(tool).model_fields
    written_async = tool.coroutine if "coroutine" in fields else _overrides_arun(tool, base)
    call = partial(_ainvoke if written_async else _invoke, tool)
    return ForeignTool(tool.name, tool.description, schema, call, bool(written_async))


def _overrides_arun(tool: object, base: Any) -> bool:
    """Many override it only to say that they can't."""
    own = inspect.getattr_static(tool, "_arun")
    return own is not base.BaseTool._arun and "NotImplementedError" not in own.__code__.co_names


def _invoke(tool: Any, written: Mapping[str, Any]) -> object:
    return _checked(tool.invoke(_as_call(tool, written)))


async def _ainvoke(tool: Any, written: Mapping[str, Any]) -> object:
    return _checked(await tool.ainvoke(_as_call(tool, written)))


def _as_call(tool: Any, written: Mapping[str, Any]) -> dict[str, Any]:
    call_id = current_call.get().info().call_id
    return {"type": "tool_call", "name": tool.name, "args": dict(written), "id": call_id}


def _checked(message: Any) -> object:
    if not is_instance(message, "langchain_core.messages.tool", "ToolMessage"):
        raise TypeError(f"it ran, but gave a {type(message).__name__}, which only LangGraph takes")
    if message.status == "error":
        raise sys.modules["langchain_core.tools.base"].ToolException(message.text)
    return message
