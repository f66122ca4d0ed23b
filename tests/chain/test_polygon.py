import json
import subprocess
import sys

from pombo_push.chain import POLYGON, PUBLIC_RPC_URLS, Contracts
from pombo_push.chain.polygon import SUBGRAPH
from tests.support import ROOT


def test_our_values_are_those_of_streamrs_config_package():
    script = "JSON.stringify(require('@streamr/config').config.polygon)"
    official = json.loads(subprocess.check_output(["node", "-p", script], cwd=ROOT / "tests" / "js"))
    names = ("StreamRegistry", "StreamStorageRegistry", "StorageNodeRegistry")
    assert Contracts(official["id"], *(official["contracts"][name] for name in names)) == POLYGON
    assert tuple(rpc["url"] for rpc in official["rpcEndpoints"]) == PUBLIC_RPC_URLS
    assert official["theGraphUrl"].endswith("/subgraphs/id/" + SUBGRAPH)


def test_the_read_side_loads_no_ethereum_library():
    script = "import sys, pombo_push.chain; print([m for m in sys.modules if m.startswith('eth_')])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
