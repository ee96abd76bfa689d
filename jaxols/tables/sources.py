"""Chooses how the data of a call is read."""

from typing import Any

from jaxols.tables import frames
from jaxols.tables.frames import Frame
from jaxols.tables.in_memory import InMemory
from jaxols.tables.request import request_for


def open_table(data: Any, formula: str, scope: dict[str, Any], **options: Any) -> Any:
    frame = Frame(frames.as_table(data))
    return InMemory(request_for(frame.names, formula, scope, **options), frame)
