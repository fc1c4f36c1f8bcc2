"""The parent of one started command. Run as a script, with the standard library alone, so that it starts quickly.

On Linux it adopts every orphan among the command's descendants, and stays until the last has ended. So all that the
command started is always found below this process, however it was forked, detached or renamed.

It reads what to start from standard input. It writes the command's process id, or minus the error number, and later
the command's exit code.
"""

import ctypes
import marshal
import os
import sys

PR_SET_CHILD_SUBREAPER = 36
# Python ignores SIGPIPE and SIGXFSZ, which a child would inherit. Importing `signal` would double the start-up time.
IGNORED_SIGNALS = (13, 25)


def report(number: int) -> None:
    try:  # noqa: SIM105 (contextlib is slow to import)
        os.write(1, b"%d\n" % number)
    except BrokenPipeError:
        pass


def supervise() -> None:
    command, env, folder, account = marshal.loads(sys.stdin.buffer.read())
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    streams = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0), (os.POSIX_SPAWN_DUP2, 2, 1)]
    os.environ["PATH"] = env.get("PATH", os.defpath)
    try:
        os.chdir(folder)
        if account:
            os.setgroups([])
            os.setgid(account[1])
            os.setuid(account[0])
        leader = os.posix_spawnp(command[0], command, env, file_actions=streams, setpgroup=0, setsigdef=IGNORED_SIGNALS)
    except OSError as error:
        report(-(error.errno or 1))
        return
    report(leader)
    while True:
        try:
            pid, status = os.wait()
        except ChildProcessError:
            return
        if pid == leader:
            report(os.waitstatus_to_exitcode(status))


if __name__ == "__main__":
    supervise()
    os._exit(0)
