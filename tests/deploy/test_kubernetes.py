"""The manifests, against a real API server. It has no nodes, so pods are admitted and never started."""

import contextlib
import copy
import json
import secrets
import subprocess
from pathlib import Path

import pytest

from deploy.deploy_kit import KEY, ROOT, port_of, program, reserve_port
from harness import Server, wait_for
from launchbay.settings import Settings

MANIFESTS = ROOT / "deploy/kubernetes"


class Cluster:
    def __init__(self, kubectl, folder, port, token):
        self._command = [kubectl, "--server", f"https://127.0.0.1:{port}", "--token", token, "--namespace", "launchbay"]
        self._command += ["--certificate-authority", folder / "apiserver.crt", "--request-timeout", "30s"]
        self._env = {"HOME": str(folder)}  # keeps the user's own clusters out of reach

    def attempt(self, *arguments, document=None):
        text = json.dumps(document)
        return subprocess.run([*self._command, *arguments], input=text, env=self._env, capture_output=True, text=True)

    def run(self, *arguments, document=None):
        result = self.attempt(*arguments, document=document)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def get(self, kind):
        return json.loads(self.run("get", kind, "launchbay", "--output", "json"))


def _flags(**values):
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    apiserver, etcd, openssl = program("kube-apiserver"), program("etcd"), program("openssl")
    kubectl = program("kubectl", first_in=Path(apiserver).resolve().parent)
    folder, token = tmp_path_factory.mktemp("cluster"), secrets.token_hex(16)
    (folder / "tokens").write_text(f"{token},tester,1,system:masters\n")
    subprocess.run([openssl, "genrsa", "-out", folder / "signing", "2048"], check=True, capture_output=True)
    with contextlib.ExitStack() as stack:
        port, *etcd_ports = (port_of(stack.enter_context(reserve_port())) for _ in range(3))
        clients, peers = (f"http://127.0.0.1:{each}" for each in etcd_ports)
        etcd_flags = _flags(
            data_dir=folder / "etcd",
            listen_client_urls=clients,
            advertise_client_urls=clients,
            listen_peer_urls=peers,
            initial_advertise_peer_urls=peers,
            initial_cluster=f"default={peers}",
        )
        apiserver_flags = _flags(
            etcd_servers=clients,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=port,
            cert_dir=folder,
            endpoint_reconciler_type="none",
            token_auth_file=folder / "tokens",
            anonymous_auth="false",
            service_account_issuer="test",
            service_account_key_file=folder / "signing",
            service_account_signing_key_file=folder / "signing",
            allow_privileged="true",  # so that it is pod security that refuses a privileged pod
        )
        log = stack.enter_context((folder / "log").open("w"))
        processes = []
        for command in ([etcd, *etcd_flags], [apiserver, *apiserver_flags]):
            processes.append(stack.enter_context(subprocess.Popen(command, env={}, stdout=log, stderr=log)))
            stack.callback(processes[-1].kill)
        cluster = Cluster(kubectl, folder, port, token)

        def ready():
            assert all(each.poll() is None for each in processes), (folder / "log").read_text()[-4000:]
            return cluster.attempt("get", "--raw", "/readyz").returncode == 0

        wait_for(ready, 120)
        # Strict validation checks every field against the server's schemas, and pod security warns of a Deployment.
        cluster.run("apply", "--kustomize", MANIFESTS, "--validate=strict", "--warnings-as-errors")
        cluster.run("create", "serviceaccount", "default")  # a controller's job in a whole cluster
        yield cluster


@pytest.fixture(scope="module")
def pod(cluster):
    template = cluster.get("deployment")["spec"]["template"]
    return template | {"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"] | {"name": "launchbay"}}


def test_the_pod_is_admitted_as_restricted(cluster, pod):
    assert cluster.get("namespace")["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "restricted"
    cluster.run("create", "--filename", "-", "--warnings-as-errors", document=pod)
    (container,) = cluster.get("pod")["spec"]["containers"]
    assert container["resources"]["requests"]["nvidia.com/gpu"] == "1"
    assert container["securityContext"]["readOnlyRootFilesystem"]


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        (
            {"privileged": True, "allowPrivilegeEscalation": True},
            'violates PodSecurity "restricted:latest": privileged',
        ),
        ({"runAsUser": 0}, 'violates PodSecurity "restricted:latest": runAsUser=0'),
        ({"readOnlyRootFileSystem": True}, "unknown field"),
    ],
    ids=["privileged", "root", "misspelt"],
)
def test_a_worse_pod_is_refused(cluster, pod, change, refusal):
    worse = copy.deepcopy(pod)
    worse["metadata"]["name"] = "worse"
    worse["spec"]["containers"][0]["securityContext"] |= change
    result = cluster.attempt("create", "--filename", "-", document=worse)
    assert result.returncode != 0
    assert refusal in result.stderr


def test_the_parts_name_each_other(cluster, pod):
    labels, spec = pod["metadata"]["labels"], pod["spec"]
    service = cluster.get("service")["spec"]
    assert service["selector"] == cluster.get("poddisruptionbudget")["spec"]["selector"]["matchLabels"] == labels
    assert service["ports"][0]["targetPort"] == spec["containers"][0]["ports"][0]["name"]
    target = cluster.get("horizontalpodautoscaler")["spec"]["scaleTargetRef"]
    cluster.run("get", target["kind"], target["name"])
    claim = spec["volumes"][0]["persistentVolumeClaim"]["claimName"]
    assert cluster.run("get", "pvc", claim, "--output", "jsonpath={.spec.accessModes[*]}") == "ReadWriteMany"


def test_the_server_has_the_settings_probes_and_metric_that_the_manifests_use(cluster, pod):
    (container,) = pod["spec"]["containers"]
    filled_in = {"LAUNCHBAY_KEYS": KEY, "LAUNCHBAY_COMPILERS": container["resources"]["requests"]["cpu"]}
    env = {each["name"]: each.get("value") or filled_in[each["name"]] for each in container["env"]}
    assert {name.removeprefix("LAUNCHBAY_").lower() for name in env} <= set(Settings.model_fields)
    assert pod["spec"]["enableServiceLinks"] is False
    linger, drain = (float(env[f"LAUNCHBAY_{name}_SECONDS"]) for name in ("LINGER", "DRAIN"))
    assert Settings.model_fields["max_timeout"].default < drain < pod["spec"]["terminationGracePeriodSeconds"] - linger
    metric = cluster.get("horizontalpodautoscaler")["spec"]["metrics"][0]["pods"]["metric"]["name"]
    with Server(env=env | {"LAUNCHBAY_LINGER_SECONDS": "0"}) as server:
        as_the_kubelet = {"Host": "pod:8000"}
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert server.http.get(container[probe]["httpGet"]["path"], headers=as_the_kubelet).status_code == 200
        assert f"\n{metric} 0" in server.http.get("/metrics", headers=as_the_kubelet).text
        assert server.http.get("/devices").status_code == 401
