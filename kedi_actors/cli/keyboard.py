"""The input line, on prompt_toolkit. It runs on the printer's thread, with a loop of its own."""

import os
import signal
import sys
from collections.abc import Callable
from typing import Any

from prompt_toolkit.application import Application, run_in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.data_structures import Point
from prompt_toolkit.formatted_text import AnyFormattedText
from prompt_toolkit.input import create_input
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.layout import (
    BufferControl,
    Dimension,
    FormattedTextControl,
    HSplit,
    Layout,
    Window,
)
from prompt_toolkit.layout.processors import BeforeInput
from prompt_toolkit.layout.screen import Char, Screen
from prompt_toolkit.output import Output
from prompt_toolkit.output.plain_text import PlainTextOutput
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.utils import is_dumb_terminal

from kedi_actors.cli import terminal

POLL_SECONDS = 0.05
MOST_ROWS = 4


class InputLine:
    """A line to edit, with text above and below it. Ctrl-C drops the line and is a SIGINT."""

    def __init__(
        self,
        prompt: AnyFormattedText,
        above: AnyFormattedText | None = None,
        below: AnyFormattedText | None = None,
    ) -> None:
        self.buffer, self._keys = Buffer(multiline=False), KeyBindings()
        control = BufferControl(self.buffer, input_processors=[BeforeInput(prompt)])
        height = Dimension(min=1, max=MOST_ROWS)
        window = Window if above is None else _WindowBelowText
        line = window(control, height=height, wrap_lines=True, dont_extend_height=True)
        self.app: Application[None] = Application(
            Layout(HSplit([*_text(above), line, *_text(below)]), line),
            key_bindings=self._keys,
            erase_when_done=above is not None,
            terminal_size_polling_interval=POLL_SECONDS,  # Only the main thread gets SIGWINCH.
            input=create_input(sys.stdin),
            output=_output(),
        )
        self.app.ttimeoutlen, self.app.timeoutlen = 0.05, 0.2  # So that a lone Escape acts soon.
        self.bind("c-c", self._interrupt)
        self.bind("c-z", lambda: run_in_terminal(terminal.suspend))

    def bind(self, key: str, action: Callable[[], object]) -> None:
        """In place of any earlier action for that key."""
        # Escape isn't eager, since it also begins the keys that are pressed with Alt.
        self._keys.add(key, eager=key != "escape")(lambda _: action() and None)

    def run(self, poll: Callable[[], object]) -> None:
        """Block until `leave`, calling `poll` often. Raises what that or a key's action raises."""

        def again() -> None:
            if self.app.loop and not self.app.is_done:
                self.app.loop.call_later(POLL_SECONDS, again)
                poll()

        def failed(_: object, context: dict[str, Any]) -> None:
            if "exception" in context:
                self.leave(context["exception"])

        def begin() -> None:
            assert self.app.loop
            self.app.loop.set_exception_handler(failed)
            self.app.loop.call_soon(again)

        try:
            self.app.run(begin, set_exception_handler=False, handle_sigint=False)
        finally:
            clear_typeahead(self.app.input)  # Or the next line to be read would get these keys.

    def leave(self, error: BaseException | None = None) -> None:
        if self.app.future and not self.app.is_done:
            self.app.exit(exception=error) if error else self.app.exit()

    def _interrupt(self) -> None:
        self.buffer.reset()
        os.kill(os.getpid(), signal.SIGINT)


class _WindowBelowText(Window):
    """Draws its own cursor, and keeps the terminal's hidden at the top of the text above.

    Some terminals rewrap their lines when narrowed and some don't, so from anywhere else there
    would be no telling how far up to erase.
    """

    def write_to_screen(self, screen: Screen, *args: Any, **kwargs: Any) -> None:
        super().write_to_screen(screen, *args, **kwargs)
        x, y = screen.get_cursor_position(self)
        screen.data_buffer[y][x] = Char(screen.data_buffer[y][x].char, "reverse")
        screen.set_cursor_position(self, Point(0, 0))
        screen.show_cursor = False


def _text(text: AnyFormattedText | None) -> list[Window]:
    return [] if text is None else [Window(FormattedTextControl(text), dont_extend_height=True)]


class _Output(Vt100_Output):
    def erase_down(self) -> None:
        # From the screen's first cell, tmux would save what is erased in its scrollback.
        self.write_raw("\x1b[K\x1b[C\x1b[J\x1b[D")


def _output() -> Output:
    if is_dumb_terminal():
        return PlainTextOutput(sys.stderr)
    output = _Output.from_pty(sys.stderr, enable_bell=False)
    output.enable_cpr = False  # The terminal's answer could come after the exit, to the shell.
    return output
