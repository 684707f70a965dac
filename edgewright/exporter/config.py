"""A model's config.json. Each family states the defaults of the values that it reads."""

from collections.abc import Mapping
from typing import Any, TypeVar

from edgewright.errors import EdgewrightError, unknown

T = TypeVar("T")


class Config:
    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = {key: value for key, value in values.items() if value is not None}  # null means unset

    def get(self, key: str, default: T) -> T:
        value = self.values.get(key, default)
        if default is not None and not isinstance(value, int | float if type(default) is float else type(default)):
            raise EdgewrightError(f"config.json has {key}={value!r}, which should be of type {type(default).__name__}")
        return value

    def size(self, key: str, default: int | None = None) -> int:
        """A positive whole number."""
        value = self.values.get(key, default)
        if not isinstance(value, int) or value < 1:
            raise EdgewrightError(f"config.json needs a positive whole number for {key}, and has {value!r}")
        return value

    def choice(self, key: str, default: str, table: Mapping[str, T]) -> T:
        name = self.get(key, default)
        if name not in table:
            raise unknown(f"in config.json, {key}", name, table)
        return table[name]

    def require(self, **handled: Any) -> None:
        """Refuse values that change the arithmetic, other than the `handled` ones."""
        for key, value in handled.items():
            if self.values.get(key, value) != value:
                raise EdgewrightError(
                    f"config.json has {key}={self.values[key]!r}, which Edgewright does not handle; it needs {value!r}"
                )

    @property
    def labels(self) -> list[str]:
        names = {int(index): str(name) for index, name in self.get("id2label", dict[str, str]()).items()}
        return [names.get(index, f"LABEL_{index}") for index in range(len(names) or self.size("num_labels", 2))]
