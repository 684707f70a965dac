"""The real CUDA provider, in an environment of its own, over stand-in libraries whose kernels do nothing."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests import tiny
from tests.cuda import stand_in
from tests.environments import environment, install
from tests.exporter.test_families import HEADS

pytestmark = pytest.mark.slow
SHAPE_ARITHMETIC = {"Cast", "Concat", "Gather", "Slice", "Squeeze", "Unsqueeze", "Mul", "Add", "Div"}
TEXT_FAMILIES = tiny.ENCODERS | tiny.DECODERS | tiny.ENCODER_DECODERS
CASES = [
    *((name, None, "fp16") for name in TEXT_FAMILIES),
    *((name, None, precision) for name in ("bert", "llama", "gpt2:scaled", "bart") for precision in ("int8", "int4")),
    *(("bert", head, "fp16") for head in HEADS),
    ("bart", "ForSequenceClassification", "fp16"),
]


class Machine:
    """The stand-ins lie where pip puts NVIDIA's libraries. Only the driver's is on the library path."""

    def __init__(self, folder, wheel):
        self.folder = folder
        environment(
            folder,
            f"{wheel}[audio,vision]",
            "onnxruntime-gpu>=1.32",
            "nvidia-cuda-runtime==13.*",
            "nvidia-cuda-crt==13.*",
        )
        self.packages = next(folder.glob("lib/*/site-packages"))
        self.libraries = self.packages / "nvidia/cu13/lib"
        provider = self.packages / "onnxruntime/capi/libonnxruntime_providers_cuda.so"
        stand_in.build(provider, self.packages / "nvidia/cu13/include", self.libraries, folder / "driver")

    def python(self, *arguments, **settings):
        variables = os.environ | {"LD_LIBRARY_PATH": str(self.folder / "driver"), **settings}
        command = [self.folder / "bin/python", *arguments]
        return subprocess.run(command, env=variables, cwd=self.folder, capture_output=True, text=True)

    def examine(self, bundle, **settings):
        done = self.python(Path(__file__).with_name("on_stand_in.py"), bundle, **settings)
        assert done.returncode == 0 and not done.stderr, done.stderr
        return json.loads(done.stdout)

    def run(self, bundle, *options, **settings):
        return self.python("-m", "edgewright", "run", bundle, "a", *options, **settings)


@pytest.fixture(scope="module")
def machine(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu")
    yield Machine(folder, wheel)
    shutil.rmtree(folder)


def check(report):
    assert "error" not in report, report["error"]
    assert report["on_gpu"] > 20 and set(report["on_cpu"]) <= SHAPE_ARITHMETIC
    assert not report["copies"]  # so what stays on the CPU is arithmetic on shapes, and on no tensor's values
    if "greedy" in report:
        assert report["greedy"]["captures"] == 1 and report["again"]["captures"] == 0
        assert report["again"]["replays"] >= 7 and report["again"]["downloaded"] == 8 * 4


@pytest.mark.parametrize(("name", "head", "precision"), CASES)
def test_every_node_is_placed_and_accepts_its_inputs(saved, machine, name, head, precision):
    check(machine.examine(saved(name, head).bundle(precision, device="cuda")))


@pytest.mark.parametrize("precision", ["fp16", "int8"])
@pytest.mark.parametrize("name", tiny.LISTENERS | tiny.DETECTORS)
def test_speech_and_pictures_are_placed(saved, machine, name, precision):
    report = machine.examine(saved(name).bundle(precision, device="cuda"))
    assert "cudnn" in report.pop("error", "cudnn").lower()  # no stand-in for that
    check(report)


@pytest.mark.parametrize("capability", ["75", "90"])
@pytest.mark.parametrize("name", ["llama", "t5"])
def test_older_and_newer_gpus(saved, machine, name, capability):
    check(machine.examine(saved(name).bundle("fp16", device="cuda"), STAND_IN_CAPABILITY=capability))


def test_each_cause_has_its_own_error(saved, machine, tmp_path):
    bundle = saved("bert").bundle("fp16", device="cuda")
    assert machine.run(bundle, "--device", "cuda:1").returncode == 0
    assert "the last that CUDA sees is cuda:1" in machine.run(bundle, "--device", "cuda:2").stderr
    assert "there is no GPU" in machine.run(bundle, STAND_IN_GPUS="0").stderr
    assert "exported for the device cpu" in machine.run(saved("bert").bundle(), "--device", "cuda").stderr
    assert machine.run(saved("bert").bundle()).returncode == 0  # the GPU's wheel runs the CPU's bundles too

    if "libcublas.so.13" not in subprocess.check_output(["/sbin/ldconfig", "-p"], text=True):
        machine.libraries.rename(tmp_path / "away")
        missing = machine.run(bundle)
        (tmp_path / "away").rename(machine.libraries)
        assert "libraries of CUDA 13 are missing" in missing.stderr and not missing.stdout

    install(machine.folder, "onnxruntime")
    assert "both onnxruntime and onnxruntime-gpu" in machine.run(bundle).stderr
