"""Runs the command in a fork of a process that has loaded its libraries, which takes a tenth of the time to start."""

import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

# A fork is too late for the variables that libraries read as they load.
READ_WHEN_NEEDED = ("FLASHCAPS_", "HF_", "PYTEST_")


def _read_at_start():
    return {name: value for name, value in os.environ.items() if not name.startswith(READ_WHEN_NEEDED)}


@functools.cache
def _server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, __file__], **pipes), _read_at_start()


def can_run():
    """The sanitizers look for leaks as a process ends in the usual way."""
    return "ASAN_OPTIONS" not in os.environ and _server()[1] == _read_at_start()


def run(words, cwd=None, timeout=600):
    """As `subprocess.run` with captured text. One thread may call it at a time."""
    server, _ = _server()
    with tempfile.TemporaryDirectory() as folder:
        streams = [os.path.join(folder, name) for name in ("out", "err")]
        request = [words[1:], os.path.abspath(cwd or "."), dict(os.environ), streams, timeout]
        print(json.dumps(request), file=server.stdin, flush=True)
        code = int(server.stdout.readline())
        return subprocess.CompletedProcess(words, code, *(Path(stream).read_text() for stream in streams))


def _serve():
    from flashcaps import _command, _native  # noqa: F401

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    for line in sys.stdin:
        arguments, cwd, environment, streams, timeout = json.loads(line)
        if (child := os.fork()) == 0:
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            for number, stream in enumerate(streams, 1):
                os.dup2(os.open(stream, os.O_WRONLY | os.O_CREAT), number)
            os.chdir(cwd)
            os.environ.clear()
            os.environ.update(environment)
            signal.alarm(timeout)
            os._exit(_command.run_command(arguments))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()
