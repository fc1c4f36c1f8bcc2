"""Call the recorder's Lua modules in wrk's own LuaJIT."""

import io
import os
import subprocess
from importlib import resources

from scalelab.load.values import encoded, read_value
from scalelab.stack import tools


def lua(folder, body, cases):
    """`body` is that of a function of `case`. Returns its result for each, and None for nil."""
    (folder / "cases").write_bytes(b"".join(encoded(cases)))
    (folder / "script.lua").write_text(f"""
        package.path = [[{resources.files("scalelab.load")}/lua/?.lua]]
        local storage, cookies = require("storage"), require("cookies")
        local escapes, extract = require("escapes"), require("extract")
        local function run(case) {body} end
        local results = {{}}
        for place, case in ipairs(storage.read("cases")) do results[place] = run(case) end
        storage.write_value(storage.create("results"), results)
        storage.flush()
        os.exit(0)
    """)
    wrk = tools.require("wrk")
    # wrk runs a script as it loads it, before it looks at the URL.
    command = [wrk.path, "-t1", "-c1", "-d1", "-s", "script.lua", "http://127.0.0.1:0"]
    subprocess.run(command, cwd=folder, env=os.environ | wrk.env, check=True, timeout=60)
    results = read_value(io.BytesIO((folder / "results").read_bytes()))
    return [results.get(place) for place in range(1, len(cases) + 1)]
