"""A user's function, or a package's method `measure`: which inputs it asks for, and calling it with them."""

import inspect
from typing import Any

from prep_ops.columns.signals.runner import Inputs, one_for_each
from prep_ops.errors import InputError
from prep_ops.sources.own_code import named_function
from prep_ops.spec.names import inputs_among
from prep_ops.spec.signals import OwnFunction, SignalSettings


class OwnCall:
    """The spec's folder must be importable. `what` is its key in the spec."""

    def __init__(self, what: str, settings: SignalSettings | OwnFunction) -> None:
        self.what = what
        if isinstance(settings, OwnFunction):
            self._function, self._arguments = named_function(settings.call, f"{what}.call"), settings.arguments
        else:
            self._function, self._arguments = settings.measure, {}
        signature = inspect.signature(self._function)
        named = [
            each for each in signature.parameters.values() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]
        names = [each.name for each in named if each.name not in self._arguments]
        self.parameters = inputs_among(names, (each.name for each in named if each.default is each.empty))
        first = next(iter(signature.parameters.values()), None)
        # The first goes by position, so that it can take the pictures under any name.
        self._by_position = self.parameters[0] not in names or bool(
            first and first.name == self.parameters[0] and first.kind != first.KEYWORD_ONLY
        )
        try:
            arguments, keywords = self._split({name: [] for name in self.parameters})
            signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise InputError(
                f"{what}: {getattr(settings, 'call', 'measure')} cannot be called with its inputs: {error}"
            ) from None

    def _split(self, inputs: Inputs) -> tuple[list[Any], dict[str, Any]]:
        given = {name: inputs[name if name in inputs else "images"] for name in self.parameters}
        first = [given.pop(self.parameters[0])] if self._by_position else []
        return first, given | self._arguments

    def __call__(self, inputs: Inputs) -> list[Any]:
        arguments, keywords = self._split(inputs)
        return one_for_each(self._function(*arguments, **keywords), len(next(iter(inputs.values()))), self.what)
