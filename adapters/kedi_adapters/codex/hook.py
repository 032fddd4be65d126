"""The program that Codex runs before a shell command or a patch, to ask the relay about it.

It starts once for every call, so it imports next to nothing.
"""

import os
import socket
import sys

TOKEN_VARIABLE = "KEDI_RELAY_TOKEN"
PATH = "/approval"


def main() -> None:
    call = sys.stdin.buffer.read()
    head = (
        f"POST {PATH} HTTP/1.0\r\nAuthorization: Bearer {os.environ[TOKEN_VARIABLE]}\r\n"
        f"Content-Length: {len(call)}\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as relay:
        relay.sendall(head.encode() + call)
        decision = relay.makefile("rb").read().partition(b"\r\n\r\n")[2]
    if not decision.endswith(b"}}"):  # Codex would take half of a denial for consent.
        sys.exit(1)
    sys.stdout.buffer.write(decision)


if __name__ == "__main__":
    main()
