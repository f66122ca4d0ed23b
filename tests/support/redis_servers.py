"""Real Redis on loopback: one server, a Sentinel service, or a cluster."""

import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from itertools import combinations
from pathlib import Path
from urllib.parse import quote

import redis

from pombo_push.store.private import find_server
from tests.support import free_port

SERVICE = "pombo"


def until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while True:
        try:
            if result := condition():
                return result
        except redis.RedisError:
            pass
        assert time.monotonic() < deadline, "Redis did not get there in time"
        time.sleep(0.02)


def _login(password):
    return f":{quote(password, safe='')}@" if password else ""


class RedisServer:
    def __init__(self, folder, *lines, sentinel=False, password=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"redis://{_login(password)}127.0.0.1:{self.port}"
        self.client = redis.Redis(
            "127.0.0.1", self.port, password=password, protocol=2, retry=None, socket_timeout=10
        )
        self.process = None
        self.is_frozen = False
        self._flags = ["--sentinel"] if sentinel else []
        defaults = [] if sentinel else ['save ""', "appendonly yes", "repl-diskless-sync-delay 0"]
        if password:
            defaults += [f"requirepass {password}"] + ([] if sentinel else [f"masterauth {password}"])
        (self.folder / "redis.conf").write_text(
            "\n".join([f"port {self.port}", "bind 127.0.0.1", *defaults, *lines, ""])
        )

    def start(self):
        with (self.folder / "redis.log").open("a") as log:
            command = [os.environ.get("TEST_REDIS_SERVER") or find_server(), "./redis.conf", *self._flags]
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        until(self._answers)

    def _answers(self):
        try:
            return self.client.ping()
        except redis.AuthenticationError:
            return True

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        self.client.close()

    @contextmanager
    def frozen(self):
        """Its sockets stay open and it answers nothing, like a host that has dropped off the network."""
        self.process.send_signal(signal.SIGSTOP)
        self.is_frozen = True
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)
            self.is_frozen = False

    def replication(self):
        """`INFO replication`, or nothing while it is dead or frozen."""
        return {} if self.is_frozen or self.process.poll() is not None else self.client.info("replication")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def dump(self):
        """Every key and value, as someone who copied the data would read them."""
        self.client.config_set("rdbcompression", "no")
        until(self.client.save)
        files = [self.folder / "dump.rdb", *self.folder.rglob("*.aof")]
        return b"".join(file.read_bytes() for file in files)


class Group:
    """Servers that fail over. `url` is for the relay; `servers` are the store's primary and its replica."""

    def __init__(self, url, servers, sentinel=None):
        self.url, self.servers, self.sentinel = url, servers, sentinel

    def _primaries(self):
        servers = [server for server in self.servers if server.replication().get("role") == "master"]
        if self.sentinel is None:
            return servers
        port = self.sentinel.client.sentinel_master(SERVICE)["port"]
        return [server for server in servers if server.port == port]

    def holder(self):
        """The live primary that has the store."""
        return until(self._primaries)[0]

    def successor(self, old):
        """Wait for a failover away from `old`."""
        return until(lambda: [server for server in self._primaries() if server is not old], 90)[0]

    def fail_over(self):
        """As an operator does before maintenance. The old primary stays up."""
        old = self.holder()
        if self.sentinel:
            until(lambda: self.sentinel.client.execute_command("SENTINEL", "FAILOVER", SERVICE))
        else:
            replica = next(server for server in self.servers if server is not old)
            replica.client.execute_command("CLUSTER FAILOVER")
        return self.successor(old)

    def wait_until_whole(self):
        """Until the replica follows the primary, and could take over."""

        def whole():
            if not any(server.replication().get("master_link_status") == "up" for server in self.servers):
                return False
            replicas = self.sentinel.client.sentinel_slaves(SERVICE) if self.sentinel else None
            return replicas is None or any(
                replica["master-link-status"] in ("ok", b"ok") and replica["flags"] in ("slave", b"slave")
                for replica in replicas
            )

        until(whole, 90)


@contextmanager
def sentinel_group(folder, password=None, sentinel_password=None):
    """A primary, its replica and one Sentinel."""
    with ExitStack() as stack:
        primary = stack.enter_context(RedisServer(folder / "primary", password=password))
        replica = RedisServer(folder / "replica", f"replicaof 127.0.0.1 {primary.port}", password=password)
        stack.enter_context(replica)
        until(lambda: replica.replication()["master_link_status"] == "up")
        lines = [
            f"sentinel monitor {SERVICE} 127.0.0.1 {primary.port} 1",
            f"sentinel down-after-milliseconds {SERVICE} 1500",
            f"sentinel failover-timeout {SERVICE} 5000",
            *([f"sentinel auth-pass {SERVICE} {password}"] if password else []),
        ]
        sentinel = RedisServer(folder / "sentinel", *lines, sentinel=True, password=sentinel_password)
        stack.enter_context(sentinel)
        url = f"redis+sentinel://{_login(password)}127.0.0.1:{sentinel.port}/{SERVICE}"
        query = f"?sentinel_password={quote(sentinel_password, safe='')}" if sentinel_password else ""
        group = Group(url + query, [primary, replica], sentinel)
        group.wait_until_whole()
        yield group


@contextmanager
def cluster_group(folder, password=None):
    """Three primaries, and a replica of the one that has the store's slot."""
    lines = ("cluster-enabled yes", "cluster-node-timeout 1500")
    with ExitStack() as stack:
        servers = []
        while len(servers) < 4:
            server = RedisServer(folder / str(len(servers)), *lines, password=password)
            # Redis 6.2 has no setting for the bus port: it is always 10,000 above.
            if _free(server.port + 10_000):
                servers.append(stack.enter_context(server))
        for number, server in enumerate(servers[:3]):
            server.client.execute_command(
                "CLUSTER ADDSLOTS", *range(number * 5462, min((number + 1) * 5462, 16384))
            )
        for one, other in combinations(servers, 2):
            one.client.execute_command("CLUSTER MEET", "127.0.0.1", other.port)
        holder = servers[servers[0].client.execute_command("CLUSTER KEYSLOT", "pombo") // 5462]
        holder_id = holder.client.execute_command("CLUSTER MYID")
        until(lambda: servers[3].client.execute_command("CLUSTER REPLICATE", holder_id))
        for server in servers:
            until(lambda server=server: _formed(server))
        hosts = ",".join(f"127.0.0.1:{server.port}" for server in servers)
        group = Group(f"redis+cluster://{_login(password)}{hosts}", [holder, servers[3]])
        group.wait_until_whole()
        yield group


def _formed(server):
    nodes = server.client.execute_command("CLUSTER NODES").values()
    ok = server.client.execute_command("CLUSTER INFO")["cluster_state"] == "ok"
    return ok and len(nodes) == 4 and sum("slave" in node["flags"] for node in nodes) == 1


def _free(port):
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError):
        return False
    return True
