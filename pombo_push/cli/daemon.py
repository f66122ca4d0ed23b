"""The relay as a process: signals, the log, the start-up message and systemd."""

import asyncio
import gc
import resource
import signal
import sys
from contextlib import AsyncExitStack, suppress

import structlog
import uvloop

from pombo_push import __version__
from pombo_push.app import Relay
from pombo_push.cli import logs
from pombo_push.cli.keys import describe, render_info
from pombo_push.cli.systemd import Notifier
from pombo_push.errors import PomboError
from pombo_push.settings import Settings, load_settings

_YOUNG_OBJECTS = 50_000
"""Between collections. A fan-out makes short-lived objects far faster than the default expects."""
_OPEN_FILES = 16_384


def run_daemon() -> None:
    settings = load_settings()
    logs.configure(settings)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES) if hard > 0 else _OPEN_FILES), hard)
        )
    try:
        uvloop.run(_until_signalled(settings))
    except PomboError:
        raise
    except Exception as error:  # noqa: BLE001 (a traceback's text could hold a token)
        logs.log_bug(error)
        sys.exit(1)


async def _until_signalled(settings: Settings) -> None:
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(logs.on_loop_error)
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    with Notifier.from_environment() as notifier:
        async with AsyncExitStack() as stack:
            # Only the serving is cancelled, so no signal cuts short the stop, which has its own deadlines.
            serving = asyncio.create_task(_serve(settings, notifier, stack))
            serving.add_done_callback(lambda _: stop.set())
            await stop.wait()
            serving.cancel()
            notifier.send("STOPPING=1")
            with suppress(asyncio.CancelledError):
                await serving
    structlog.get_logger().info("stopped")


async def _serve(settings: Settings, notifier: Notifier, stack: AsyncExitStack) -> None:
    relay = await stack.enter_async_context(Relay(settings))
    # What start-up made lives for ever, so no collection need walk it again.
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    info = describe(settings, relay.identity, relay.entry_point, relay.admin_url)
    if logs.wants_json(settings):
        structlog.get_logger().info("started", version=__version__, **info)
    else:
        print(f"pombo-push {__version__}\n\n{render_info(info)}\n", flush=True)
    relay.start_task(notifier.supervise(relay.view))
    await relay.failure()
