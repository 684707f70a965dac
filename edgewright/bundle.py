"""The bundle: one folder with a manifest, graphs, weights and a tokenizer. docs/bundle.md gives the format."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from edgewright.errors import EdgewrightError

FORMAT = 1
MANIFEST = "edgewright.json"
TOKENIZER = "tokenizer.json"
WEIGHTS = "weights.bin"

Location = str | os.PathLike[str]


@dataclass
class Manifest:
    """All that the runtime knows about a model."""

    tasks: list[str]  # the first is the default
    precision: str
    device: str
    source: dict[str, str]  # model, revision, family
    graphs: list[str]  # "encoder", "decoder" or both; each is the file <name>.onnx
    vocabulary: int  # rows of the token table
    max_tokens: dict[str, int]  # the longest sequence that each graph reads
    tokenizer: dict[str, Any] = field(default_factory=dict)  # special_tokens, chat_template, lowercase
    head: dict[str, Any] = field(default_factory=dict)  # how to read an encoder's output
    media: dict[str, Any] = field(default_factory=dict)  # how sound or a picture becomes the encoder's input
    cache: dict[str, Any] = field(default_factory=dict)  # tensors, heads, head_size, rotary
    draft_cost: float = 0.1  # of one more token in a pass of the decoder, as a share of the pass
    generation: dict[str, Any] = field(default_factory=dict)
    task_defaults: dict[str, dict[str, Any]] = field(default_factory=dict)
    layers: dict[str, str] = field(default_factory=dict)  # the form that each weight matrix got
    fidelity: dict[str, Any] | None = None
    files: dict[str, dict[str, Any]] = field(default_factory=dict)  # bytes, sha256
    format: int = FORMAT

    @property
    def model_bytes(self) -> int:
        """The size of the graphs and weights."""
        return sum(entry["bytes"] for name, entry in self.files.items() if name != TOKENIZER)


@dataclass(frozen=True)
class Bundle:
    """A bundle on disk whose files match their checksums."""

    path: Path
    manifest: Manifest
    device: str | None = None  # where to run it, such as "cuda:1"

    @property
    def runs_on(self) -> str:
        return self.device or self.manifest.device

    @classmethod
    def open(cls, path: Location, device: str | None = None) -> "Bundle":
        folder = Path(path).expanduser().resolve()
        manifest = read_manifest(folder)
        if device and (kind := device.partition(":")[0]) != manifest.device:
            raise EdgewrightError(
                f"{folder} was exported for the device {manifest.device}, and cannot run on {device}; "
                f"export the model again with --device {kind}"
            )
        words = [TOKENIZER] if manifest.tokenizer else []
        for name in {*words, WEIGHTS, *(f"{graph}.onnx" for graph in manifest.graphs), *manifest.files}:
            file = folder / name
            if file.resolve().parent != folder:
                raise EdgewrightError(f"{file} leads outside the bundle; copy the real files into one folder")
            if not file.is_file() or _describe(file) != manifest.files.get(name):
                raise EdgewrightError(f"{file} is missing or damaged; copy the bundle again, or export it again")
        return cls(folder, manifest, device)

    def is_in_place(self) -> bool:
        """Whether the folder still holds this bundle, so that the files read from it so far belong together."""
        with suppress(EdgewrightError):
            return read_manifest(self.path).files == self.manifest.files
        return False


def is_bundle(path: Location) -> bool:
    return os.path.isfile(Path(path).expanduser() / MANIFEST)  # noqa: PTH113  (pathlib raises for a very long name)


def read_manifest(folder: Path) -> Manifest:
    if not is_bundle(folder):
        raise EdgewrightError(f"{folder} is not a bundle (it has no {MANIFEST}); make one with `edgewright export`")
    try:
        fields = json.loads((folder / MANIFEST).read_bytes())
        if fields["format"] > FORMAT:
            raise EdgewrightError(
                f"{folder} has format {fields['format']} and this Edgewright reads up to {FORMAT}; upgrade Edgewright"
            )
        if fields.pop("sha256") != _digest(fields):
            raise ValueError("its checksum does not match")
        return Manifest(**fields)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise EdgewrightError(f"{folder / MANIFEST} is damaged ({error}); copy or export the bundle again") from error


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Record the files now in `folder`, and write the manifest beside them."""
    manifest.files = {file.name: _describe(file) for file in sorted(folder.iterdir()) if file.name != MANIFEST}
    fields = asdict(manifest)
    text = json.dumps({**fields, "sha256": _digest(fields)}, indent=1, ensure_ascii=False)
    (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")


def _describe(file: Path) -> dict[str, Any]:
    with file.open("rb") as stream:
        return {"bytes": file.stat().st_size, "sha256": hashlib.file_digest(stream, "sha256").hexdigest()}


def _digest(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
