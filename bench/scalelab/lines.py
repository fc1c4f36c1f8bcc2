"""The protocol of the private control sockets: one line there, and one line back."""

import socket
from pathlib import Path


def exchange(path: Path, line: bytes, timeout_s: float) -> bytes:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout_s)
        connection.connect(str(path))
        connection.sendall(line + b"\n")
        with connection.makefile("rb") as reply:
            if answer := reply.readline():
                return answer
    raise ConnectionResetError(f"{path.name} closed without an answer")
