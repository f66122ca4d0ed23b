"""The Streamr peer's benchmarks. `python -m bench.streamr --help` lists them. They need tests/js."""
