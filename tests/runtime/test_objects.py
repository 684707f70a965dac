"""Reading pictures, and object detection on a tiny random model."""

import json
import re
import shutil

import numpy as np
import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.numpy import load_file, save_file

from edgewright import EdgewrightError, evaluate, export, pipeline
from edgewright.bundle import read_manifest
from edgewright.quantize.detections import Detections
from edgewright.runtime.media.pictures import pixels, read_picture
from tests import media, oracle
from tests.test_cli import edgewright, rows

WIDE, TALL = media.picture(500, 200), media.picture(180, 420, seed=1)


@pytest.fixture(scope="module")
def pipe(saved):
    return pipeline("object-detection", saved("detr").bundle(), threshold=0)


def test_a_wide_and_a_tall_picture_get_what_transformers_gives_each_alone(saved, pipe):
    checkpoint = saved("detr")
    theirs = transformers.pipeline("object-detection", checkpoint.model, image_processor=checkpoint.tokenizer)
    oracle.assert_same(pipe([WIDE, TALL]), [theirs(picture, threshold=0) for picture in (WIDE, TALL)])
    middle = float(np.median([found["score"] for found in pipe(WIDE)]))
    assert pipe(WIDE, threshold=middle) == [found for found in pipe(WIDE) if found["score"] > middle] != []


@given(st.integers(8, 300), st.integers(8, 300), st.integers(0, 2))
def test_pictures_are_scaled_as_transformers_scales_them(width, height, kind):
    sizes = [{"shortest_edge": 80, "longest_edge": 133}, {"max_height": 90, "max_width": 70}, {"height": 9, "width": 7}]
    processor = transformers.DetrImageProcessorPil(size=sizes[kind], do_rescale=False, do_normalize=False)
    picture = media.picture(width, height)
    expected = processor(picture, return_tensors="np").pixel_values.transpose(0, 2, 3, 1)
    assert np.array_equal(pixels(picture, {"size": sizes[kind], "resample": 2}), expected)


def test_every_kind_of_input(pipe, tmp_path):
    WIDE.save(tmp_path / "图.png")
    array, paths = np.asarray(WIDE), [tmp_path / "图.png", str(tmp_path / "图.png")]
    for picture in (*paths, media.encoded(WIDE), array, array / 255, array.transpose(2, 0, 1), array.astype(int)):
        assert pipe(picture) == pipe(WIDE)
    assert pipe(np.stack([array] * 2)) == pipe(images=[WIDE] * 2) == [pipe(WIDE)] * 2
    assert len(pipe(Image.new("RGB", (5000, 1)))) == len(pipe(Image.new("RGB", (1, 1)))) == 12


def test_rotation_grey_and_alpha():
    def same(picture, expected):
        return np.array_equal(read_picture(picture), expected.convert("RGB"))

    (exif := Image.Exif())[0x0112] = 6
    assert same(media.encoded(WIDE.transpose(Image.ROTATE_90), exif=exif), WIDE)
    grey = WIDE.convert("L")
    assert same(media.encoded(grey), grey) and same(np.asarray(grey), grey) and same(np.asarray(grey)[..., None], grey)
    assert same(media.encoded(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)), grey)
    assert same(media.encoded(WIDE.convert("CMYK"), "TIFF"), WIDE) and same(WIDE.convert("RGBA"), WIDE)
    white = Image.new("RGB", (4, 4), "white")
    assert same(Image.new("LA", (4, 4)), white) and same(media.encoded(Image.new("P", (4, 4)), transparency=0), white)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF"])
@pytest.mark.parametrize("share", [0, 0.001, 0.6])
def test_a_file_that_is_cut_short_is_named(tmp_path, kind, share):
    content = media.encoded(WIDE, kind)
    (tmp_path / "cut").write_bytes(content[: int(share * len(content))])
    with pytest.raises(EdgewrightError, match=f"{re.escape(str(tmp_path / 'cut'))}.*cut short"):
        read_picture(tmp_path / "cut")


@pytest.mark.parametrize(
    ("picture", "message"),
    [
        (__file__, "test_objects.py is not a picture"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "is not a picture"),
        ("missing.png", "cannot read missing.png"),
        (b"P5 10001 10000 255 ", "more than 100 megapixels"),  # a header alone, so nothing can have been decoded
        (b"P5 90000 90000 255 ", "more than 100 megapixels"),
        (np.broadcast_to(np.uint8(0), (20000, 20000)), "more than 100 megapixels"),
        (np.zeros((9, 9, 9)), "up to 4 channels"),
        (np.full((9, 9), -1.0), "before any normalizing"),
        (np.full((9, 9), np.nan), "values must run"),
        (Image.new("RGB", (0, 0)), "no pixels"),
        (3, "not int"),
    ],
    ids=range(11),
)
def test_what_is_not_a_picture_is_refused(pipe, picture, message):
    with pytest.raises(EdgewrightError, match=message):
        pipe(picture)


