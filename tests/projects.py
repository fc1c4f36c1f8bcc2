"""A user's repository, with a small server whose handler each test writes."""

import json
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from driving import commit_all, scalelab

SERVER = """
import asyncio, gzip, itertools, os, signal, subprocess, sys, time

def reply(status=200, body=b"hello", headers=""):
    return f"HTTP/1.1 {status} X\\r\\n{headers}Content-Length: {len(body)}\\r\\n\\r\\n".encode() + body

def burn(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        sum(range(100))

HOST, served = "127.0.0.1", itertools.count()
SETUP

async def handle(path, head, body, writer):
    number = next(served)
HANDLER
    return reply()

async def serve(reader, writer):
    try:
        while True:
            head = (await reader.readuntil(b"\\r\\n\\r\\n")).decode()
            if "expect: 100-continue" in head:
                writer.write(b"HTTP/1.1 100 Continue\\r\\n\\r\\n")
            body = await reader.readexactly(int(head.partition("content-length:")[2].partition("\\r")[0] or 0))
            path = head.split()[1]
            writer.write(reply() if path == "/ready" else await handle(path, head, body, writer))
    except (OSError, EOFError):
        writer.close()

async def main():
    server = await asyncio.start_server(serve, HOST, int(os.environ["PORT"]), backlog=4096, limit=2**20)
    await server.serve_forever()

asyncio.run(main())
"""
SHORT = "rate_rps = 100\nduration_s = 0.3"
# So that only a gross change can decide, and a noisy machine never does.
LOOSE = "[gate.tolerance_percent]\n" + "".join(
    f"{name} = 300\n" for name in ("cpu_us_per_request", "goodput_rps", "ok_p50_ms", "ok_p95_ms", "memory_mb")
)


@dataclass
class Project:
    root: Path

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def edit(self, name, old, new):
        path = self.root / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def server(self, handler="", setup=""):
        body = textwrap.indent(textwrap.dedent(handler), "    ")
        self.write("server.py", SERVER.replace("SETUP", textwrap.dedent(setup)).replace("HANDLER", body))

    def experiment(self, load=SHORT, service="", more="", command=(sys.executable, "server.py"), top="", path="/"):
        table = f'command = {json.dumps([str(word) for word in command])}\nfolder = ".."\nready = "/ready"\n{service}'
        request = f"path = {json.dumps(path)}\n" if path else ""
        text = f"rounds = 2\n{top}\n[service]\n{table}\n[load]\n{request}warmup_s = 0\n{load}\n{more}\n"
        self.write("experiments/api.toml", text)

    def commit(self):
        commit_all(self.root)

    def scalelab(self, *words, **options):
        return scalelab(*words, cwd=self.root, **options)

    def run(self, *words, **options):
        return self.scalelab("run", "api", "--testbed=here", *words, **options)

    def trials(self):
        """Of the last run."""
        path = max(self.root.glob("results/.runs/*/here/api.trials.json"), key=lambda one: one.stat().st_mtime_ns)
        return json.loads(path.read_text())["trials"]

    def figures(self, *words):
        """Of one trial, with its load whole."""
        self.edit("experiments/api.toml", "rounds = 2\n", "rounds = 2\nquick_scale = 1\n")
        done = self.run("--quick", *words)
        self.edit("experiments/api.toml", "quick_scale = 1\n", "")
        assert done.returncode == 0, done.stderr
        return self.trials()[-1]["figures"]

    def gate(self, *words, **options):
        """Its exit code, each figure's finding, and all that it printed."""
        done = self.scalelab("gate", "--base=main", "--format=json", "--no-explain", *words, **options)
        findings = json.loads(done.stdout)["findings"] if done.stdout else []
        return done.returncode, {one["figure"]: one for one in findings}, done.stdout + done.stderr
