"""Each scenario takes a rig, and adds its figures to a report."""
