"""`make install`, with scripts in place of Pythons."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PYTHON = """#!/bin/sh
case "$*" in
    *version_info*) exit {too_old} ;;
    *realpath*) readlink -f "$0" ;;
    *venv*)
        case "$*" in *--clear*) rm -rf .venv ;; esac
        mkdir -p .venv/bin && ln -sf "$0" .venv/bin/python && ln -sf "$(command -v true)" .venv/bin/pip ;;
esac
"""


class Machine:
    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "bin"
        self.bin.mkdir()
        for name in ("make", "uname", "grep", "touch", "test", "readlink", "rm", "mkdir", "ln", "true"):
            if not shutil.which(name):
                pytest.skip(f"needs program: {name}")
            (self.bin / name).symlink_to(shutil.which(name))
        for name in ("Makefile", "pyproject.toml", "constraints.txt"):
            shutil.copy(ROOT / name, folder)
        self.add("python3", PYTHON.format(too_old=1))

    def add(self, name, text=None):
        (self.bin / name).unlink(missing_ok=True)
        text = text or PYTHON.format(too_old=0)
        (self.bin / name).write_text(text.replace("$(command -v true)", str(self.bin / "true")))
        (self.bin / name).chmod(0o755)

    def make(self, *words):
        command = [self.bin / "make", "install", *words]
        return subprocess.run(command, cwd=self.folder, env={"PATH": str(self.bin)}, capture_output=True, text=True)

    @property
    def python(self):
        return (self.folder / ".venv/bin/python").resolve().name


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_an_old_python_is_named_and_a_newer_one_is_found(machine):
    run = machine.make()
    assert run.returncode and "needs Python 3.11 or later" in run.stderr
    assert not (machine.folder / ".venv").exists()
    machine.add("python3.11")
    assert machine.make().returncode == 0 and machine.python == "python3.11"


def test_another_python_or_stack_gets_a_new_environment(machine):
    machine.add("python3.11")
    machine.add("chosen")
    package = machine.folder / ".venv/package"
    for words, python, kept in [
        ((), "python3.11", False),
        (("PYTHON=chosen",), "chosen", False),
        ((), "chosen", True),
        (("CUDA=13",), "chosen", False),
        ((), "chosen", True),
    ]:
        assert machine.make(*words).returncode == 0
        assert (machine.python, package.exists()) == (python, kept)
        package.touch()


def test_an_upgrade_keeps_the_packages_that_were_added(machine):
    machine.add("python3.11")
    machine.make()
    (machine.folder / ".venv/package").touch()
    os.utime(machine.folder / ".venv/installed-cuda12", (0, 0))
    assert "pip install" in machine.make().stdout and (machine.folder / ".venv/package").exists()


def test_another_system_is_told_that_the_client_works_there(machine):
    machine.add("python3.11")
    machine.add("uname", "#!/bin/sh\necho Darwin")
    run = machine.make()
    assert run.returncode and "needs Linux" in run.stderr and "pip install ." in run.stderr
