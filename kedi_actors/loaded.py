"""Recognizing another library's values. If nobody has imported it, there can be none."""

import sys


def is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_for_the_model(error: BaseException) -> bool:
    """Whether a tool raised it only to tell the model what went wrong."""
    return is_model_retry(error) or is_instance(error, "langchain_core.tools.base", "ToolException")


def is_model_retry(error: BaseException) -> bool:
    """Pydantic AI's way for a tool or a validator to tell the model what to correct."""
    return is_instance(error, "pydantic_ai.exceptions", "ModelRetry")
