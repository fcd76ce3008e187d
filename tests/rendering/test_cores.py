import os

import pytest

from thumbtrio.runtime.cores import usable_cores

V1 = "3:cpuset:/other\n2:cpu,cpuacct:/pod/app\n0::/", "cgroup cgroup rw,cpu,cpuacct"
V2 = "0::/pod/app", "cgroup2 cgroup2 rw"


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("kind", "root", "files", "expected"),
    [
        (V2, "/", {"pod/app/cpu.max": "max 100000\n"}, 8),
        (V2, "/", {"pod/app/cpu.max": "150000 100000\n"}, 2),
        (V2, "/", {"pod/app/cpu.max": "400000 100000\n", "pod/cpu.max": "1000 100000\n"}, 1),
        (V2, "/", {"pod/app/cpu.max": "6400000 100000\n", "other/cpu.max": "1 1\n"}, 8),
        (V1, "/", v1("pod/app", -1), 8),
        (V1, "/", v1("pod/app", -1) | v1("pod", 300000), 3),
        (V1, "/pod/app", v1(".", 200000), 2),
        (V1, "/elsewhere", v1(".", 200000), 8),
    ],
)
def test_the_tightest_quota_above_us_counts(kind, root, files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    (tmp_path / "cgroup").write_text(kind[0])
    (tmp_path / "mountinfo").write_text(f"37 36 0:33 {root} {tmp_path}/fs rw shared:1 - {kind[1]}")
    for name, text in files.items():
        (tmp_path / "fs" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "fs" / name).write_text(text)
    assert usable_cores(tmp_path) == expected
    assert usable_cores(tmp_path / "no such folder") == 8
