"""The address of a service that already runs, and whether load may go there."""

import ipaddress
import re
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

from scalelab.errors import BadInput

DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Url:
    tls: bool
    host: str
    port: int
    # Its path and query.
    target: str

    @property
    def is_address(self) -> bool:
        return _address(self.host) is not None

    @property
    def is_loopback(self) -> bool:
        """By its spelling alone. What any other name stands for is up to whoever owns it."""
        address = _address(self.host)
        return address.is_loopback if address else self.host == "localhost" or self.host.endswith(".localhost")

    @property
    def authority(self) -> str:
        """As the Host header has it."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == DEFAULT_PORTS[self.scheme] else f"{host}:{self.port}"

    @property
    def scheme(self) -> str:
        return "https" if self.tls else "http"

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    def prefix(self, where: str) -> str:
        """What goes before a request's own path."""
        if "?" in self.target:
            raise BadInput(f"{where}: the URL has a query, so no path can be added to it.")
        return self.target.removesuffix("/")

    def check_allowed(self, allowed_hosts: Collection[str]) -> None:
        if not self.is_loopback and self.host not in (host.lower().strip("[]") for host in allowed_hosts):
            raise BadInput(
                f"{self.host} is not this machine, so nothing was sent. "
                f"If you may put load on it, add: --allow-host {self.host}"
            )


def parse_url(text: str, where: str) -> Url:
    try:
        parts = urlsplit(text.strip())
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
    except ValueError:
        raise BadInput(f"{where}: its host or port is not valid.") from None
    if parts.scheme in ("ws", "wss", "grpc"):
        raise BadInput(f"{where}: scalelab times HTTP requests, and not WebSocket or gRPC.")
    if parts.scheme not in DEFAULT_PORTS or port == 0 or not (re.fullmatch(r"[a-z0-9_.-]+", host) or _address(host)):
        raise BadInput(f"{where}: give a URL such as http://127.0.0.1:8000 or https://localhost:8443/items.")
    if parts.username is not None:
        raise BadInput(f"{where}: take the user out of the URL, and send it as `Authorization: Basic {{env.NAME}}`.")
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return Url(parts.scheme == "https", host, port or DEFAULT_PORTS[parts.scheme], target)


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return None if "%" in host else ipaddress.ip_address(host)
    except ValueError:
        return None
