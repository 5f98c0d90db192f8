"""The default number of threads, on mock cgroups of a machine with eight cores."""

import os

import pytest

from aakaar.runtime.cpu import cores


@pytest.fixture
def threads(tmp_path, monkeypatch):
    """Takes the text of /proc/self/cgroup, the mounts, and the files under their folder."""

    def threads(membership, mounts, files):
        lines = ["21 1 0:20 / /proc rw shared:2 - proc proc rw"]
        for kind, root, folder in mounts:
            point = str(tmp_path / folder).replace(" ", r"\040")
            options = f"rw,{folder}" if kind == "cgroup" else "rw"
            lines.append(f"30 21 0:26 {root} {point} rw,nosuid shared:4 - {kind} none {options}")
        for name, text in {"cgroup": membership, "mountinfo": "\n".join(lines), **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return cores.default_threads()

    monkeypatch.delenv("AAKAAR_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(cores, "_PROCESS", str(tmp_path))
    return threads


@pytest.mark.parametrize(
    ("root", "parent", "own", "expected"),
    [
        ("max", "max", "max", 8),
        ("max", "max", "250", 3),
        ("max", "200", "max", 2),
        ("max", "200", "500", 2),
        ("400", "600", "500", 4),
        ("max", "max", "1", 1),
        ("max", "max", "9900", 8),
    ],
)
def test_the_least_quota_of_a_cgroup_and_its_ancestors_holds(root, parent, own, expected, threads):
    quotas = {"": root, "a.slice/": parent, "a.slice/b:c/": own, "other/": "100"}
    files = {f"v 2/{path}cpu.max": f"{quota} 100" for path, quota in quotas.items()}
    assert threads("0::/a.slice/b:c", [("cgroup2", "/", "v 2")], files) == expected


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100}


def test_version_1_goes_by_the_cpu_controller(threads):
    membership = "5:cpuset:/other\n4:cpu,cpuacct:/jobs/7\n3:memory:/other\n0::/other"
    mounts = [("cgroup2", "/", "unified"), ("cgroup", "/", "memory"), ("cgroup", "/", "cpu")]
    files = version_1("cpu", -1) | version_1("cpu/jobs", 300) | version_1("cpu/jobs/7", -1)
    assert threads(membership, mounts, files | version_1("cpu/other", 100)) == 3


@pytest.mark.parametrize(
    ("path", "expected"), [("/docker/f00", 4), ("/docker/f00/job", 2), ("/elsewhere", 4)]
)
def test_a_container_mounts_its_own_cgroup_as_the_root(path, expected, threads):
    files = version_1("cpu", 400) | version_1("cpu/job", 200)
    assert threads(f"4:cpu:{path}", [("cgroup", "/docker/f00", "cpu")], files) == expected


def test_without_cgroups_the_affinity_holds(threads, monkeypatch, tmp_path):
    assert threads("0::/job", [], {}) == 8
    monkeypatch.setattr(cores, "_PROCESS", str(tmp_path / "absent"))
    assert cores.default_threads() == 8
