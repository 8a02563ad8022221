import os
import socket
import sys
from pathlib import Path

import pytest
from support.commands import PROGRAMS, UNREPORTED, profiling, wait_until
from support.peers import require_namespaces
from support.runs import column, value

from ranktape.record.metrics import sock_diag
from ranktape.record.metrics.links import Sockets
from ranktape.record.metrics.ports import Ports
from ranktape.runformat.links import MAX_LINKS


def sent_in_a_namespace(peers, idle):
    """The names of its links. It runs until one has been sampled."""
    require_namespaces()
    job = ["unshare", "--net", sys.executable, PROGRAMS / "sending.py", peers, idle]
    with profiling(*UNREPORTED, *job, env={"MASTER_PORT": "29500"}) as process:
        tapes = Path("run.ranktape")
        wait_until(lambda: any(b"TCP Rate" in own.read_bytes() for own in tapes.glob("**/*.tape")))
        Path("enough").touch()
        assert process.wait() == 0
    return column("select distinct name from metrics where name like 'Link Sent%'")


def test_a_link_is_sampled_but_not_the_stores_nor_one_within_a_host():
    assert sent_in_a_namespace(1, 0) == ["Link Sent: 127.0.0.1 > 127.0.1.1"]
    assert value("select min(value) from metrics where name like 'Link Sent%'") >= 128 << 10


def test_of_thousands_of_sockets_only_the_busiest_links_are_stored():
    assert sent_in_a_namespace(40, 2000)
    rows = "select count(*) from metrics where name like 'Link Sent%'"
    assert value(rows) <= MAX_LINKS * value("select count(*) from metrics where name = 'TCP Rate'")


def test_a_socket_is_looked_up_until_it_is_closed():
    with (
        socket.create_server(("127.0.0.2", 0)) as server,
        sock_diag.open_for(os.getpid()) as netlink,
    ):
        with socket.create_connection(server.getsockname(), None, ("127.0.0.1", 0)) as own:
            inode = os.fstat(own.fileno()).st_ino
            known = [
                it for it in sock_diag.connections(netlink, socket.AF_INET) if it.inode == inode
            ]
            own.sendall(bytes(1000))
            wanted = [known[0].acked_bytes + 1000]
            wait_until(
                lambda: [it.acked_bytes for it in sock_diag.look_up(netlink, known)] == wanted
            )
        assert known[0].addresses == ("127.0.0.1", "127.0.0.2")
        assert inode not in [it.inode for it in sock_diag.look_up(netlink, known)]


def test_a_request_that_the_kernel_refuses_is_an_error_and_ends_only_the_sampling():
    with sock_diag.open_for(os.getpid()) as netlink, pytest.raises(OSError, match="Invalid"):
        list(sock_diag.connections(netlink, 255))

    sockets = Sockets()
    sockets.follow([1 << 30])  # no such process, and so no namespace to ask
    assert sockets.read() == {}


def test_the_ports_in_use_give_their_speed_traffic_errors_and_drops():
    def write(files):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(f"{text}\n")

    port, eth = "infiniband/mlx5_0/ports/1", "net/eth0"
    write({f"{port}/rate": "200 Gb/sec (4X HDR)", f"{port}/counters/symbol_error": 5})
    write({f"{eth}/device": "", f"{eth}/speed": -1, "net/idle/device": "", "net/veth/speed": 10})
    ports = Ports(Path())
    assert list(ports.read()) == []

    write({f"{port}/counters/port_xmit_data": 1 << 20, f"{port}/counters/symbol_error": 12})
    write({f"net/{name}/statistics/tx_bytes": 3 << 20 for name in ("eth0", "veth")})
    write({f"{eth}/statistics/rx_dropped": 2})
    assert {name: amount for name, amount, _ in ports.read()} == {
        "Port Sent: mlx5_0/1": 4 << 20,
        "Port Speed: mlx5_0/1": 25e9,
        "Port Errors: mlx5_0/1": 7,
        "Port Sent: eth0": 3 << 20,
        "Port Drops: eth0": 2,
    }
