"""How many processes can really run at once."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def usable_cores(process: Path = Path("/proc/self")) -> int:
    """The cores that we may run on, or fewer if a cgroup's CPU quota, rounded up, is less."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    with suppress(OSError):  # Only Linux has cgroups.
        for group in _cpu_groups(process):
            cores = min(cores, _quota(group) or cores)
    return cores


def _cpu_groups(process: Path) -> Iterator[Path]:
    """The folders of the process's cgroups, and of their ancestors as far as they are mounted."""
    paths = {}
    for line in _lines(process / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _lines(process / "mountinfo"):
        mount, _, filesystem = line.partition(" - ")
        group = paths.get(filesystem.partition(" ")[0])
        # In a container, the mount's root is often the container's own group.
        if group and group.is_relative_to(root := mount.split(" ")[3]):
            below = group.relative_to(root)
            yield from (Path(mount.split(" ")[4], part) for part in (below, *below.parents))


def _quota(group: Path) -> int | None:
    for names in ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"):
        with suppress(OSError):
            quota, period = " ".join((group / name).read_text() for name in names).split()
            if quota.isdigit():  # No quota is "max" in version 2, and -1 in version 1.
                return math.ceil(int(quota) / int(period))
    return None


def _lines(path: Path) -> list[str]:
    return [os.fsdecode(line) for line in path.read_bytes().splitlines()]
