import argparse
import json
import sys

import uvloop

from bench.streamr import network, soak, throughput

parser = argparse.ArgumentParser(
    prog="python -m bench.streamr", description="Exits with 1 if a goal is missed."
)
scenarios = parser.add_subparsers(required=True)
for module in (throughput, network, soak):
    scenario = scenarios.add_parser(module.__name__.rpartition(".")[2], help=module.__doc__)
    scenario.set_defaults(run=module.run)
    for name, default in module.OPTIONS.items():
        scenario.add_argument(f"--{name}", type=int, default=default, help=f"default {default:,}")

options = vars(parser.parse_args())
figures = uvloop.run(options.pop("run")(**options))
print(json.dumps(figures, indent=2))
sys.exit(not figures["goal_met"])
