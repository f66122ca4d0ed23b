"""Lets a test on one event loop await a kit that lives on another."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar


class _Housed(Protocol):
    loop: asyncio.AbstractEventLoop


H = TypeVar("H", bound=_Housed)
T = TypeVar("T")
P = ParamSpec("P")


def at_home(
    method: Callable[Concatenate[H, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[H, P], Coroutine[Any, Any, T]]:
    """Run a method on its object's loop."""

    @functools.wraps(method)
    async def hop(self: H, /, *arguments: P.args, **options: P.kwargs) -> T:
        __tracebackhide__ = True
        future = asyncio.run_coroutine_threadsafe(method(self, *arguments, **options), self.loop)
        try:
            return await asyncio.wrap_future(future)
        except AssertionError as failure:
            # The failure is the test's: pytest should show its line, not our frames.
            raise failure.with_traceback(None) from None

    return hop
