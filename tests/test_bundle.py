import json
import resource
import shutil
import subprocess
import sys

import onnx
import pytest

from edgewright import EdgewrightError, export, load, pipeline
from edgewright.bundle import MANIFEST, Bundle, write_manifest
from edgewright.exporter import export as export_module
from edgewright.exporter import staging
from edgewright.runtime.model import Model

FILES = [MANIFEST, "decoder.onnx", "weights.bin", "tokenizer.json"]


@pytest.fixture
def bundle(saved, tmp_path):
    return shutil.copytree(saved("llama").bundle(), tmp_path / "模型 copy")


def test_a_bundle_can_be_moved(bundle, decoder):
    assert load(bundle).generate([[5, 6]], max_new_tokens=5) == decoder.generate([[5, 6]], max_new_tokens=5)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("damage", ["cut", "flipped", "missing"])
def test_damage_is_refused_by_name(bundle, name, damage):
    data = bytearray((bundle / name).read_bytes())
    data[len(data) // 2] ^= 1
    (bundle / name).unlink()
    if damage != "missing":
        (bundle / name).write_bytes(data[: len(data) // 2] if damage == "cut" else data)
    with pytest.raises(EdgewrightError, match=name):
        load(bundle)


def test_a_newer_format_is_refused(bundle):
    (bundle / MANIFEST).write_text(json.dumps({"format": 99}))
    with pytest.raises(EdgewrightError, match=r"format 99.*upgrade"):
        load(bundle)


def test_a_link_out_of_the_folder_is_refused(bundle):
    (bundle / "weights.bin").symlink_to((bundle / "weights.bin").rename(bundle.parent / "outside"))
    with pytest.raises(EdgewrightError, match="outside the bundle"):
        load(bundle)


def test_replacing_a_bundle_does_not_harm_a_model_that_has_it_loaded(saved, bundle):
    model = load(bundle)
    before = model.generate([[5, 6]], max_new_tokens=5)
    export(saved("gpt2").folder, bundle, precision="fp32")
    assert Bundle.open(bundle).manifest.source["family"] == "gpt2"
    assert model.generate([[5, 6]], max_new_tokens=5) == before


def test_a_failed_export_leaves_the_old_bundle(saved, bundle, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(export_module, "write_manifest", full)
    with pytest.raises(EdgewrightError, match="No space"):
        export(saved("gpt2").folder, bundle, precision="fp32")
    assert Bundle.open(bundle).manifest.source["family"] == "llama" and list(bundle.parent.iterdir()) == [bundle]


@pytest.mark.parametrize("inside_a_bundle", [False, True])
def test_export_never_deletes_a_users_files(saved, bundle, inside_a_bundle):
    output = bundle if inside_a_bundle else bundle.parent
    (output / "notes.txt").write_text("mine")
    with pytest.raises(EdgewrightError, match=r"notes\.txt"):
        export(saved("gpt2").folder, output, precision="fp32")
    assert (output / "notes.txt").read_text() == "mine"


def test_a_large_batch_uses_the_loaded_model_even_if_its_bundle_was_replaced(saved, tmp_path):
    bundle, texts = shutil.copytree(saved("bert").bundle(), tmp_path / "bundle"), ["a " * n for n in range(60)]
    classify, expected = pipeline(model=bundle, threads=2), pipeline(model=bundle, threads=2)(texts)
    export(saved("bert:relu").folder, bundle, precision="fp32")
    assert classify(texts) == expected


def resealed(bundle, change):
    """As someone would forge a bundle: with checksums that match."""
    manifest = Bundle.open(bundle).manifest
    change(manifest)
    write_manifest(bundle, manifest)


def test_a_manifest_that_points_outside_is_refused(bundle):
    shutil.copy(bundle / "decoder.onnx", bundle.parent)
    resealed(bundle, lambda manifest: manifest.graphs.append("../decoder"))
    with pytest.raises(EdgewrightError, match="outside the bundle"):
        load(bundle)


@pytest.mark.parametrize("place", ["../weights.bin", "{parent}/weights.bin", "link/weights.bin"])
def test_a_graph_that_points_outside_is_refused(bundle, place):
    shutil.copy(bundle / "weights.bin", bundle.parent)
    graph = onnx.load(bundle / "decoder.onnx", load_external_data=False)
    for entry in (entry for tensor in graph.graph.initializer for entry in tensor.external_data):
        entry.value = place.format(parent=bundle.parent) if entry.key == "location" else entry.value
    resealed(bundle, lambda _: (bundle / "decoder.onnx").write_bytes(graph.SerializeToString()))
    (bundle / "link").symlink_to(bundle.parent)
    with pytest.raises(EdgewrightError, match=r"decoder\.onnx.*(escapes|[Aa]bsolute)"):
        load(bundle)


def test_a_bundle_that_is_replaced_while_it_loads_is_never_mixed(saved, bundle):
    opened = Bundle.open(bundle)
    export(saved("llama:linear").folder, bundle, precision="fp32")
    with pytest.raises(EdgewrightError, match="replaced"):
        Model(opened)


KILLED = """
import os, sys, edgewright
from edgewright.exporter import export, staging
module, name = {"writing": (export, "write_manifest"), "tidying": (staging, "_tidy")}[sys.argv[1]]
setattr(module, name, lambda *_: os.kill(os.getpid(), 9))
edgewright.export(*sys.argv[2:], precision="fp32")
"""


@pytest.mark.parametrize(("moment", "left"), [("writing", "llama"), ("tidying", "gpt2")])
def test_a_killed_export_leaves_a_whole_bundle_and_the_next_clears_up(saved, bundle, moment, left):
    assert subprocess.run([sys.executable, "-c", KILLED, moment, saved("gpt2").folder, bundle]).returncode == -9
    assert Bundle.open(bundle).manifest.source["family"] == left and len(list(bundle.parent.iterdir())) == 2
    export(saved("gpt2").folder, bundle, precision="fp32")
    assert list(bundle.parent.iterdir()) == [bundle]


def test_an_export_that_runs_out_of_space_leaves_the_old_bundle(saved, bundle):
    done = subprocess.run(
        [sys.executable, "-m", "edgewright", "export", saved("gpt2").folder, "-o", bundle, "--precision", "fp32"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "check the space" in done.stderr
    assert Bundle.open(bundle).manifest.source["family"] == "llama" and list(bundle.parent.iterdir()) == [bundle]


@pytest.mark.parametrize("swaps", [True, False])
def test_exports_that_race_leave_one_whole_bundle(saved, tmp_path, monkeypatch, swaps):
    """The second starts and ends inside the first."""
    output, write = tmp_path / "bundle", export_module.write_manifest

    def interrupted(folder, manifest):
        if manifest.source["family"] == "gpt2":
            export(saved("llama").folder, output, precision="fp32")
        write(folder, manifest)

    monkeypatch.setattr(export_module, "write_manifest", interrupted)
    if not swaps:
        monkeypatch.setattr(staging, "_exchanged", lambda *_: False)
    export(saved("gpt2").folder, output, precision="fp32")
    assert Bundle.open(output).manifest.source["family"] == "gpt2" and list(tmp_path.iterdir()) == [output]
