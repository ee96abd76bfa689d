"""A formula can use its caller's variables. This caller has none that could pass for a missing column."""

from typing import Any as _Any


def call_plainly(_function: _Any, /, *_arguments: _Any, **_options: _Any) -> _Any:
    return _function(*_arguments, **_options)
