"""Reads the pipeline's debug log, to tell which way a fit went."""

import logging
from contextlib import contextmanager


@contextmanager
def logged():
    """The messages that jaxols logs meanwhile."""
    messages, logger, handler = [], logging.getLogger("jaxols"), logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield messages
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def taking(layout):
    """Asserts that everything fitted meanwhile has this layout."""
    with logged() as messages:
        yield
    assert {message for message in messages if message.startswith("layout")} == {f"layout: {layout}"}
