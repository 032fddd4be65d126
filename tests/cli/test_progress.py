import json
import tracemalloc

from kedi_actors.cli import progress
from kedi_actors.cli.printer import Printer
from kedi_actors.cli.views import JsonView
from kedi_actors.observe.hooks import Hooks


def stalled():
    """A run whose events go to a printer that hasn't begun to write."""
    printer = Printer()
    listener = progress.Progress(printer, JsonView())
    return printer, listener, Hooks("run_1", None, "test", "talker", listeners=(listener,))


def drained(printer, capsys):
    printer.catch_up()
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def test_a_stalled_reader_loses_commentary_first_and_is_told_how_much(capsys):
    printer, _, run = stalled()

    for _ in range(500):
        run.message("commentary", "x" * 40_000, 0)
    run.message("final", "Done.", 0)
    run.state("completed")

    *kept, dropped, final, ended = drained(printer, capsys)
    assert dropped == {"type": "dropped", "count": 1000 - len(kept)}
    assert [record["segment_index"] for record in kept] == [0, 1] * (len(kept) // 2)
    assert (final["content"], ended["state"]) == ("Done.", "completed")

    run.message("commentary", "Caught up.", 0)
    assert [record["content"] for record in drained(printer, capsys)] == ["Caught up."]


def test_no_flood_holds_more_than_the_bound(monkeypatch):
    monkeypatch.setattr(progress, "MAX_BYTES", bound := 1024 * 1024)
    monkeypatch.setattr(progress, "MAX_CHATTER_BYTES", bound // 8)
    _, listener, run = stalled()

    tracemalloc.start()
    try:
        for n in range(5000):
            listener.warn(f"{n:1000}")
            run.input(f"msg_{n}", "admitted", 0)
            run.message("final", f"{n:1000}", 0)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert bound // 2 < held < bound * 1.1
