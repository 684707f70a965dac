import os
import subprocess
import sys

import pytest

from edgewright import EdgewrightError, export, load, pipeline


def test_a_checkpoint_is_exported_once_for_each_content_and_option(edited):
    folder, stages = edited("bert"), []

    def exports(**options):
        stages.clear()
        pipeline(model=folder, progress=lambda stage, *_: stages.append(stage), **options)
        return bool(stages)

    assert [exports(precision="fp32"), exports(precision="fp32"), exports(), exports()] == [True, False, True, False]
    (folder / "my texts.txt").write_text("not part of the model")
    assert not exports()
    (folder / "config.json").write_text((folder / "config.json").read_text().replace('"gelu"', '"relu"'))
    assert exports(precision="fp32")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "text-generation"}, "serves text-classification"),
        ({"task": "sentiment"}, "sentiment-analysis"),
        ({"precision": "int8"}, "precision"),
        ({"device": "cuda"}, "cuda"),
        ({"device": 0}, "cuda:0"),
        ({"tokenizer": "other"}, "tokenizer"),
        ({"colour": "red"}, "colour"),
    ],
)
def test_what_a_bundle_cannot_honour_raises(saved, options, message):
    with pytest.raises(EdgewrightError, match=message):
        pipeline(model=saved("bert").bundle(), **options)


@pytest.mark.parametrize(
    "options", [{"precision": "fp16"}, {"precision": "int3"}, {"device": "tpu"}, {"task": "text-generation"}]
)
def test_what_an_export_cannot_honour_raises(saved, tmp_path, options):
    with pytest.raises(EdgewrightError, match=next(iter(options.values()))):
        export(saved("bert").folder, tmp_path / "bundle", **options)


def test_load_needs_a_generating_bundle(saved):
    with pytest.raises(EdgewrightError, match=r"pipeline\(\)"):
        load(saved("bert").bundle())
    with pytest.raises(EdgewrightError, match="edgewright export"):
        load(saved("llama").folder)


def test_running_imports_no_export_library_and_sends_no_telemetry(saved):
    program = (
        "import os, sys, edgewright; edgewright.pipeline(model=sys.argv[1])('a', max_new_tokens=2);"
        "print({'torch', 'transformers', 'onnx', 'onnx_ir', 'huggingface_hub'} & set(sys.modules),"
        " os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    output = subprocess.check_output(
        [sys.executable, "-c", program, saved("llama").bundle()], env=environment, text=True
    )
    assert output == "set() 1\n"
