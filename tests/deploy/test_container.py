"""What can be checked of the container without an engine."""

import json
import os
import re
import shlex
import subprocess

from deploy.deploy_kit import ROOT, port_of, program, reserve_port
from launchbay.settings import Settings

DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")


def instructions(name):
    return re.findall(rf"^{name} (.*)", DOCKERFILE, re.MULTILINE)


def image_settings():
    variables = dict(pair.split("=", 1) for line in instructions("ENV") for pair in shlex.split(line))
    return {name: value for name, value in variables.items() if name.startswith("LAUNCHBAY_")}


def test_the_build_is_sent_all_that_it_copies():
    sources = {word for line in instructions("COPY") if "--from" not in line for word in line.split()[:-1]}
    allowed = {line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line.startswith("!")}
    assert sources == allowed
    assert [source for source in sources if not (ROOT / source).exists()] == []


def test_compose_asks_for_a_gpu_and_publishes_on_loopback_alone():
    command = [program("docker-compose"), "--file", ROOT / "docker-compose.yml", "config", "--format", "json"]
    service = json.loads(subprocess.check_output(command))["services"]["launchbay"]
    settings = image_settings()
    (port,), (volume,) = service["ports"], service["volumes"]
    assert (port["host_ip"], str(port["target"])) == ("127.0.0.1", settings["LAUNCHBAY_PORT"])
    assert [volume["target"]] == instructions("VOLUME") == [settings["LAUNCHBAY_DATA_DIR"]]
    assert service["deploy"]["resources"]["reservations"]["devices"][0]["driver"] == "nvidia"
    assert settings["LAUNCHBAY_DEVICES"] == "cuda"


def test_the_health_check_tells_a_ready_server_from_none(cpu_server):
    program("curl")
    command = json.loads(instructions("HEALTHCHECK")[0].partition(" CMD ")[2])

    def healthy(port):
        return subprocess.run(command, env={"PATH": os.environ["PATH"], "LAUNCHBAY_PORT": str(port)}).returncode == 0

    with reserve_port() as nobody:
        assert healthy(cpu_server.http.base_url.port)
        assert not healthy(port_of(nobody))


def test_the_manual_lists_every_setting_and_the_image_sets_no_other():
    settings = {f"LAUNCHBAY_{name.upper()}" for name in Settings.model_fields}
    manual = (ROOT / "docs/settings.md").read_text()
    assert set(re.findall(r"^\| `(LAUNCHBAY_\w+)`", manual, re.MULTILINE)) == settings
    assert set(image_settings()) <= settings


def test_the_image_takes_the_hosts_own_driver_from_cuda_12_0_on():
    variables = dict(pair.split("=", 1) for line in instructions("ENV") for pair in shlex.split(line))
    assert variables["LD_LIBRARY_PATH"].startswith("/usr/local/nvidia/lib64:")
    assert variables["NVIDIA_REQUIRE_CUDA"] == "cuda>=12.0"
    assert any('purge -y "cuda-compat-' in line for line in instructions("RUN"))
