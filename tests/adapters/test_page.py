"""The capability table in docs/adapters.md. Running this module writes it."""

import re
from pathlib import Path

import pytest

from kedi_actors import KediRuntime, Profile, ProfileError
from kedi_actors.cli import capabilities

PAGE = Path(__file__).parents[2] / "docs/adapters.md"


def with_a_fresh_table(page):
    declared, problems = capabilities.declarations()
    assert not problems
    headings, *body = capabilities.rows(declared)
    table = "".join(
        f"| {' | '.join(row)} |\n" for row in [headings, ["---"] * len(headings), *body]
    )
    fresh, count = re.subn(r"^\| capability \|.*\n(\|.*\n)*", table, page, flags=re.MULTILINE)
    assert count == 1, f"{PAGE.name} must have one table whose first heading is 'capability'."
    return fresh


def test_the_capability_table_is_what_the_adapters_declare():
    page = PAGE.read_text(encoding="utf-8")
    assert page == with_a_fresh_table(page), f"Out of date. Run: uv run python -m {__name__}"


def test_a_name_in_the_table_that_builds_nothing_says_what_to_write():
    with pytest.raises(ProfileError, match=r"Write adapter=kedi_adapters\.A2AAdapter\("):
        KediRuntime([Profile("remote", adapter="a2a")])


if __name__ == "__main__":
    PAGE.write_text(with_a_fresh_table(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
