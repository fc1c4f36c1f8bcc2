"""What other commands say to the live lab, and how they find it."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from scalelab import lines
from scalelab.definition.faults import Fault
from scalelab.definition.workload import Load
from scalelab.errors import BadInput, CannotMeasure

# A link to the lab's private socket, under the folder where it was started.
POINTER = Path("results/.runs/lab.sock")
ANSWER_WAIT_S = 180


class Command(Struct, frozen=True):
    """An empty one only asks for the status."""

    fault: Fault | None = None
    changes: dict[str, Any] | None = None
    # Reserve this many values of `{n}`, so that no two loads share an idempotency key.
    numbers: int = 0


class Status(Struct, frozen=True):
    port: int
    prometheus_port: int
    named: dict[str, Any]
    logs: str
    database_url: str
    redis_urls: list[str]
    next_number: int
    # Every setting, named or not.
    settings: dict[str, Any]
    # Around a user's own service: its experiment's load.
    load: Load | None


class Answer(Struct, frozen=True):
    status: Status
    bad_input: str | None = None
    failure: str | None = None


class NoLab(CannotMeasure):
    pass


def send(command: Command, folders: list[Path] | None = None) -> Status:
    """To the lab that was started in this folder or, failing that, in the nearest one above it."""
    for folder in folders or [Path.cwd(), *Path.cwd().parents]:
        try:
            line = lines.exchange((folder / POINTER).readlink(), msgspec.json.encode(command), ANSWER_WAIT_S)
        except TimeoutError:
            raise CannotMeasure("The lab does not answer. Look at the terminal where it runs.") from None
        except OSError:
            continue
        answer = msgspec.json.decode(line, type=Answer)
        if answer.bad_input:
            raise BadInput(answer.bad_input)
        if answer.failure:
            raise CannotMeasure(answer.failure)
        return answer.status
    raise NoLab("No lab is running here. Start one from this folder, in another terminal, with: scalelab up")
