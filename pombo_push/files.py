"""Files that hold secrets."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from pombo_push.errors import ConfigError

_MAX_SOCKET_PATH = 100
"""`sun_path` has 104 bytes on macOS and 108 on Linux."""


def make_private_folder(path: Path) -> None:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"DATA_DIR: cannot make {path}: {error.strerror}") from None


def refuse_as_root(folder: Path) -> None:
    """Root would leave files in a service's folder that the service can no longer open."""
    if os.geteuid() == 0 and (owner := folder.stat().st_uid) != 0:
        raise ConfigError(f"DATA_DIR: {folder} belongs to user {owner}; run this as that user, not as root")


@contextmanager
def secret_file(path: Path, *, replace: bool) -> Iterator[IO[bytes]]:
    """Write a file of mode 0600 that appears whole or not at all. Raises `FileExistsError`."""
    try:
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if replace:
                twin = Path(file.name + ".new")
                twin.hardlink_to(file.name)
                twin.replace(path)
            else:
                path.hardlink_to(file.name)
    except FileExistsError:
        raise
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def socket_address(path: Path) -> Iterator[str]:
    """A name for the unix socket at `path` that fits the kernel's limit, however deep the folder."""
    if len(bytes(path.absolute())) <= _MAX_SOCKET_PATH:
        yield str(path.absolute())
        return
    with tempfile.TemporaryDirectory() as short:
        Path(short, "d").symlink_to(path.parent.absolute())
        yield f"{short}/d/{path.name}"