def test_timms_names_for_the_backbone(saved, pipe, tmp_path):
    folder, weights = shutil.copytree(saved("detr").folder, tmp_path / "timm"), {}
    for name, tensor in load_file(folder / "model.safetensors").items():
        name = re.sub(r"encoder\.stages\.(\d)\.layers", lambda found: f"layer{int(found[1]) + 1}", name)
        for index, (own, timm) in enumerate([("convolution", "conv"), ("normalization", "bn")]):
            name = re.sub(rf"layer\.(\d)\.{own}", lambda found, timm=timm: f"{timm}{int(found[1]) + 1}", name)
            name = name.replace(f"embedder.embedder.{own}", f"{timm}1")
            name = name.replace(f"shortcut.{own}", f"downsample.{index}")
        weights[name] = tensor
    assert any(name.endswith("model.layer2.0.downsample.1.running_var") for name in weights)
    save_file(weights, folder / "model.safetensors")
    assert pipeline(model=folder, precision="fp32", threshold=0)(WIDE) == pipe(WIDE)


@pytest.mark.parametrize(
    "changes", [{"dilation": True}, {"position_embedding_type": "learned"}, {"backbone_config": {"model_type": "swin"}}]
)
def test_what_is_not_built_is_refused_by_name(edited, tmp_path, changes):
    with pytest.raises(EdgewrightError, match=r"dilation|position_embedding_type|swin"):
        export(edited("detr", {"config.json": changes}), tmp_path / "bundle", precision="fp32")


def test_the_measure_counts_objects_and_not_empty_queries():
    exact = np.array([[9, 0, 0, 0, 0, 0, 0], *[[0, 0, 20, 0, 0, 0, 0]] * 99], np.float32)
    exact[1:, 3:5] = -9
    moved, lost, idle = exact.copy(), exact.copy(), exact[::-1].copy()
    moved[0, 3], lost[0, 2], idle[:-1, 3] = np.log(3), 20, 5  # the box moves by half its width
    measure = Detections()
    moved, lost, idle = (measure.figures(measure.compare(exact, other)) for other in (moved, lost, idle))
    assert moved["iou"] == pytest.approx(1 / 3, abs=1e-3) and lost["drift"] > 0.99
    assert [measure.verdict(figures, "int8")[1] for figures in (moved, lost, idle)] == [False, False, True]


@pytest.mark.parametrize("name", ["detr", "detr:basic"])
def test_integer_convolutions_keep_the_budget_on_other_pictures(saved, tmp_path, name):
    bundle = saved(name).bundle("int8")
    assert "int8-fixed" in read_manifest(bundle).layers.values()
    files = [f"{seed}.{'jpg' if seed % 2 else 'png'}" for seed in range(16)]  # the budget is on a mean
    for seed, file in enumerate(files):
        media.picture(*(TALL if seed % 2 else WIDE).size, seed).save(tmp_path / file)
    (tmp_path / "list.jsonl").write_text("\n".join(json.dumps({"image": file}) for file in files))
    report = evaluate(bundle, tmp_path / "list.jsonl")
    assert report["within_budget"] and report["texts"] == 16 and report["figures"]["iou"] < 1


@pytest.mark.slow
def test_a_tighter_budget_leaves_some_stages_float(saved, tmp_path, monkeypatch):
    loss = 1 - read_manifest(saved("detr").bundle("int8")).fidelity["figures"]["iou"]
    monkeypatch.setitem(Detections.budgets, "int8", {"drift": 1, "iou": 1 - loss / 2})
    manifest = read_manifest(export(saved("detr").folder, tmp_path / "bundle"))
    assert "float" in [form for name, form in manifest.layers.items() if name.startswith("backbone/")]
    assert 1 - loss / 2 < manifest.fidelity["figures"]["iou"] < 1


def test_the_command_draws_boxes(pipe, tmp_path):
    WIDE.save(file := tmp_path / "a.png")
    run, objects = ("run", pipe.bundle.path, file, "--threshold", "0"), pipe(WIDE)
    assert rows(edgewright(*run, "--json", "--draw", tmp_path / "boxes.png")[0]) == [objects]
    changed, box = (np.asarray(Image.open(tmp_path / "boxes.png")) != np.asarray(WIDE)).any(axis=2), objects[0]["box"]
    assert changed[box["ymin"] : box["ymax"], box["xmin"]].all() and changed.mean() < 0.5
    assert edgewright(*run)[0].split("\n")[0].split("\t")[2:] == [*map(str, box.values())]
    assert "replace the picture" in edgewright(*run, "--draw", file, status=2)[1]
    assert "cannot write" in edgewright(*run, "--draw", tmp_path / "boxes.what", status=1)[1]
