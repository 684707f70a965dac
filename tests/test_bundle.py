import json
import shutil

import pytest

from edgewright import EdgewrightError, export, load, pipeline
from edgewright.bundle import MANIFEST, Bundle
from edgewright.exporter import export as export_module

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
