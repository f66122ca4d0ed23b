"""The test kit needs packages that a plain install lacks."""

from importlib.util import find_spec

from pombo_push.errors import ConfigError


def require_extra() -> None:
    if missing := [name for name in ("fakeredis", "lupa", "h2", "h11") if find_spec(name) is None]:
        raise ConfigError(f"the test kit needs {', '.join(missing)}: install pombo-push[testing]")
