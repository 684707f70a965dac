"""A model's config.json. Each family states the defaults of the values that it reads."""

from collections.abc import Mapping
from typing import Any, NoReturn, TypeVar

from edgewright.errors import EdgewrightError, unknown

T = TypeVar("T")


class Config:
    def __init__(
        self, values: Mapping[str, Any], defaults: Mapping[str, Any] | None = None, file: str = "config.json"
    ) -> None:
        """A null means unset, and sets aside the default as well."""
        self.values = {key: value for key, value in {**(defaults or {}), **values}.items() if value is not None}
        self._file = file

    def get(self, key: str, default: T) -> T:
        value = self.values.get(key, default)
        if default is not None and not isinstance(value, int | float if type(default) is float else type(default)):
            raise EdgewrightError(f"{self._file} has {key}={value!r}, which should be of type {type(default).__name__}")
        return value

    def size(self, key: str, default: int | None = None) -> int:
        """A positive whole number."""
        value = self.values.get(key, default)
        if not isinstance(value, int) or value < 1:
            raise EdgewrightError(f"{self._file} needs a positive whole number for {key}, and has {value!r}")
        return value

    def choice(self, key: str, default: str, table: Mapping[str, T]) -> T:
        name = self.get(key, default)
        if name not in table:
            raise unknown(f"in {self._file}, {key}", name, table)
        return table[name]

    def require(self, **handled: Any) -> None:
        """Refuse values that change the arithmetic, other than the `handled` ones."""
        for key, value in handled.items():
            if self.values.get(key, value) != value:
                self.refuse(key, value)

    def refuse(self, key: str, handled: Any) -> NoReturn:
        stated = f"{key}={self.values[key]!r}" if key in self.values else f"another {key}"
        raise EdgewrightError(f"{self._file} has {stated}, which Edgewright does not handle; it needs {handled!r}")

    def slides(self, layer: int, by_pattern: bool) -> bool:
        """Whether a layer attends within a window: by `layer_types` where the config lists them."""
        kinds: list[str] = self.get("layer_types", [])
        if kinds and (layer >= len(kinds) or kinds[layer] not in ("full_attention", "sliding_attention")):
            self.refuse("layer_types", "full_attention or sliding_attention for each layer")
        return kinds[layer] == "sliding_attention" if kinds else by_pattern

    @property
    def labels(self) -> list[str]:
        names = {int(index): str(name) for index, name in self.get("id2label", dict[str, str]()).items()}
        return [names.get(index, f"LABEL_{index}") for index in range(len(names) or self.size("num_labels", 2))]
