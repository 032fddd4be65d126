"""The commands and their arguments. Each imports what it needs, so that `--help` needn't wait."""

import io
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from kedi_actors.cli import status
from kedi_actors.errors import KediError
from kedi_actors.redaction import redact


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.TyperException as error:  # It may quote a store's URL that was misplaced.
            error.message = redact(error.message)
            raise


def _path(text: str) -> Path:
    if "://" in text:
        raise typer.BadParameter("give the path of a file. A store's URL goes after --store.")
    if os.path.isdir(text):  # noqa: PTH112 (Path's raises for a name that is too long)
        raise typer.BadParameter(f"give the path of a file, and not of the folder {text!r}.")
    return Path(text)


app = typer.Typer(
    cls=_Commands,
    help="Run .kedi programs: LLM subagents that you can steer, redirect and cancel.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

File = Annotated[Path, typer.Argument(parser=_path, metavar="FILE", help="A .kedi program.")]
Store = Annotated[str, typer.Argument(help="sqlite:///PATH or postgresql://...")]
RunId = Annotated[str, typer.Argument(help="The id of a run, as 'runs' lists it.")]


def _positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise typer.BadParameter("give a number above 0.")
    return value


Model = Annotated[
    str | None,
    typer.Option(metavar="M", help="Use this model for every profile. 'offline' needs no key."),
]
Approve = Annotated[
    bool, typer.Option("--approve", help="Allow the tool calls that would be asked about.")
]
MaxRequests = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="Allow this many model requests in all.")
]
MaxCost = Annotated[
    float | None,
    typer.Option(metavar="USD", callback=_positive, help="Allow this many dollars in all."),
]
Timeout = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS", callback=_positive, help="Allow the program, or each turn, this long."
    ),
]


def main() -> None:
    # After `2>&-` it is None, and `print` would then send progress to stdout.
    sys.stderr = sys.stderr or Path(os.devnull).open("w")  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    app(prog_name="kedi-actors")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"kedi-actors {version('kedi-actors')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


@app.command()
def run(
    file: File,
    model: Model = None,
    var: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Give the program a text variable. Repeatable."),
    ] = None,
    json: Annotated[
        bool, typer.Option("--json", help="Write events and results to stdout as JSON Lines.")
    ] = False,
    approve: Approve = False,
    max_requests: MaxRequests = None,
    max_cost: MaxCost = None,
    timeout: Timeout = None,
    state: Annotated[
        Path | None,
        typer.Option(metavar="FILE", parser=_path, help="Store every run's outcome in this file."),
    ] = None,
    store: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Keep the runs in this database, to resume or steer."),
    ] = None,
    resume: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="Go on with the stored program that printed this key."),
    ] = None,
    defer: Annotated[
        bool, typer.Option("--defer", help="Leave approvals in the store, and ask nothing here.")
    ] = False,
) -> None:
    """Run a program, with results on stdout and progress on stderr."""
    from kedi_actors.cli.execution import Execution
    from kedi_actors.cli.limits import Limits

    variables, stored = _variables(var or []), None
    if store is None and (resume is not None or defer):
        raise typer.BadParameter("--resume and --defer need --store.")
    if store is not None and state:
        raise typer.BadParameter("give either --store or --state, not both.")
    with _reported():
        if store is not None:
            from kedi_actors.cli.stored import choose

            stored = choose(store, resume, defer, approve)
        execution = Execution(Limits(max_requests, max_cost, timeout), json)
        raise typer.Exit(
            execution.run(file, variables, model=model, approve=approve, state=state, stored=stored)
        )


@app.command()
def chat(
    file: File,
    model: Model = None,
    approve: Approve = False,
    max_requests: MaxRequests = None,
    max_cost: MaxCost = None,
    timeout: Timeout = None,
) -> None:
    """Talk with a file's profile, and steer it and its subagents as they work."""
    from kedi_actors.cli.chat import Chat
    from kedi_actors.cli.limits import Limits

    with _reported():
        session = Chat(Limits(max_requests, max_cost, timeout))
        raise typer.Exit(session.run(file, {}, model=model, approve=approve, state=None))


@app.command()
def check(file: File) -> None:
    """Validate a program and draw its profiles. No model is called."""
    from kedi_actors.cli import graph, notices, views
    from kedi_actors.lang.program import load_program

    with _reported(), notices.forwarded(views.View().warning):
        program = load_program(file)
        views.print_drawing(graph.draw(program))


