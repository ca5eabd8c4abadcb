"""A real Ray cluster on the tests' own addresses: a head that runs nothing, and two nodes."""

import os
import secrets
import signal
import subprocess
import sys
from contextlib import contextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path

from pyroute2 import IPRoute

from support import system
from support.box import Box
from support.network import HOSTS

RAY = system.TOOLS / "ray"
HEAD = HOSTS["this-machine.test"]
NODES = {"near": "10.77.0.1", "far": "10.78.0.2"}
SECRET = "node-secret-4b7e19"
_PORTS = count(21000, 200)


@contextmanager
def third_network(network):
    """A namespace for one node alone, from which the head and the test hosts can be reached."""
    forwarding, router = Path("/proc/sys/net/ipv4/ip_forward"), "10.78.0.1"
    with system.in_network() as apart:
        pass

    def configure(routes, link, address):
        [index] = routes.link_lookup(ifname=link)
        for each in (1, index):
            routes.link("set", index=each, state="up")
        routes.addr("add", index=index, address=address, prefixlen=24)

    def way_back(verb):
        with system.in_network(network.far), IPRoute() as routes:
            routes.route(verb, dst="10.78.0.0/24", gateway=HEAD)

    with IPRoute() as routes:
        routes.link("add", ifname="ray", kind="veth", peer={"ifname": "node", "net_ns_fd": apart})
        configure(routes, "ray", router)
    with system.in_network(apart), IPRoute() as routes:
        configure(routes, "node", NODES["far"])
        for hosts in ("198.51.100.0/24", "10.77.0.0/24"):
            routes.route("add", dst=hosts, gateway=router)
    way_back("add")
    forwarding.write_text("1")
    try:
        yield apart
    finally:
        forwarding.write_text("0")
        way_back("del")
        with IPRoute() as routes:
            routes.link("del", ifname="ray")
        os.close(apart)


class Machine(Box):
    """One node, with a home, a state folder and a managed policy of its own."""

    def __init__(self, cluster, name, address, *options):
        super().__init__(cluster.uid)
        self.address, self.ports = address, next(_PORTS)
        self._logs = cluster.temporary.base
        cluster.admit(self)
        self.env |= {"NODE": name, "KEY": SECRET}
        self.policy = self.base / "etc/stockade/policy.yaml"
        self.policy.parent.mkdir(parents=True)
        self.policy.write_text("version: 1\n")
        for file in ("hosts", "resolv.conf"):
            (self.base / "etc" / file).write_text(system.run("cat", f"/etc/{file}"))
        line = f"""
            mount -t overlay -o lowerdir={self.base}/etc:/etc test /etc &&
            exec setpriv --reuid {self.uid} --regid {self.uid} --clear-groups "$@"
        """
        ray = (
            *(sys.executable, "-m", "ray.scripts.scripts", "start", "--block", *options),
            *("--disable-usage-stats", f"--node-ip-address={address}"),
            *(f"--min-worker-port={self.ports + 1}", f"--max-worker-port={self.ports + 150}"),
            *("--object-store-memory=150000000", "--dashboard-agent-listen-port=0"),
        )
        self.said = self.base / "said"
        far = system.in_network(cluster.apart) if name == "far" else nullcontext()
        with far, open(self.said, "w") as said:
            argv = ("unshare", "-m", "sh", "-c", line, "sh", *ray)
            options = {"stdout": said, "stderr": subprocess.STDOUT, "cwd": "/"}
            self.process = self.start(*argv, user=0, group=0, **options)

    def wait_until_up(self):
        def up():
            logs = (self.said, *self._logs.glob("*/logs/raylet*.err"))
            assert self.process.poll() is None, [log.read_text()[-1500:] for log in logs]
            return "Ray runtime started" in self.said.read_text()

        system.until(up, 90)

    def family(self):
        return system.descendants(self.process.pid)

    def kill(self, spare=()):
        doomed = [pid for pid in self.family() if pid not in spare]
        for pid in (self.process.pid, *doomed) if self.process.poll() is None else ():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()


class Cluster:
    def __init__(self, apart, uid, nodes=NODES, mode="token"):
        self.apart, self.uid, self.token, self.mode = apart, uid, secrets.token_hex(32), mode
        port = next(_PORTS)
        self.address, self.nodes, self.temporary = f"{HEAD}:{port}", {}, Box(uid)
        own = (f"--port={port}", f"--temp-dir={self.temporary.base}", "--include-dashboard=false")
        self.head = Machine(self, "head", HEAD, "--head", "--num-cpus=0", *own)
        self.all, self._wanted = [self.head], nodes

    def __enter__(self):
        try:
            self.head.wait_until_up()
            for name in self._wanted:
                self.add(name).wait_until_up()  # two at once would pick the same socket's name
        except BaseException:
            self.__exit__()
            raise
        return self

    def add(self, name):
        options = (f"--address={self.address}", "--num-cpus=1")
        self.nodes[name] = Machine(self, name, NODES[name], *options)
        self.all.append(self.nodes[name])
        return self.nodes[name]

    def admit(self, box):
        box.write(box.home / ".ray/auth_token", self.token, 0o600)
        box.env |= {
            "PYTHONPATH": str(RAY),
            "PYTHONUNBUFFERED": "1",
            "RAY_AUTH_MODE": self.mode,
            "RAY_USAGE_STATS_ENABLED": "0",
            # A lost node is noticed in seconds, and a busy machine is not taken for a full one.
            "RAY_health_check_period_ms": "1000",
            "RAY_memory_monitor_refresh_ms": "0",
        }
        return box

    def __exit__(self, *_):
        for machine in reversed(self.all):
            machine.kill()
            machine.close()
        self.temporary.close()
