"""The code as its author wrote it, and as Monty is given it.

This reads tokens and not a syntax tree, since Monty's Python may be newer than the host's.
"""

import io
import itertools
import keyword
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from tokenize import TokenInfo

from kedi_sandbox.boundary import ENCODE
from kedi_sandbox.errors import CodeError

_LAYOUT = (tokenize.COMMENT, tokenize.NL, tokenize.ENDMARKER)
_NESTING = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_STATEMENTS = set(keyword.kwlist) - {"await", "lambda", "not", "None", "True", "False"}
_BINDINGS = {":", *(f"{op}=" for op in ("", "**", "//", "<<", ">>", *"+-*/%@&|^"))}


class Source:
    def __init__(self, code: str, limit: int) -> None:
        """Raises `CodeError` for what can be refused without a worker."""
        encoded = code.encode(errors="backslashreplace")
        if len(encoded) > limit:
            raise CodeError(f"The code is {len(encoded):,} bytes. Keep it within {limit:,}.")
        if not code.strip():
            raise CodeError("The code is empty. Send Python that ends with the value to return.")
        self._lines = io.StringIO(encoded.decode("utf-8-sig") + "\n", newline=None).readlines()
        tokens: list[TokenInfo] = []
        with suppress(tokenize.TokenError, SyntaxError, SystemError):  # Monty reports these.
            tokens = list(tokenize.generate_tokens(iter(self._lines).__next__))
        self._refuse_return_exceptions(tokens)
        statement = _last_statement(tokens)
        self.has_value = _is_expression(statement)
        """Whether `text` ends by encoding its final expression. Its lines keep their numbers."""
        self.text = text = "".join(self._lines)
        if self.has_value:
            start, end = self._offset(statement[0]), self._offset(statement[-1])
            self.text = f"{text[:start]}{ENCODE}(({text[start:end]}\n))"

    def quote(self, number: int) -> str:
        """A line with its number, for an error."""
        number = min(number, len(self._lines))
        line = self._lines[number - 1].strip()
        return f"line {number}: {line if len(line) <= 120 else line[:120] + '…'}"

    def _offset(self, token: TokenInfo) -> int:
        row, column = token.start
        return sum(map(len, self._lines[: row - 1])) + column

    def _refuse_return_exceptions(self, tokens: list[TokenInfo]) -> None:
        # Monty's type check accepts it, and its interpreter raises only on getting there.
        for name, sign in itertools.pairwise(tokens):
            if (name.string, sign.string) == ("return_exceptions", "="):
                raise CodeError(
                    f"Nothing ran.\n{self.quote(name.start[0])}\n  gather() has no "
                    "return_exceptions here. Gather async functions that catch RuntimeError."
                )


def _unbracketed(tokens: list[TokenInfo]) -> Iterator[TokenInfo]:
    depth = 0
    for token in tokens:
        if not depth and token.type not in _LAYOUT:
            yield token
        if token.type == tokenize.OP:
            depth += _NESTING.get(token.string, 0)


def _last_statement(tokens: list[TokenInfo]) -> list[TokenInfo]:
    """Its outermost tokens and the one that ends it. Empty if it's inside a block."""
    last: list[TokenInfo] = []
    current: list[TokenInfo] = []
    for token in _unbracketed(tokens):
        if token.type == tokenize.DEDENT:
            last = []
        elif token.type != tokenize.NEWLINE and token.exact_type != tokenize.SEMI:
            current.append(token)
        elif current:
            last, current = [*current, token], []
    return [] if current else last


def _is_expression(statement: list[TokenInfo]) -> bool:
    words = [token.string for token in statement]
    if not words or words[0] in _STATEMENTS:
        return False
    return _BINDINGS.isdisjoint(itertools.takewhile("lambda".__ne__, words))