@app.command()
def runs(
    where: Annotated[
        str, typer.Argument(metavar="FILE|STORE", help="A state file, or the URL of a store.")
    ],
    run_id: Annotated[
        str | None, typer.Argument(help="Print this run's whole result.", show_default=False)
    ] = None,
    transcript: Annotated[
        bool, typer.Option("--transcript", help="Print that run's conversation instead.")
    ] = False,
    json: Annotated[
        bool, typer.Option("--json", help="Write each run's whole record as a line of JSON.")
    ] = False,
) -> None:
    """List the runs in a state file or a store, even one that is in use."""
    from kedi_actors.cli import history

    if transcript and not run_id:
        raise typer.BadParameter("give the id of a run too.", param_hint="--transcript")
    with _reported():
        raise typer.Exit(history.show(where, run_id, as_json_lines=json, as_transcript=transcript))


@app.command("import")
def import_(file: Annotated[str, typer.Argument(help="A state file.")], store: Store) -> None:
    """Copy a state file into a store. It's safe to repeat."""
    from kedi_actors.cli import history

    with _reported():
        raise typer.Exit(history.import_file(file, store))


@app.command()
def send(
    store: Store,
    run_id: RunId,
    message: Annotated[str, typer.Argument(help="What to tell its model.")],
    redirect: Annotated[
        bool, typer.Option("--redirect", help="Stop what the run is doing first.")
    ] = False,
    keep_children: Annotated[
        bool, typer.Option("--keep-children", help="With --redirect, let its subagents run on.")
    ] = False,
) -> None:
    """Send a message to a run in a store, and print the receipt."""
    from kedi_actors.cli import remote

    with _reported():
        raise typer.Exit(
            remote.send(store, run_id, message, redirect=redirect, keep_children=keep_children)
        )


@app.command()
def cancel(store: Store, run_id: RunId) -> None:
    """Cancel a run in a store, and all below it."""
    from kedi_actors.cli import remote

    with _reported():
        raise typer.Exit(remote.cancel(store, run_id))


@app.command()
def approve(
    store: Store,
    approval_id: Annotated[str | None, typer.Argument(help="The call to show or decide.")] = None,
    allow: Annotated[bool, typer.Option("--allow", help="Allow it.")] = False,
    deny: Annotated[
        str | None, typer.Option(metavar="REASON", help="Deny it, and tell the model why.")
    ] = None,
    edit: Annotated[
        str | None, typer.Option(metavar="JSON", help="Allow it with these arguments instead.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="List them as JSON Lines.")] = False,
) -> None:
    """List the tool calls that wait for approval in a store, or decide one."""
    from kedi_actors.cli import remote
    from kedi_actors.policy.approval import ApprovalDecision

    with _reported():
        decisions = [ApprovalDecision.allow()] if allow else []
        decisions += [] if deny is None else [ApprovalDecision.deny(deny)]
        decisions += [] if edit is None else [remote.edit_of(edit)]
        if not decisions:
            raise typer.Exit(remote.list_approvals(store, approval_id, json))
        if approval_id is None or len(decisions) > 1:
            raise typer.BadParameter("give one approval's id, and one of --allow, --deny, --edit.")
        raise typer.Exit(remote.decide(store, approval_id, decisions[0]))


@app.command()
def adapters() -> None:
    """Show what each installed adapter can do."""
    from kedi_actors.cli import capabilities, views

    with _reported():
        declared, problems = capabilities.declarations()
        views.print_drawing(capabilities.draw(declared))
        for problem in problems:
            views.View().warning(problem)


def _variables(pairs: list[str]) -> dict[str, str]:
    variables = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals or not name.isidentifier():
            raise typer.BadParameter(f"write NAME=VALUE, not {pair!r}.", param_hint="--var")
        if name in variables:
            raise typer.BadParameter(f"{name!r} is given twice. Drop one.", param_hint="--var")
        variables[name] = value
    return variables


@contextmanager
def _reported() -> Iterator[None]:
    """Turn bad input and failed writes into a message and an exit status."""
    from kedi_actors.cli.views import View

    try:
        yield
    except KediError as error:
        View().error(str(error), status.BAD_INPUT)
        raise typer.Exit(status.BAD_INPUT) from None
    except OSError as error:
        closed = isinstance(error, BrokenPipeError)
        if not closed:
            with suppress(OSError):
                View().error(f"Can't write output: {error}", status.FAILED)
        for stream in (sys.stdout, sys.stderr):  # Or Python's last flush fails in the same way.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise typer.Exit(status.CLOSED_PIPE if closed else status.FAILED) from None
