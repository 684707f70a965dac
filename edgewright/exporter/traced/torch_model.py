"""A checkpoint as transformers' own model on torch, to run and to trace. No other module knows torch or optimum."""

import functools
import inspect
import io
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import optimum.exporters.onnx.model_configs  # noqa: F401  (it fills the table of architectures)
import torch
import transformers
from optimum.exporters.tasks import TasksManager

from edgewright.errors import EdgewrightError
from edgewright.exporter.config import Config
from edgewright.exporter.sweep import Feeds
from edgewright.exporter.weights import Weights

OPSET = 20  # the tracer's newest; its operators mean the same at ours
_CLASSES = {
    "text-generation": transformers.AutoModelForCausalLM,
    "text-classification": transformers.AutoModelForSequenceClassification,
    "token-classification": transformers.AutoModelForTokenClassification,
    "question-answering": transformers.AutoModelForQuestionAnswering,
    "fill-mask": transformers.AutoModelForMaskedLM,
    "feature-extraction": transformers.AutoModel,
}
_TANH_GELUS = ("NewGELUActivation", "FastGELUActivation", "BloomGelu")  # each would be traced as eight operators


def exporters(model_type: str) -> Mapping[str, Any]:
    """optimum's exporter for each task. There are none for a model whose code lies outside transformers."""
    try:
        found = TasksManager.get_supported_tasks_for_model_type(model_type, "onnx", library_name="transformers")
    except KeyError:
        return {}
    return found if model_type in transformers.CONFIG_MAPPING else {}


@contextmanager
def reported(action: str) -> Iterator[None]:
    """Quiets the libraries' warnings, which the check of the trace answers, and gives their failures as ours."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            yield
    except EdgewrightError:
        raise
    except Exception as error:  # they share no narrower base
        cause = str(error).strip().partition("\n")[0]
        raise EdgewrightError(
            f"{action} failed ({type(error).__name__}: {cause}); check config.json, or use another architecture"
        ) from error
    finally:
        transformers.logging.set_verbosity(verbosity)


def read_config(config: Config) -> Any:
    """transformers' reading of `config`. Private keys are left out: one can name a kernel to download and run."""
    values = {key: value for key, value in config.values.items() if not key.startswith("_")}
    if rotary := dict(
        config.get("rope_parameters", dict[str, Any]())
    ):  # transformers 4 would pass over this in silence
        if "rope_theta" not in rotary:
            config.refuse("rope_parameters", "one rope_theta for all layers")
        values["rope_theta"] = values["rotary_emb_base"] = rotary.pop("rope_theta")
        if share := rotary.pop("partial_rotary_factor", None):
            values["partial_rotary_factor"] = values["rotary_pct"] = share
        values["rope_scaling"] = None if rotary.get("rope_type", "default") == "default" else rotary
    with reported("reading config.json"):
        return transformers.AutoConfig.for_model(**values)


class TorchModel(torch.nn.Module):  # type: ignore[misc]
    """Takes transformers' inputs by name, with any cache as `past.N`. Gives (rows, items, width), then the cache."""

    def __init__(self, config: Any, weights: Weights, task: str) -> None:
        super().__init__()
        self._task, self.caches = task, task == "text-generation"
        with reported(f"loading the {config.model_type} model"):
            self.model, self.missing = _load(_CLASSES[task], config, weights)
            self._exporter = exporters(config.model_type)[task + "-with-past" * self.caches](self.model.config)
        self.eval()
        wanted = ["position_ids"] if self.caches else {"token_type_ids"} & {*self._exporter.inputs}
        accepted = inspect.signature(self.model.forward).parameters
        self.inputs = ["input_ids", "attention_mask", *(name for name in wanted if name in accepted)]

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The weights, where they lie. A tied one is the same memory under several names."""
        return {name: tensor.numpy() for name, tensor in self.model.state_dict().items()}

    @property
    def table(self) -> np.ndarray:
        return self.model.get_input_embeddings().weight.detach().numpy()

    @property
    def first_position(self) -> int:
        """RoBERTa's kin count positions from after the padding id."""
        table = getattr(getattr(self.model.base_model, "embeddings", None), "position_embeddings", None)
        return 0 if getattr(table, "padding_idx", None) is None else table.padding_idx + 1  # type: ignore[union-attr]

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        named, past = dict(zip(self.inputs, tensors, strict=False)), tensors[len(self.inputs) :]
        if self.caches:
            cache = transformers.DynamicCache.from_legacy_cache(tuple(zip(past[::2], past[1::2], strict=True)))
            result = self.model(**named, past_key_values=cache, use_cache=True)
            return result["logits"], *(tensor for layer in result["past_key_values"] for tensor in layer)
        result = self.model(**named)
        if self._task == "question-answering":
            return (torch.stack([result["start_logits"], result["end_logits"]], -1),)
        output = result["last_hidden_state" if self._task == "feature-extraction" else "logits"]
        return (output.unsqueeze(1) if self._task == "text-classification" else output,)

    def run(self, feeds: Feeds) -> list[np.ndarray]:
        with reported(f"running the {self.model.config.model_type} model on {feeds['input_ids'].shape[1]} tokens"):
            return [output.numpy() for output in self(*map(torch.from_numpy, self._taken(feeds).values()))]

    def trace(self, feeds: Feeds) -> onnx.GraphProto:
        """What `run` does. The weights stay out of it: they are inputs, under their names in `arrays`."""
        for module in self.modules():
            if type(module).__name__ in _TANH_GELUS:
                module.forward = functools.partial(torch.nn.functional.gelu, approximate="tanh")
        file, taken = io.BytesIO(), self._taken(feeds)
        axes = {name: {0: "rows", 1: "tokens"} if name in self.inputs else {0: "rows", 2: "past"} for name in taken}
        axes["attention_mask"][1] = "keys"
        with reported(f"tracing the {self.model.config.model_type} model"):  # noqa: SIM117
            with self._exporter.patch_model_for_export(self.model):
                torch.onnx.export(
                    self,
                    tuple(map(torch.from_numpy, taken.values())),
                    file,
                    input_names=list(taken),
                    dynamic_axes=axes,
                    opset_version=OPSET,
                    export_params=False,
                    do_constant_folding=False,
                    dynamo=False,
                )
        return onnx.load_from_string(file.getvalue()).graph

    def _taken(self, feeds: Feeds) -> Feeds:
        return {name: feeds[name] for name in (*self.inputs, *(name for name in feeds if name.startswith("past.")))}


def _load(auto: Any, config: Any, weights: Weights) -> tuple[Any, list[str]]:
    """The model, and the names of the weights that the checkpoint lacks. Only eager attention follows every setting."""
    with torch.device("meta"):
        outline = auto.from_config(config, attn_implementation="eager", trust_remote_code=False)
    prefix = f"{outline.base_model_prefix}."
    shapes = {name.removeprefix(prefix): tensor.shape for name, tensor in outline.state_dict().items()}
    in_any_layer = {re.sub(r"\d+", "", name) for name in shapes}
    state = {}
    for name in weights.tensors:
        if shape := shapes.get(name.removeprefix(prefix)):
            state[name] = torch.tensor(weights.get(name, *shape).load())
        elif shape is None and re.sub(r"\d+", "", name.removeprefix(prefix)) in in_any_layer:
            raise EdgewrightError(f"the weights hold more layers than config.json gives, such as {name}")
    model, report = type(outline).from_pretrained(
        None,
        config=config,
        state_dict=state,
        dtype=torch.float32,
        attn_implementation="eager",
        output_loading_info=True,
    )
    return model, report["missing_keys"]
