"""Sets up the log of a master or a worker: for people on a terminal, and elsewhere as JSON."""

import logging
import sys

import structlog
from structlog.typing import Processor


def configure_logging(level: int = logging.INFO) -> None:
    """Configure structlog. Call it only in a process of ours, since a user's has its own setup."""
    rendering: list[Processor] = [
        structlog.processors.format_exc_info,
        structlog.processors.JSONRenderer(),
    ]
    if sys.stderr.isatty():
        rendering = [
            structlog.dev.ConsoleRenderer(
                repr_native_str=True,  # names and errors are users' text, and may hold line ends
                # The default one prints local variables, which may hold the user's data.
                exception_formatter=structlog.dev.plain_traceback,
            )
        ]
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            *rendering,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
