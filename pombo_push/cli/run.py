"""`pombo-push run`."""


def run() -> None:
    """Run the relay until SIGTERM or Ctrl-C. With no settings, it makes keys, a Redis and a network."""
    from pombo_push.cli.daemon import run_daemon

    run_daemon()
