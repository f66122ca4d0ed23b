"""A real chain: anvil as Polygon, with Streamr's registries at their real addresses.

    with Anvil() as anvil:                      # starts in well under a second
        owner = anvil.account()                 # a funded coincurve key
        stream_id = anvil.create_stream(owner, "/push", metadata_with(relay_key.public_key))
        anvil.store(owner, stream_id, anvil.add_storage_node(["http://127.0.0.1:8080"]))
        Chain([anvil.url])                      # or POLYGON_RPC_URLS=anvil.url

It shares no encoding code with `pombo_push.chain`, and anvil does the signing.
"""

import http.client
import json
import subprocess
import time

import eth_abi
from coincurve import PrivateKey
from eth_utils import function_signature_to_4byte_selector

from pombo_push.chain import POLYGON
from pombo_push.protocol.ethereum import address_of
from tests.support import ROOT, free_port

MODULES = ROOT / "tests" / "js" / "node_modules"
NOBODY = "0x" + "00" * 20
EDIT, DELETE, PUBLISH, SUBSCRIBE, GRANT = range(5)


def metadata_with(public_key):
    """Stream metadata as Pombo's own push stream has it."""
    return json.dumps({"partitions": 1, "description": json.dumps({"pk": "0x" + public_key.format().hex()})})


def _runtime_code(contract):
    (artifact,) = MODULES.glob(f"@streamr/network-contracts/dist/artifacts/contracts/*/*/{contract}.json")
    return json.loads(artifact.read_text())["deployedBytecode"]


class Anvil:
    def __init__(self, chain_id=POLYGON.chain_id):
        self.chain_id = chain_id
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        (program, *_) = MODULES.glob("@foundry-rs/anvil-*/bin/anvil")
        options = f"--host 127.0.0.1 --port {self.port} --chain-id {self.chain_id} --hardfork cancun"
        self._process = subprocess.Popen([program, *options.split(), "--auto-impersonate", "--silent"])
        try:
            self._wait_until_listening()
            self._install_registries()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def _wait_until_listening(self):
        deadline = time.monotonic() + 60
        while True:
            try:
                return self.rpc("eth_chainId")
            except ConnectionError:
                assert self._process.poll() is None, "anvil ended"
                assert time.monotonic() < deadline, "anvil does not listen"
                time.sleep(0.02)

    def _install_registries(self):
        streams, storage, nodes = (
            POLYGON.stream_registry,
            POLYGON.stream_storage_registry,
            POLYGON.node_registry,
        )
        self.rpc("anvil_setCode", streams, _runtime_code("StreamRegistryV5"))
        self.rpc("anvil_setCode", storage, _runtime_code("StreamStorageRegistryV2"))
        self.rpc("anvil_setCode", nodes, _runtime_code("NodeRegistry"))
        # Of the three, only this one has anything to set up.
        self.transact(self.account(), storage, "initialize(address,address,address)", streams, nodes, NOBODY)

    def rpc(self, method, *params):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
            connection.request("POST", "/", request, {"content-type": "application/json"})
            reply = json.load(connection.getresponse())
        finally:
            connection.close()
        assert "error" not in reply, reply
        return reply["result"]

    def account(self, pol=100):
        key = PrivateKey()
        self.rpc("anvil_setBalance", address_of(key.public_key), hex(int(pol * 10**18)))
        return key

    def transact(self, key, contract, signature, *arguments):
        """Call a function with flat arguments, and wait for the block. A string may be given as bytes."""
        kinds = signature[signature.index("(") + 1 : -1].split(",")
        kinds = ["bytes" if isinstance(a, bytes) else kind for kind, a in zip(kinds, arguments, strict=True)]
        data = function_signature_to_4byte_selector(signature) + eth_abi.encode(kinds, arguments)
        transaction = {"from": address_of(key.public_key), "to": contract, "data": "0x" + data.hex()}
        assert self.rpc("eth_sendTransactionSync", transaction)["status"] == "0x1", signature

    def create_stream(self, owner, path, metadata="{}"):
        self.transact(owner, POLYGON.stream_registry, "createStream(string,string)", path, metadata)
        return address_of(owner.public_key) + path

    def grant(self, owner, stream_id, permission, user=NOBODY):
        """Without a user, to everyone."""
        signature = "grantPermission(string,address,uint8)"
        self.transact(owner, POLYGON.stream_registry, signature, stream_id, user, permission)

    def create_push_stream(self, relay_public_key):
        """A push stream that is right in every way, under a new owner."""
        owner = self.account()
        stream_id = self.create_stream(owner, "/push", metadata_with(relay_public_key))
        self.grant(owner, stream_id, PUBLISH)
        self.grant(owner, stream_id, SUBSCRIBE, address_of(relay_public_key))
        return stream_id

    def add_storage_node(self, urls=(), metadata=None):
        """Register a new node, and return its address."""
        node = self.account()
        metadata = metadata or json.dumps({"urls": list(urls)})
        self.transact(node, POLYGON.node_registry, "createOrUpdateNodeSelf(string)", metadata)
        return address_of(node.public_key)

    def store(self, owner, stream_id, node):
        self.transact(
            owner, POLYGON.stream_storage_registry, "addStorageNode(string,address)", stream_id, node
        )
