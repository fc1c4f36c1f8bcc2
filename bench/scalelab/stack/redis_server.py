"""A private Redis."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import redis

from scalelab.hosts import linux
from scalelab.hosts.process import Launch
from scalelab.stack import tools

READ_COMMANDS = ("get", "mget", "getex", "hget", "hmget", "hgetall")


@dataclass(frozen=True)
class RedisServer:
    name: str
    port: int
    password: str

    def url(self, port: int | None = None) -> str:
        return f"redis://:{self.password}@127.0.0.1:{port or self.port}"

    def launch(self, folder: Path, cores: linux.Cores) -> Launch:
        tool, config = tools.require("redis-server"), folder / f"{self.name}.conf"
        # In a file, because any account can read a command line.
        config.write_text(
            f"bind 127.0.0.1\nport {self.port}\nrequirepass {self.password}\ndir {json.dumps(str(folder))}\n"
            'save ""\nmaxmemory 256mb\nmaxmemory-policy allkeys-lru\n'
        )
        return Launch(self.name, [tool.path, config], env=tool.env | {"LC_ALL": "C"}, ready=self.reads, cores=cores)

    def reads(self) -> int:
        with self._client() as client:
            stats = client.info("commandstats")
        return sum(stats.get(f"cmdstat_{command}", {}).get("calls", 0) for command in READ_COMMANDS)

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
