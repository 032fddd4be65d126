"""The command line."""

import argparse
from fnmatch import fnmatchcase
from pathlib import Path

from benchmarks.catalog import CATALOG, STEPPERS
from benchmarks.roster import ROSTER


def parse():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Time kedi-actors against its peers."
    )
    measures = {name: name.partition("-")[0] for name in CATALOG}
    contenders = {name: entry.kind for name, entry in ROSTER.items() if name != "yours"}
    add = parser.add_argument
    add("-m", "--measures", type=_some_of(measures), help=_help(measures))
    add("-c", "--contenders", type=_some_of(contenders), help=_help(contenders))
    add("--quick", action="store_true", help="check correctness only, with few samples")
    add("--rounds", type=_positive, help="rounds of each timing, in place of its default")
    add("--trials", type=_positive, help="trials under fire, in place of each measure's default")
    add("--runs", type=_positive, help="runs in the soak, in place of 100,000")
    add("--adapter", help="time your own: its name, or module:attribute")
    add("--model", help="time your own, by name. Requests are real, and may cost money")
    add("--seed", type=int, default=0, help="for the order of rounds and the trials under fire")
    add("--output", type=Path, default=Path(__file__).parent / "results", help="a folder")
    options = parser.parse_args()
    options.measures = options.measures or list(CATALOG)
    yours = ["yours"] if options.adapter or options.model else []
    if options.contenders:
        options.contenders += yours
    else:
        everyone = [name for name in contenders if not options.quick or _is_quick(name)]
        options.contenders = yours or everyone
    if not any(set(CATALOG[name].contenders) & {*options.contenders} for name in options.measures):
        parser.error("none of those contenders takes part in those measures")
    return options


def _is_quick(name):
    """CI runs --quick. It installs no peers, and each process that imports the SDKs is slow."""
    if name in STEPPERS:
        return name in ("httpx-steps", "direct-steps")
    return ROSTER[name].kind != "peer"


def _help(groups):
    return f"names or patterns, with commas between: {', '.join(_words(groups))}"


def _words(groups):
    return dict.fromkeys([*groups, *groups.values()])


def _some_of(groups):
    """`groups` maps each name to one more word that selects it."""

    def select(text):
        chosen = set()
        for word in map(str.strip, text.split(",")):
            matches = {name for name in groups if fnmatchcase(name, word) or groups[name] == word}
            if not matches:
                raise argparse.ArgumentTypeError(f"{word!r} is none of {', '.join(_words(groups))}")
            chosen |= matches
        return [name for name in groups if name in chosen]

    return select


def _positive(text):
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)
