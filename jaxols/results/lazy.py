"""Properties that are computed on first use."""

from typing import Any


class lazy:
    """A property that is computed once, unless the fit is traced."""

    def __init__(self, compute: Any) -> None:
        self.compute = compute
        self.__doc__ = compute.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        value = self.compute(instance)
        # A tracer from a transform inside the one that made the fit must not outlive it.
        if not instance._traced:
            instance.__dict__[self.name] = value
        return value
