"""One export, from start to end."""

import os
import tempfile
from pathlib import Path

from edgewright.bundle import Bundle, write_manifest
from edgewright.errors import EdgewrightError, unknown
from edgewright.exporter.blueprint import Blueprint, read_blueprint
from edgewright.exporter.checkpoint import Checkpoint
from edgewright.exporter.graph import Product
from edgewright.exporter.quantization import Quantization
from edgewright.exporter.staging import staging
from edgewright.exporter.weights import forget_reads
from edgewright.exporter.writer import write_graphs, write_tokenizer
from edgewright.progress import Progress
from edgewright.quantize.choice import Plan
from edgewright.quantize.forms import FLOAT, LADDERS


def export(
    checkpoint: Checkpoint,
    output: Path,
    task: str | None,
    precision: str,
    device: str,
    calibration: str | os.PathLike[str] | None,
    progress: Progress,
) -> Bundle:
    if precision not in LADDERS[device]:
        raise unknown(f"for the device {device}, the precision", precision, LADDERS[device])
    if calibration is not None and precision == "fp32":
        raise EdgewrightError("fp32 is not calibrated; leave out the calibration file, or choose int8 or int4")
    try:
        with staging(output) as folder, tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            blueprint = read_blueprint(checkpoint, task, precision, device)
            write_tokenizer(blueprint, folder)
            if precision == "fp32":
                progress("Writing", 0, 1)
                plan = dict.fromkeys(blueprint.sites, FLOAT)
                write_graphs(blueprint, folder, lambda weight: None)
            else:
                plan = Quantization(blueprint, folder, Path(scratch), progress).run(calibration)
            blueprint.manifest.layers = {name.removesuffix(".weight"): form.name for name, form in plan.items()}
            blueprint.manifest.draft_cost = _draft_cost(blueprint, plan)
            write_manifest(folder, blueprint.manifest)
    except OSError as error:
        raise EdgewrightError(
            f"cannot write {output}: {error.strerror or error}; check the space and the permissions"
        ) from error
    finally:
        forget_reads()
    return Bundle(output, blueprint.manifest)


def _draft_cost(blueprint: Blueprint, plan: Plan) -> float:
    """Fixed at export, not timed at run time: drafts that depended on a clock would make results unrepeatable."""
    products = [
        (step.weight, plan[step.weight.name]) for step in blueprint.graphs[-1].steps if isinstance(step, Product)
    ]
    costs = [(form.cost_of(*weight.shape), form.token_cost) for weight, form in products]
    return round(sum(cost * share for cost, share in costs) / (sum(cost for cost, _ in costs) or 1), 3)
