"""The values of `{env.NAME}`. They reach the recorder in its environment, and are taken out of all that is kept."""

import os
import re
from collections.abc import Mapping

from scalelab.definition.placeholders import ENV, found_in
from scalelab.definition.workload import Load
from scalelab.errors import BadInput

# How JSON, a URL, a form or markup may spell a character that is no letter or digit, once or one within another.
ESCAPED = rb"(?:%(?:25)*[0-9A-Fa-f]{2})+|(?:\\+u[0-9A-Fa-f]{4})+|\\+.|&(?:amp;)*#?\w+;|\+"


def secrets_of(load: Load, environment: Mapping[str, str]) -> dict[str, str]:
    names = [one.column for one in found_in(load.calls) if one.name == ENV and one.column]
    if unset := [name for name in names if not environment.get(name)]:
        raise BadInput(f"The load uses {{env.{unset[0]}}}. Set {' and '.join(unset)} in the environment.")
    return {name: environment[name] for name in names}


def masked(text: bytes, secrets: Mapping[str, str]) -> bytes:
    for name, value in sorted(secrets.items(), key=lambda pair: -len(pair[1])):
        parts = re.findall(rb"[A-Za-z0-9]+|[\x80-\xff]+|.", os.fsencode(value), re.DOTALL)
        pattern = b"".join(part if part.isalnum() else b"(?:%s|%s)" % (re.escape(part), ESCAPED) for part in parts)
        text = re.sub(pattern, b"{env.%s}" % name.encode(), text)
    return text
