"""Real Redis on loopback: one server, a Sentinel service, or a cluster."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import redis

from pombo_push.store.private import find_server
from tests.support import free_port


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


class RedisServer:
    def __init__(self, folder, *lines, sentinel=False):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis(port=self.port, host="127.0.0.1", protocol=2, retry=None, socket_timeout=10)
        self._flags = ["--sentinel"] if sentinel else []
        defaults = [] if sentinel else ['save ""', "appendonly yes", "repl-diskless-sync-delay 0"]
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
        self.process.kill()
        self.process.wait()
        self.client.close()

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
    """Servers that fail over. `url` is for the relay."""

    def __init__(self, url, servers, sentinels=()):
        self.url, self.servers, self.sentinels = url, servers, sentinels

    def holder(self):
        """The live primary that has the store."""

        def holds(server):
            alive = server.process.poll() is None
            return alive and server.client.info("replication")["role"] == "master" and server.client.dbsize()

        return until(lambda: next(filter(holds, self.servers), None))


@contextmanager
def sentinel_group(folder):
    """A primary, its replica and one Sentinel."""
    with ExitStack() as stack:
        primary = stack.enter_context(RedisServer(folder / "primary"))
        replica = stack.enter_context(RedisServer(folder / "replica", f"replicaof 127.0.0.1 {primary.port}"))
        until(lambda: replica.client.info("replication")["master_link_status"] == "up")
        lines = [
            f"monitor pombo 127.0.0.1 {primary.port} 1",
            "down-after-milliseconds pombo 1500",
            "failover-timeout pombo 5000",
        ]
        sentinel = RedisServer(folder / "sentinel", *(f"sentinel {line}" for line in lines), sentinel=True)
        stack.enter_context(sentinel)
        until(
            lambda: any(
                r["master-link-status"] in ("ok", b"ok") for r in sentinel.client.sentinel_slaves("pombo")
            )
        )
        yield Group(f"redis+sentinel://127.0.0.1:{sentinel.port}/pombo", [primary, replica], [sentinel])


@contextmanager
def cluster_group(folder):
    """Three primaries, and a replica of the one that has the store's slot."""
    with ExitStack() as stack:
        servers = []
        for number in range(4):
            server = RedisServer(folder / str(number), "cluster-enabled yes", "cluster-node-timeout 1500")
            # Redis 6.2 has no setting for the bus port: it is always 10,000 above.
            while not _free(server.port + 10_000):
                server = RedisServer(server.folder, "cluster-enabled yes", "cluster-node-timeout 1500")
            servers.append(stack.enter_context(server))
        for number, server in enumerate(servers[:3]):
            server.client.execute_command(
                "CLUSTER ADDSLOTS", *range(number * 5462, min((number + 1) * 5462, 16384))
            )
        for server in servers[1:]:
            server.client.execute_command("CLUSTER MEET", "127.0.0.1", servers[0].port)
        holder = servers[servers[0].client.execute_command("CLUSTER KEYSLOT", "pombo") // 5462]
        holder_id = holder.client.execute_command("CLUSTER MYID")
        until(lambda: servers[3].client.execute_command("CLUSTER REPLICATE", holder_id))
        until(lambda: servers[3].client.info("replication")["master_link_status"] == "up")
        for server in servers:
            until(lambda server=server: _formed(server))
        yield Group("redis+cluster://" + ",".join(f"127.0.0.1:{server.port}" for server in servers), servers)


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
