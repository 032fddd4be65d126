"""A template's captures, as the type of the result that a model must give."""

from types import SimpleNamespace
from typing import Annotated, Any

from kedi_actors.errors import ProfileError
from kedi_actors.lang.templates import Template
from kedi_actors.schemas import Output, output_for

REQUEST = "\n\nFill in each blank above as the field of that name in your result: {}."


class Captures(SimpleNamespace):
    """One attribute for each capture. It has no others, so no name can clash."""


def typed_dict(name: str, fields: dict[str, Any]) -> Any:
    """The type of a dict that has just these keys."""
    # Imported here because `import kedi_actors` shouldn't have to wait for pydantic.
    import pydantic
    from typing_extensions import TypedDict

    shape = TypedDict(name, fields)  # type: ignore[misc]
    return pydantic.with_config(pydantic.ConfigDict(extra="forbid", allow_inf_nan=False))(shape)


def output_of(template: Template) -> Output | None:
    """None for a template without captures, which asks for text."""
    fields: dict[str, Any] = {}
    for capture in template.captures:
        name = capture.name
        if name.text in fields:
            raise name.at.error(f"{name.text!r} is captured twice.", "Give each its own name.")
        fields[name.text] = capture.type
    if not fields:
        return None

    import pydantic

    try:
        return output_for(
            Annotated[
                typed_dict("Captures", fields),
                pydantic.AfterValidator(lambda values: Captures(**values)),
                pydantic.PlainSerializer(lambda captures: vars(captures)),
            ],
            None,
        )
    except ProfileError as error:
        raise template.captures[0].name.at.error(
            f"These captures have no JSON Schema: {error.__cause__}", "Use simpler types."
        ) from error
