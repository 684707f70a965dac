"""The files of a checkpoint, in a folder or on the hub. A file is downloaded only when it is asked for."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from edgewright.bundle import Location
from edgewright.errors import EdgewrightError


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "edgewright"
    return Path(os.environ.get("EDGEWRIGHT_CACHE") or default).expanduser().resolve()


class Checkpoint:
    def __init__(self, model: Location, revision: str | None = None, tokenizer: Location | None = None) -> None:
        """`tokenizer` names another checkpoint to take the tokenizer from."""
        folder = Path(model).expanduser()
        self.on_hub = not os.path.isdir(folder)  # noqa: PTH112  (pathlib raises for a very long name)
        self.base: Checkpoint | None = None  # the model that an adapter changes
        if not self.on_hub:
            if revision:
                raise EdgewrightError(f"{model} is a folder, which has no revisions; leave out the revision")
            self.folder = folder.resolve()
            self.name, self.revision = str(self.folder), _fingerprint(self.folder)
        elif (
            isinstance(model, str)
            and re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", model)
            and len(model) < 200
            and not folder.exists()
        ):
            self.name, self.revision = model, revision or "main"
            try:
                self.folder = self._download("config.json").parent
            except EdgewrightError:
                if not (others := self._listing & {"adapter_config.json", "tokenizer_config.json"}):
                    raise
                self.folder = self._download(min(others)).parent
            self.revision = self.folder.name  # the commit, so that every file comes from one version
        else:
            raise EdgewrightError(f"{model} is not a folder; give a checkpoint folder, a bundle or a hub id")

        if not self.file("config.json") and (adapter := self.json("adapter_config.json")):
            self.base = Checkpoint(adapter.get("base_model_name_or_path") or "its base model", adapter.get("revision"))
        self.tokenizer_source = self if tokenizer is None or tokenizer == model else Checkpoint(tokenizer)

    @property
    def identity(self) -> tuple[Any, ...]:
        """Differs between any two checkpoints that could export differently."""
        others = [other.identity for other in (self.base, self.tokenizer_source) if other and other is not self]
        return (self.name, self.revision, *others)

    def file(self, name: str) -> Path | None:
        """What an adapter lacks, such as a config or a tokenizer, comes from its base model."""
        path = self.folder / name
        if path.is_file():
            return path
        if self.on_hub and name in self._listing:
            return self._download(name)
        return self.base.file(name) if self.base else None

    def required(self, name: str) -> Path:
        if path := self.file(name):
            return path
        raise EdgewrightError(f"{self.name} has no {name}; give a whole checkpoint, as save_pretrained writes it")

    def json(self, name: str) -> Any:
        """The content of a JSON file; an empty dictionary if there is none."""
        try:
            return json.loads(path.read_bytes()) if (path := self.file(name)) else {}
        except ValueError as error:
            raise EdgewrightError(f"{name} in {self.name} is not valid JSON: {error}") from error

    @cached_property
    def _listing(self) -> set[str]:
        """The files on the hub, kept for use offline: a file that is only out of reach must not pass as absent."""
        kept = cache_folder() / "listings" / f"{self.name.replace('/', '--')}-{self.revision}.json"
        if kept.is_file():
            return set(json.loads(kept.read_bytes()))
        with self._hub() as hub:
            info = hub.model_info(self.name, revision=self.revision)
        names = [sibling.rfilename for sibling in info.siblings]
        if info.sha == self.revision:  # a commit never changes
            with suppress(OSError):
                kept.parent.mkdir(parents=True, exist_ok=True)
                (draft := kept.with_suffix(f".{os.getpid()}")).write_text(json.dumps(names))
                draft.replace(kept)
        return set(names)

    def _download(self, name: str) -> Path:
        with self._hub() as hub:
            return Path(hub.hf_hub_download(self.name, name, revision=self.revision))

    @contextmanager
    def _hub(self) -> Iterator[Any]:
        import huggingface_hub  # slow to import, and a folder does not need it

        try:
            yield huggingface_hub
        except Exception as error:  # its HTTP client, and so the base of its errors, differs between versions
            cause = str(error).partition("\n")[0].partition(". ")[0]
            raise EdgewrightError(
                f"{self.name} is not a folder, and the hub did not give it ({cause}); check the name and the "
                "connection, set HF_TOKEN for a gated model, or give the checkpoint's folder"
            ) from error


def _fingerprint(folder: Path) -> str:
    """Changes whenever a file of the checkpoint is written, without reading gigabytes to find out."""
    files = sorted(path for pattern in ("*", "[0-9]_*/*") for path in folder.glob(pattern) if path.is_file())
    stats = [(str(path.relative_to(folder)), path.stat()) for path in files if _READ.fullmatch(path.name)]
    return hashlib.sha256(repr([(n, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for n, s in stats]).encode()).hexdigest()[
        :40
    ]


_READ = re.compile(
    r".*\.(safetensors|model|spm|jinja)|(pytorch|adapter)_model.*\.bin|(vocab|merges)\.txt"
    r"|(.*config.*|.*\.index|tokenizer|vocab|modules|special_tokens_map|added_tokens)\.json"
)
