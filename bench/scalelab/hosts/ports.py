"""Free loopback ports that no other run will take."""

import errno
import random
import socket
from contextlib import ExitStack

from scalelab.errors import BadInput, CannotMeasure

# Below the range from which the kernel picks ports for outgoing connections.
RANGE = range(15_000, 32_000)


class Ports(ExitStack):
    """Holds the UDP port of the same number as a lock. It works across users, and dies with this process.

    Testing the TCP port is not enough: Granian and HAProxy share a port with a second copy without a word.
    """

    def reserve(self, wanted: int | None = None) -> int:
        for port in [wanted] if wanted else random.sample(RANGE, 200):
            lock = socket.socket(type=socket.SOCK_DGRAM)
            try:
                lock.bind(("127.0.0.1", port))
                socket.create_server(("127.0.0.1", port)).close()
            except OSError as error:
                lock.close()
                if wanted:
                    cause = "is in use" if error.errno == errno.EADDRINUSE else "is not allowed"
                    raise BadInput(f"Port {port} {cause}. Choose another with --port.") from None
            else:
                self.enter_context(lock)
                return port
        raise CannotMeasure(f"Found no free port from {RANGE.start} to {RANGE.stop} on 127.0.0.1.")
