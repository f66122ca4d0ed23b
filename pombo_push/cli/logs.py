"""The daemon's log. Only our own words reach it: libraries and exceptions quote addresses and tokens."""

import asyncio
import logging
import sys
import traceback
from pathlib import Path
from typing import Any

import structlog

from pombo_push.settings import Settings


def wants_json(settings: Settings) -> bool:
    return settings.log_format == "json" if settings.log_format else not sys.stderr.isatty()


def configure(settings: Settings) -> None:
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    renderer: structlog.typing.Processor = (
        structlog.processors.JSONRenderer()
        if wants_json(settings)
        else structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), pad_event_to=0)
    )
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    logging.basicConfig(handlers=[logging.NullHandler()], level=logging.CRITICAL, force=True)
    logging.captureWarnings(True)
    ours = logging.getLogger("pombo_push")
    ours.setLevel(level)
    ours.addHandler(_Forward())


class _Forward(logging.Handler):
    """Below the command we use the standard library's logging, which is quick to import and silent."""

    def emit(self, record: logging.LogRecord) -> None:
        structlog.get_logger().log(record.levelno, record.getMessage(), **getattr(record, "fields", {}))


def log_bug(error: BaseException) -> None:
    """Say what was raised and where, without the exception's text."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    frames = traceback.extract_tb(error.__traceback__)
    trace = [f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames]
    structlog.get_logger().error("unexpected error", error=type(error).__name__, trace=trace)


def on_loop_error(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    error = context.get("exception")
    if isinstance(error, BaseException) and not isinstance(error, ConnectionError | TimeoutError):
        log_bug(error)
