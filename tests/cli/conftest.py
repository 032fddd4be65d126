import pytest
from typer.testing import CliRunner

from kedi_actors.cli.commands import app


@pytest.fixture
def command():
    """Runs the command in this process. An exception that it lets out fails the test."""
    return lambda *arguments: CliRunner().invoke(
        app, [str(each) for each in arguments], catch_exceptions=False
    )


@pytest.fixture
def program(tmp_path):
    def write(*parts):
        path = tmp_path / "program.kedi"
        path.write_text("\n".join(parts), encoding="utf-8")
        return path

    return write
