"""How many threads this process may really use. ONNX Runtime's own default ignores affinity and quota."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from edgewright.errors import check_count


def thread_count(requested: int | None = None, root: Path = Path("/")) -> int:
    """`requested`, or else the physical cores that affinity and the cgroup quota allow."""
    if requested is not None:
        check_count("threads", requested)
        return int(requested)
    cpus = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    cores = {_read(root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in cpus}
    return max(1, min([len(cores), *(math.floor(quota) for quota in _quotas(root))]))


def _quotas(root: Path) -> Iterator[float]:
    """The CPU quota, in cores, of this process's cgroup and of each one above it."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            fields = _read(folder / "cpu.max").split() or [
                _read(folder / f"cpu.cfs_{n}_us") for n in ("quota", "period")
            ]
            if fields[0].isdigit():  # no quota reads "max" or "-1"
                yield int(fields[0]) / int(fields[1])


def _read(file: Path) -> str:
    with suppress(OSError):
        return file.read_text().strip()
    return ""
