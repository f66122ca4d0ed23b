"""The `pombo` and `make_pombo` fixtures.

pytest loads this module in every run of everyone who installs us, so it imports nothing until it is used.
The relay runs on a thread of its own, so the fixtures suit any async test runner and any loop scope.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pombo_client.testing import BlockingKit, Kit


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--pombo-redis", metavar="URL", help="run the pombo fixture on this Redis, not fakeredis"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "pombo(**options): arguments for the pombo fixture's Kit")


@contextmanager
def _plain_imports() -> Iterator[None]:
    """pytest would recompile a plugin's whole distribution, relay and all, to rewrite its asserts."""
    finders = sys.meta_path
    places = [(place, each) for place, each in enumerate(finders) if hasattr(each, "mark_rewrite")]
    for _, finder in places:
        finders.remove(finder)
    try:
        yield
    finally:
        for place, finder in places:
            finders.insert(place, finder)


@pytest.fixture
def make_pombo(request: pytest.FixtureRequest) -> Iterator[Callable[..., "Kit | BlockingKit"]]:
    """Start any number of separate Pombo relays. It takes the arguments of `pombo_client.testing.Kit`."""
    from pombo_client.testing.extra import require_extra

    require_extra()
    with _plain_imports():
        from pombo_client.testing.blocking import BlockingKit

    # Some runners wrap an async test in a plain function.
    is_async = inspect.iscoroutinefunction(request.function) or inspect.iscoroutinefunction(
        inspect.unwrap(request.function)
    )
    with ExitStack() as stack:

        def make(**options: Any) -> "Kit | BlockingKit":
            options.setdefault("redis_url", request.config.getoption("--pombo-redis"))
            kit = stack.enter_context(BlockingKit(**options))
            return kit.twin if is_async else kit

        yield make


@pytest.fixture
def pombo(
    request: pytest.FixtureRequest, make_pombo: Callable[..., "Kit | BlockingKit"]
) -> "Kit | BlockingKit":
    """A Pombo relay with emulated push services: a `Kit` in an async test, else a `BlockingKit`."""
    marker = request.node.get_closest_marker("pombo")
    return make_pombo(**(marker.kwargs if marker else {}))
