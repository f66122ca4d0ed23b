"""HTTP: admin routes, health, metrics and the status page."""
