"""Runs `hydra` by forking a process that has its imports done, since they are most of what a start costs.

Run as a script it is that process. A request is five descriptors: a file with the arguments, environment
and directory; a pipe for the child's pid and then its exit code; and the standard three.
"""

import gc
import json
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from contextlib import ExitStack, suppress
from importlib import import_module

import msgspec
import psutil

_IMPORTED_ON_DEMAND = ("rich.console", "rich.table", "difflib", "websockets.sync.client")


class ForkServer:
    def __init__(self):
        self._socket, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__], env={"TZ": "UTC"}, stdin=theirs
            )

    def start(self, arguments, env, cwd, streams):
        """Returns the pid, and the pipe on which it will say its exit code."""
        reading, writing = os.pipe()
        with tempfile.TemporaryFile() as request:  # arguments can be too long for a datagram
            request.write(json.dumps([arguments, env, str(cwd)]).encode())
            request.seek(0)
            socket.send_fds(self._socket, [b"."], [request.fileno(), writing, *(s.fileno() for s in streams)])
        os.close(writing)
        news = os.fdopen(reading, "rb", buffering=0)
        return int(news.readline()), news

    def run(self, arguments, env, cwd, input=b"", text=True):
        """As `subprocess.run` does, with the output captured."""
        with ExitStack() as stack:
            stdin, *outputs = streams = [stack.enter_context(tempfile.TemporaryFile()) for _ in range(3)]
            stdin.write(input.encode() if isinstance(input, str) else input)
            stdin.seek(0)
            pid, news = self.start(arguments, env, cwd, streams)
            try:
                code = int(stack.enter_context(news).readline())
            except BaseException:  # the test's time is up
                os.kill(pid, signal.SIGKILL)
                raise
            printed = [os.pread(each.fileno(), os.fstat(each.fileno()).st_size, 0) for each in outputs]
        return subprocess.CompletedProcess(arguments, code, *(p.decode() if text else p for p in printed))

    def start_daemon(self, env):
        with open(os.devnull, "r+b") as nowhere:
            pid, news = self.start(["up", "--foreground"], env, "/", [nowhere] * 3)
        news.close()
        return psutil.Process(pid)

    def close(self):
        self._process.kill()
        self._process.wait()
        self._socket.close()


def _serve():
    import hydra_daemon.app
    import hydra_daemon.cli

    for module in pkgutil.iter_modules(hydra_daemon.cli.__path__, "hydra_daemon.cli."):
        import_module(module.name)
    for name in _IMPORTED_ON_DEMAND:
        import_module(name)
    _resolve_annotations(msgspec.Struct)
    gc.freeze()  # A collection in a child would touch, and so copy, every page of the imports.
    signal.signal(signal.SIGCHLD, _reap)
    requests, parent = socket.socket(fileno=os.dup(0)), os.getppid()
    requests.settimeout(1)
    while os.getppid() == parent:
        try:
            _, descriptors, *_ = socket.recv_fds(requests, 1, 5)
        except TimeoutError:
            continue
        if os.fork() == 0:
            requests.close()
            _become_hydra(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def _resolve_annotations(base):
    """msgspec does this once for each struct, at its first use."""
    for struct in base.__subclasses__():
        with suppress(TypeError, NameError):  # It is one that is never decoded.
            msgspec.msgpack.Decoder(struct)
        _resolve_annotations(struct)


def _reap(*_):
    """Ignoring SIGCHLD would leave no zombie either, but the children's CPU time would go uncounted."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _become_hydra(request, news, *streams):
    from hydra_daemon.__main__ import main

    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with open(request) as file:
        sys.argv[1:], env, cwd = json.load(file)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    os.write(news, b"%d\n" % os.getpid())
    code = 0
    try:
        main()
    except SystemExit as end:
        code = int(end.code or 0)
    except Exception:  # noqa: BLE001 - as the interpreter would
        traceback.print_exc()
        code = 1
    sys.stdout.flush()
    sys.stderr.flush()
    try:
        os.write(news, b"%d\n" % code)
    finally:
        os._exit(code)


if __name__ == "__main__":
    _serve()
