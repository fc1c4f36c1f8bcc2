"""A private Redis."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import redis

from scalelab.hosts import linux
from scalelab.hosts.process import Launch
from scalelab.stack import tools

# Redis files these under writes, since they can set a lifetime too.
OTHER_READS = ("getex",)


@dataclass(frozen=True)
class RedisServer:
    name: str
    port: int
    password: str

    def url(self, port: int | None = None) -> str:
        return f"redis://:{self.password}@127.0.0.1:{port or self.port}"

    def launch(self, folder: Path, cores: linux.Cores, *, evicts: bool) -> Launch:
        tool, config = tools.require("redis-server"), folder / f"{self.name}.conf"
        # In a file, because any account can read a command line.
        config.write_text(
            f"bind 127.0.0.1\nport {self.port}\nrequirepass {self.password}\ndir {json.dumps(str(folder))}\n"
            + 'save ""\n'
            + ("maxmemory 256mb\nmaxmemory-policy allkeys-lru\n" if evicts else "")
        )
        env = tool.env | {"LC_ALL": "C"}
        return Launch(self.name, [tool.path, config], env, role="store", ready=self.reads, cores=cores)

    def reads(self) -> int:
        with self._client() as client:
            stats = client.info("commandstats")
        return sum(stats.get(f"cmdstat_{command}", {}).get("calls", 0) for command in self._read_commands)

    @cached_property
    def _read_commands(self) -> list[str]:
        with self._client() as client:
            return [*map(str, client.acl_cat("read")), *OTHER_READS]

    def flush_cache(self) -> None:
        with self._client() as client:
            client.flushdb()

    @contextmanager
    def _client(self) -> Iterator[redis.Redis]:
        try:
            with redis.Redis.from_url(self.url(), socket_timeout=1, driver_info=None) as client:
                yield client
        except redis.RedisError as error:
            raise ConnectionError(f"{self.name}: {error}") from None
