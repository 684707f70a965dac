import os

import pytest

from edgewright import EdgewrightError
from edgewright.runtime.threads import thread_count

V1, V2 = "3:cpu,cpuacct:/a/b\n4:memory:/", "0::/a/b"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"proc/self/cgroup": V2, "sys/fs/cgroup/a/b/cpu.max": "max 100000"}, 8),
        (
            {
                "proc/self/cgroup": V2,
                "sys/fs/cgroup/a/b/cpu.max": "max 100000",
                "sys/fs/cgroup/a/cpu.max": "350000 100000",
            },
            3,
        ),
        ({"proc/self/cgroup": V2, "sys/fs/cgroup/cpu.max": "50000 100000"}, 1),
        (
            {
                "proc/self/cgroup": V1,
                **{f"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_{n}_us": v for n, v in (("quota", "200"), ("period", "100"))},
            },
            2,
        ),
        ({f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)}, 4),
    ],
)
def test_the_count_follows_affinity_quota_and_real_cores(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert thread_count(root=tmp_path) == expected
    assert thread_count(5, tmp_path) == 5


@pytest.mark.parametrize("value", [0, -1, 1.5, "2", True])
def test_a_bad_count_is_refused(value):
    with pytest.raises(EdgewrightError, match="threads"):
        thread_count(value)
