"""Intake, merging, fan-out, and the one place that turns a verdict into retry, suspend or remove."""
