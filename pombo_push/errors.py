"""The roots of the error tree.

PomboError            its text is one line, fit to show, and holds no secret
├── ConfigError       the operator's or caller's mistake; the text names the fix
├── Unavailable       something that we depend on did not answer; trying later may work
└── protocol.Refused  a stranger's bad input, with a fixed reason
"""


class PomboError(Exception):
    """Any failure that this project expects and explains."""


class ConfigError(PomboError):
    """A setting, key, file or argument is wrong."""


class Unavailable(PomboError):
    """Redis, the Streamr network, the chain or another service cannot be reached."""
