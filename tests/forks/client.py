"""`client.py SOCKET MODULE ARGUMENTS...` has a server's fork run the module, passes signals on, and ends as it does."""

import marshal
import os
import signal
import socket
import sys


def is_open(descriptor):
    try:
        return os.get_inheritable(descriptor)
    except OSError:  # the one that listed the others
        return False


def main(address, *command):
    descriptors = [number for number in map(int, os.listdir("/dev/fd")) if is_open(number)]  # noqa: PTH208
    request = command, dict(os.environ), os.getcwd(), os.umask(0), descriptors  # noqa: PTH109
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"."], descriptors)
        server.sendall(marshal.dumps(request))
        answers = server.makefile()
        fork = int(answers.readline())
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda number, _: os.kill(fork, number))
        status = int(answers.readline())
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)


main(*sys.argv[1:])
