"""`Items`: an input that is made in Python, and not read from files."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import IO, Any

from cartwheel.engine.api.flow import Data, Files
from cartwheel.engine.api.logical_plan import current_plan
from cartwheel.engine.errors import PluginError, brief
from cartwheel.engine.readers.items import pack
from cartwheel.model.job.inputs import InputFile


class Items:
    """An input of `(position, item)` pairs, for `submit` or inside a `Flow`.

    Each item is captured now. It may be anything that cloudpickle can pickle.
    """

    def __init__(self, items: Iterable[Any]) -> None:
        if isinstance(items, str | bytes) or not isinstance(items, Iterable):
            raise PluginError(f"Items takes a list, or any other iterable, not {brief(items)}")
        if hasattr(items, "itertuples"):
            raise PluginError(
                'Items would get only a DataFrame\'s column names. Give it frame.to_dict("records")'
            )
        self._packed = pack(items)
        self._name = ""

    def __len__(self) -> int:
        return self._packed.items

    def read(self) -> Data:
        """Return the pairs. This is for a `Flow`."""
        if (plan := current_plan.get()) is None:
            raise PluginError("only a Flow reads Items. Outside one, give them to submit")
        self._name = self._name or _name_after(next(plan.items_read))
        file = self._described(InputFile(self._name, "", len(self._packed.data), ""))
        return Files(plan, (file,), self._packed.data).read()

    def _copied_by(self, copy: Callable[[Callable[[IO[bytes]], object]], InputFile]) -> InputFile:
        """Have a client write the items to a file of its job."""
        return self._described(copy(lambda file: file.write(self._packed.data)))

    def _described(self, file: InputFile) -> InputFile:
        _, items, python, functions = self._packed
        return replace(file, items=items, pickled_by=python, functions=functions)


def _name_after(earlier: int) -> str:
    return f"the flow's Items {earlier + 1}" if earlier else "the flow's Items"
