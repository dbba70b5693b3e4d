"""The package as others get it: built, and installed outside the checkout without its extras."""

import importlib.metadata
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from client.support import ADD, environment

ROOT = Path(__file__).parents[2]
CLIENT = f"""
import launchbay, numpy
x = numpy.ones(3, "float32")
with launchbay.Client() as gpu:
    assert gpu.launch(source={ADD!r}, threads=3, args=[x, x, launchbay.zeros(3), 3], expect={{"c": x + x}})
print(launchbay.__file__)
"""


def link_dependencies(requirements, site):
    """Put only the declared dependencies, and theirs, in the new environment. This needs no package index."""
    for requirement in map(Requirement, requirements):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            distribution = importlib.metadata.distribution(requirement.name)
            for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
                if not (site / top).exists():
                    (site / top).symlink_to(distribution.locate_file(top))
            link_dependencies(distribution.requires or [], site)


def folder(checkout):
    return checkout


def git_url(checkout):
    if not shutil.which("git"):
        pytest.skip("needs program: git")
    for command in ("init -q", "add .", "-c user.name=test -c user.email=test@example.invalid commit -qm Package"):
        subprocess.run(["git", *command.split()], cwd=checkout, check=True)
    return f"git+{checkout.as_uri()}"


@pytest.mark.parametrize("package", [folder, git_url])
def test_a_client_only_install_talks_to_a_server(package, cpu_server, tmp_path):
    checkout, prefix = tmp_path / "checkout", tmp_path / "environment"
    for name in ("service", "kernels"):
        shutil.copytree(ROOT / name, checkout / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, checkout)
    built = tmp_path / "built"
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "wheel", *offline, "--wheel-dir", built, package(checkout)], check=True)
    venv.create(prefix, symlinks=True)
    subprocess.run([*pip, "--python", prefix, "install", *offline, "--no-compile", *built.iterdir()], check=True)
    (site,) = prefix.glob("lib/*/site-packages")
    link_dependencies(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"], site)
    (tmp_path / "add.cu").write_text(ADD)

    def run(program, *arguments, url=cpu_server.url):
        variables = environment(LAUNCHBAY_URL=url, PYTHONPATH="")
        return subprocess.run([prefix / "bin" / program, *arguments], cwd=tmp_path, env=variables, capture_output=True)

    assert run("python", "-c", CLIENT).stdout.decode().strip() == str(site / "launchbay/__init__.py")
    assert (site / "launchbay/py.typed").exists()
    launch = ["run", "add.cu", "--threads", "1", "[1]", "[2]", "zeros:1", "1", "--expect", "c=[3]"]
    assert b"passed: c" in run("launchbay", *launch).stdout
    alone = run("launchbay", *launch, url="")
    assert alone.returncode == 2 and b"cuda12 or cuda13 extra" in alone.stderr and b"Traceback" not in alone.stderr
