"""What a result says about where it was measured: the CPU, the core count and the tools. Nothing that names a host."""

import platform
import re
from importlib import metadata

from scalelab.definition.experiment import Arm
from scalelab.errors import BadInput
from scalelab.hosts import linux
from scalelab.plugin import lab
from scalelab.stack import tools


def testbed_name(chosen: str | None = None) -> str:
    if chosen is not None:
        if not re.fullmatch(r"\w[\w.-]{0,79}", chosen):
            raise BadInput(f"--testbed `{chosen}`: use up to 80 letters, digits, dots, - and _.")
        return chosen
    model = re.search(r"^model name\s*: (.*)", linux.setting("/proc/cpuinfo") or "", re.MULTILINE)
    cpu = re.sub(r"\(r\)|\(tm\)|\bcpu\b|processor|@.*|\d+-core|with .*", "", (model[1] if model else "").lower())
    words = re.findall(r"[a-z0-9]+", cpu) or [platform.system().lower(), platform.machine().lower()]
    return "-".join([*words, f"{len(linux.usable_cores())}c", tools.require("haproxy").source])


def programs_for(arm: Arm | None) -> list[str]:
    """With no arm, the lab's."""
    needs = arm.own.service.needs if arm and arm.own else ("postgres", "redis")
    return [name for name in tools.MEASURING if name.removesuffix("-server") in (*needs, "haproxy", "wrk")]


def versions(arm: Arm | None = None) -> dict[str, str]:
    programs = {name.removesuffix("-server"): tools.require(name).version for name in programs_for(arm)}
    libraries = {} if arm and arm.own else {name: metadata.version(name) for name in lab().libraries}
    return {**programs, "python": platform.python_version(), **libraries}
