"""sending.py PEERS IDLE: sends to that many addresses, and to its store, beside idle sockets.

It needs a network namespace of its own, and MASTER_PORT.
"""

import os
import resource
import socket
import subprocess
import sys
import time

peers, idle = map(int, sys.argv[1:])
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
server = socket.create_server(("", 0))
store = socket.create_server(("", int(os.environ["MASTER_PORT"])))


def connected(listener, address):
    own = socket.create_connection((address, listener.getsockname()[1]), None, ("127.0.0.1", 0))
    return own, listener.accept()[0]


held = [connected(server, "127.0.2.1") for _ in range(idle)]
pairs = [connected(server, f"127.0.1.{1 + peer}") for peer in range(peers)]
pairs += [connected(store, "127.0.3.1"), connected(server, "127.0.0.1")]
while not os.path.exists("enough"):
    for sender, receiver in pairs:
        sender.sendall(bytes(32 << 10))
        receiver.recv(32 << 10, socket.MSG_WAITALL)
    time.sleep(0.01)
