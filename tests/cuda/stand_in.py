"""Builds stand-ins for the CUDA libraries that ONNX Runtime's provider links."""

import re
import subprocess
from pathlib import Path

BODIES = Path(__file__).with_suffix(".c")


def build(provider, headers, libraries, driver):
    """The driver goes to the folder `driver`, and the others to `libraries`."""
    wanted = subprocess.check_output(["nm", "-Du", "--format=just-symbols", provider], text=True).split()
    needed = re.findall(r"NEEDED.*\[(libcu.*)\]", subprocess.check_output(["readelf", "-d", provider], text=True))
    for name in needed:
        is_driver, is_runtime = name.startswith("libcuda."), name.startswith("libcudart.")
        folder, pattern = (driver, r"(cu[A-Z]\w+)") if is_driver else (libraries, rf"(\w+)@{re.escape(name)}")
        folder.mkdir(parents=True, exist_ok=True)
        functions = [found[1] for symbol in wanted if (found := re.fullmatch(pattern, symbol))]
        source, versions = folder / f"{name}.c", folder / f"{name}.map"
        source.write_text(
            "".join(f"__attribute__((weak)) long {function}() {{ return 0; }}\n" for function in functions)
        )
        versions.write_text(f"{name} {{ global: *; }};")
        command = ["gcc", "-shared", "-fPIC", f"-I{headers}", f"-Wl,-soname,{name},--version-script,{versions}"]
        subprocess.run([*command, source, *[BODIES] * is_runtime, "-o", folder / name], check=True)
