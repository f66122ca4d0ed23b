"""Runs real relays and real Redis through faults, overload and floods. See `python -m bench.chaos --help`."""
