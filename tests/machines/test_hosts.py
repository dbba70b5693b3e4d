"""Pythons, kernels and file systems unlike this machine's."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import Server
from launchbay.host_limits import cgroup_core_limits, cgroup_memory_limits
from machines.machine_kit import refusal, stand_in, with_site
from samples import one

ROOT = Path(__file__).parents[2]
RUN = ["run", ROOT / "kernels/vector_add/add.cu", "--threads", "1", "a=[1]", "b=[2]", "c=[0]", "n=1"]

# A seccomp filter that fails landlock_create_ruleset, as a kernel without Landlock does.
NO_LANDLOCK = """
import ctypes, struct
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (6, 0, 0, 0x50000 | %d), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
libc = ctypes.CDLL(None)
assert not libc.prctl(38, 1, 0, 0, 0) and not libc.prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(code)), 0, 0)
"""


def test_a_python_without_memfd_create_serves_every_kind_of_request(tmp_path):
    with Server(env=with_site(tmp_path, "import os; vars(os).pop('memfd_create', None)")) as server:
        result = server.launch(**one('printf("%d", x[0]);', "int* x", args=[[7] * 20_000]))
        assert result["stdout"] == "7"
        assert server.http.get(f"/kernels/{result['module']}/sass").status_code == 200


@pytest.mark.parametrize(
    ("code", "cause"), [(errno.ENOSYS, "RHEL before 9.6, under gVisor"), (errno.EOPNOTSUPP, "lsm")]
)
def test_serve_says_why_landlock_is_missing(tmp_path, code, cause):
    message = refusal(with_site(tmp_path, NO_LANDLOCK % code))
    assert cause in message and "--no-sandbox" in message


def test_run_gives_advice_that_works_for_run(tmp_path):
    env = stand_in(tmp_path, CONTEXTS=0, VERSION=13000)
    assert "use LAUNCHBAY_DEVICES=cpu." in refusal(env, *RUN)
    env |= with_site(tmp_path, NO_LANDLOCK % errno.ENOSYS)
    assert "use LAUNCHBAY_SANDBOX=false." in refusal(env, *RUN)
    advised = os.environ | env | {"LAUNCHBAY_SANDBOX": "false", "LAUNCHBAY_DEVICES": "cpu", "LAUNCHBAY_URL": ""}
    subprocess.run([sys.executable, "-m", "launchbay", *RUN, "--expect", "c=[3]"], env=advised, check=True)


def test_serve_on_another_system_says_that_the_client_works_there():
    script = "import sys; from launchbay.cli import main, console; sys.platform = 'darwin'; sys.exit(main())"
    run = subprocess.run([sys.executable, "-c", script, "serve"], capture_output=True, text=True, timeout=60)
    assert run.returncode == 2 and "needs Linux" in run.stderr and "LAUNCHBAY_URL" in run.stderr


def test_a_volume_that_is_not_writable_names_the_user_who_needs_it():
    assert f"user {os.geteuid()} or group {os.getegid()}" in refusal({"LAUNCHBAY_DATA_DIR": "/proc/volume"})


def test_the_sandboxs_rules_outlive_the_kernels_cache_of_files():
    """Mounting procfs again drops its inodes, as memory pressure does, and as 9p does for every closed file."""
    wrapper = ["unshare", "--user", "--map-root-user", "--mount", "--pid", "--fork", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.run([*wrapper, "true"], capture_output=True).returncode:
        pytest.skip("needs program: unshare, with leave to mount procfs")
    script = """if True:
        import os, subprocess
        from launchbay.worker.confinement import confine_worker
        remounter = subprocess.Popen("read line; mount -o remount /proc", shell=True, stdin=subprocess.PIPE)
        confine_worker()
        remounter.communicate(b"go")
        assert remounter.returncode == 0
        open(f"/proc/self/task/{os.getpid()}/comm", "w").close()
    """
    subprocess.run([*wrapper, sys.executable, "-c", script], check=True, timeout=60)


def with_cgroups(root, membership, files):
    texts = {f"sys/fs/cgroup/{name}": value for name, value in files.items()} | {"proc/self/cgroup": membership}
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


@pytest.mark.parametrize(
    ("membership", "files", "limit"),
    [
        ("0::/", {"memory.max": 5}, 5),
        (
            "0::/system.slice/a:b.service",
            {"system.slice/a:b.service/memory.max": 6, "system.slice/memory.max": "max"},
            6,
        ),
        ("0::/slurm/job_1/step_0/task_0", {"slurm/job_1/memory.max": 7, "slurm/job_1/step_0/memory.max": 8}, 7),
        ("5:cpu,cpuacct:/\n4:memory:/slurm/job_1/step_0\n0::/", {"memory/slurm/job_1/memory.limit_in_bytes": 9}, 9),
        ("4:memory:/docker/outside", {"memory/memory.limit_in_bytes": 10}, 10),
        ("0::/user.slice", {"user.slice/memory.max": "max", "other/memory.max": 1}, None),
    ],
    ids=["container", "systemd", "slurm", "slurm on cgroup v1", "container on cgroup v1", "none"],
)
def test_memory_limits(tmp_path, membership, files, limit):
    assert min(cgroup_memory_limits(with_cgroups(tmp_path, membership, files)), default=None) == limit


@pytest.mark.parametrize(
    ("membership", "files", "limit"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 2.5),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "50000 50000"}, 1),
        ("5:cpu,cpuacct:/a", {"cpu,cpuacct/cpu.cfs_quota_us": 300, "cpu,cpuacct/cpu.cfs_period_us": 100}, 3),
        ("5:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100}, None),
    ],
)
def test_processor_limits(tmp_path, membership, files, limit):
    assert min(cgroup_core_limits(with_cgroups(tmp_path, membership, files)), default=None) == limit
