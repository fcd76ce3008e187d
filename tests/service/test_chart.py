"""What the Helm chart renders, read by the settings that the pods will read it with."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

from thumbtrio import __version__
from thumbtrio.core.settings import declared, load
from thumbtrio.omniverse.settings import BackfillSettings, ServeSettings, WorkerSettings

CHART = Path(__file__).parents[2] / "deploy/helm"
HELM = Path(os.environ.get("THUMBTRIO_HELM", Path.home() / ".cache/thumbtrio/helm"), "bin/helm")
SETTINGS = {"serve": ServeSettings, "worker": WorkerSettings}
# Kubernetes and the OpenTelemetry SDK read these.
READ_BY_OTHERS = {"POD_NAME", "OTEL_RESOURCE_ATTRIBUTES"}
READ_BY_OTHERS |= {"OTEL_TRACES_SAMPLER", "OTEL_TRACES_SAMPLER_ARG"}

pytestmark = pytest.mark.skipif(
    not (HELM.exists() or os.environ.get("CI")), reason="run .ci/chart to install Helm"
)


def helm(values):
    flags = [f"--set-json={name}={json.dumps(value)}" for name, value in values.items()]
    command = [HELM, "template", "thumbs", CHART, "--values", CHART / "example.yaml", *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def render(values):
    run = helm(values)
    assert run.returncode == 0, run.stderr
    return {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(run.stdout)}


def pod(objects, role):
    return objects["Deployment", f"thumbs-{role}"]["spec"]["template"]["spec"]


def environment(objects, role):
    variables = pod(objects, role)["containers"][0]["env"]
    return {variable["name"]: variable.get("value", "from the cluster") for variable in variables}


def settings(objects, role):
    (command,) = pod(objects, role)["containers"][0]["args"]
    variables = environment(objects, role)
    known = {wanted.variable for wanted in declared(SETTINGS[command])}
    assert variables.keys() <= known | READ_BY_OTHERS
    return load(SETTINGS[command], {}, variables)


def test_the_example_runs_both_roles_and_gives_them_time_to_stop():
    objects = render({})
    serve, worker = settings(objects, "orchestrator"), settings(objects, "worker")
    assert serve.events.prefixes == worker.prefixes == ("https://storage.example/assets/",)
    assert serve.thumbnails.template == worker.template
    assert (worker.limits.source_bytes, worker.limits.memory_bytes) == (2**26, 2**30)
    assert load(BackfillSettings, {}, environment(objects, "orchestrator")).prefixes
    for role in "orchestrator", "worker":
        assert pod(objects, role)["terminationGracePeriodSeconds"] == 45
        assert pod(objects, role)["containers"][0]["image"].endswith(f":{__version__}")


def test_the_worker_and_the_probes_follow_the_ports():
    ports = {"service.restPort": 81, "service.grpcPort": 82, "workerRuntime.healthPort": 83}
    objects = render(ports | {"service.nameOverride": "api"})
    serve, worker = settings(objects, "orchestrator"), settings(objects, "worker")
    assert (serve.grpc.port, str(worker.thumbnail_api)) == (82, "api:82")
    service = objects["Service", "api"]["spec"]
    assert {port["name"]: port["port"] for port in service["ports"]} == {"rest": 81, "grpc": 82}
    template = objects["Deployment", "thumbs-orchestrator"]["spec"]["template"]
    assert service["selector"] == template["metadata"]["labels"]
    for role, where in ("orchestrator", serve.rest), ("worker", worker.health):
        container = pod(objects, role)["containers"][0]
        numbers = {port["name"]: port["containerPort"] for port in container["ports"]}
        probe = container["readinessProbe"]["httpGet"]
        assert (numbers[probe["port"]], probe["path"]) == (where.port, where.ready_path)


def test_values_reach_the_settings_as_they_were_written():
    objects = render(
        {
            "notifications.eventConsumer.resourcePrefixes": [" s3://b/a: #'/ ", "", "s3://c/"],
            "notifications.eventConsumer.storageEventQueue.enabled": False,
            "streaming": {"maxConcurrent": 7, "maxReconnectBackoffSecs": "8"},
            "thumbnailConfig.preserveAspectRatio": False,
            "serviceIdentity.clientCredentials.extraHeaders": {"X-A": 'a "b"'},
            "observability.tracing.endpoint.grpc": "http://collector:4317",
            "thumbnailService.extraVars": {"ENABLE_CORS": True, "THUMBNAIL_SIZES": 64},
            "thumbnailWorker.extraVars": {"MAX_DECODED_PIXELS": 200_000_000},
        }
    )
    serve, worker = settings(objects, "orchestrator"), settings(objects, "worker")
    assert worker.prefixes == ("s3://b/a: #'/", "s3://c/")
    assert not serve.events.role.consumes
    assert (serve.consume.max_concurrent, worker.consume.max_backoff) == (7, 8)
    assert not serve.thumbnails.preserve_aspect_ratio
    assert worker.peers.identity.extra_headers == {"X-A": 'a "b"'}
    assert str(worker.telemetry.trace_collector) == "collector:4317"
    assert (serve.cors, serve.thumbnails.sizes) == (True, ((64, 64),))
    assert worker.limits.pixels == 200_000_000


def test_a_sidecar_shares_the_folder_of_the_token_file():
    token_file = {"enabled": True, "provisionerSidecar": {"container": {"image": "sidecar"}}}
    identity = {"clientCredentials": {"enabled": False}, "accessTokenFile": token_file}
    objects = render({"serviceIdentity": identity, "thumbnailWorker.autoscaling.enabled": True})
    path = Path(settings(objects, "worker").peers.identity.token_file_path)
    (volume,) = pod(objects, "worker")["volumes"]
    mounts = [container["volumeMounts"] for container in pod(objects, "worker")["containers"]]
    assert mounts == [[{"name": volume["name"], "mountPath": str(path.parent)}]] * 2
    assert ("HorizontalPodAutoscaler", "thumbs-worker") in objects
    assert "replicas" not in objects["Deployment", "thumbs-worker"]["spec"]


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("image.repository", "", "image.repository is required"),
        ("thumbnailPathTemplate", "", "thumbnailPathTemplate is required"),
        ("notifications.eventConsumer.resourcePrefixes", [" "], "resourcePrefixes is required"),
        ("serviceIdentity.anonymous.enabled", True, "enable exactly one"),
        ("synchronousMode", True, "synchronousMode is not supported"),
        ("httpProxy.enabled", True, "httpProxy is not supported"),
    ],
)
def test_what_cannot_work_is_refused_by_name(name, value, complaint):
    assert complaint in helm({name: value}).stderr
