"""The reference's environment, its .env file, and the image's choice of role."""

import os
import re
import sys

import pytest
from click.testing import CliRunner

from tests.service.running import SETTINGS, Command
from thumbtrio.cli import main
from thumbtrio.cli.omniverse import container
from thumbtrio.cli.omniverse.environment import load_env_file
from thumbtrio.core.errors import UsageError
from thumbtrio.core.settings import load
from thumbtrio.omniverse.settings import ServeSettings, WorkerSettings
from thumbtrio.rendering.protocol import Limits

COMPLETE = SETTINGS | {
    "ENABLE_ANONYMOUS_IDENTITY": "true",
    "STORAGE_GRPC_ENDPOINT": "127.0.0.1:1",
    "NOTIFICATIONS_EVENT_CONSUMER_ENDPOINT": "127.0.0.1:1",
    "NOTIFICATIONS_EVENT_AGGREGATION_ENDPOINT": "127.0.0.1:1",
    "THUMBNAIL_SERVICE_GRPC_ENDPOINT": "127.0.0.1:1",
}


@pytest.fixture(autouse=True)
def clean_slate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {})


def complaints(*args, **environment):
    os.environ.update(environment)
    result = CliRunner().invoke(main, args)
    assert result.exit_code == 2, result.output
    return {re.search(r"[A-Z]+_[A-Z_]+|PORT", line)[0] for line in result.stderr.splitlines()}


def test_everything_missing_is_named_at_once():
    shared = {"ENABLE_CLIENT_CREDENTIALS", "NOTIFICATIONS_EVENT_CONSUMER_ENDPOINT"}
    assert complaints("serve") == {*SETTINGS, *shared}
    assert complaints("worker") == shared | {
        "NOTIFICATIONS_QUEUE_RESOURCE_PREFIXES",
        "STORAGE_GRPC_ENDPOINT",
        "THUMBNAIL_SERVICE_GRPC_ENDPOINT",
    }


def test_everything_wrong_is_named_at_once():
    wrong = {
        "PORT": "70000",
        "GRPC_PORT": "50051",
        "ENABLE_CORS": "maybe",
        "THUMBNAIL_SIZES": "64x64,64x64",
        "THUMBNAIL_PATH_TEMPLATE": "s3://b/{width}.png",
        "THUMBNAIL_ENCODING_FORMAT": "AVIF",
        "THUMBNAIL_QUALITY": "0",
        "THUMBNAIL_SOURCE_EXTENSIONS": "txt",
        "NOTIFICATIONS_QUEUE_RESOURCE_PREFIXES": "a,,b",
        "OUTBOUND_REQUEST_TIMEOUT": "soon",
    }
    assert complaints("serve", **COMPLETE | wrong) == set(wrong)


@pytest.mark.parametrize("sizes", ["256X256,512X512", "256,512", " 256 x 256 , 512x512\r"])
def test_settings_are_read_as_people_write_them(sizes):
    typed = {"THUMBNAIL_SIZES": sizes, "THUMBNAIL_PRESERVE_ASPECT_RATIO": "True"}
    typed |= {"THUMBNAIL_ENCODING_FORMAT": "png ", "THUMBNAIL_CROP_STRATEGY": "Smart"}
    usual = load(ServeSettings, {}, COMPLETE).thumbnails
    assert load(ServeSettings, {}, COMPLETE | typed).thumbnails == usual


@pytest.mark.parametrize("command", ["serve", "worker"])
@pytest.mark.parametrize("prefixes", ['"s3://a/"', "[s3://a/, s3://b/]", "s3://a/ s3://b/"])
def test_prefixes_that_could_never_match_are_refused(command, prefixes):
    name = "NOTIFICATIONS_QUEUE_RESOURCE_PREFIXES"
    assert complaints(command, **COMPLETE | {name: prefixes}) == {name}


def test_a_backfill_stays_inside_the_prefixes():
    named = complaints("backfill", "https://storage.example/assets/../other", **COMPLETE)
    assert named == {"NOTIFICATIONS_QUEUE_RESOURCE_PREFIXES"}


def test_the_defaults_are_the_references():
    worker, serve = load(WorkerSettings, {}, COMPLETE), load(ServeSettings, {}, COMPLETE)
    assert worker.limits == Limits(source_bytes=67108864, pixels=64000000, memory_bytes=2**30)
    assert (worker.conversions, worker.health.port) == (2, 8080)
    assert (worker.consume.nack_delay, worker.consume.cleanup_timeout) == (60, 30)
    assert (serve.rest.port, serve.grpc) == (3000, ("0.0.0.0", 50051))
    assert len(serve.thumbnails.extensions) == 9


def test_each_role_reads_its_own_variables():
    environment = COMPLETE | {"NACK_REDELIVERY_DELAY_SECS": "7", "TASK_CLEANUP_TIMEOUT_SECS": "8"}
    assert load(WorkerSettings, {}, environment).consume.nack_delay == 7
    environment |= {"REDELIVERY_RECYCLE_INTERVAL": "9000", "SHUTDOWN_DRAIN_TIMEOUT": "0s"}
    roles = [load(role, {}, environment).consume for role in (ServeSettings, WorkerSettings)]
    assert [(role.nack_delay, role.cleanup_timeout) for role in roles] == [(7, 8), (9, 0)]
    assert complaints("worker", **COMPLETE, REDELIVERY_RECYCLE_INTERVAL="60") == {
        "REDELIVERY_RECYCLE_INTERVAL"
    }


def test_an_env_file_fills_in_what_is_not_set(tmp_path):
    text = "\ufeffPORT = x # REST\r\n\r\nexport THUMBNAIL_QUALITY=\"bad\"\r\nENABLE_CORS='${PORT}'"
    (tmp_path / ".env").write_bytes(text.encode())
    assert complaints("serve", **COMPLETE) == {"PORT", "ENABLE_CORS"}


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"A=1\n\nCLIENT_SECRET: hunter2\n", "line 3: expected NAME=value"),
        (b"A='hunter2\n", "line 1"),
        (b"hunter2\n", "line 1"),
        ("A=hunter2".encode("utf-16"), "save it as UTF-8"),
        ("A=hunter2".encode("utf-16-le"), "line 1"),
    ],
)
def test_a_line_that_cannot_be_read_is_named_but_not_quoted(tmp_path, content, reason):
    (tmp_path / ".env").write_bytes(content)
    with pytest.raises(UsageError, match=reason) as caught:
        load_env_file()
    assert "hunter2" not in str(caught.value)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, variables are always Unicode")
def test_an_env_file_that_the_locale_cannot_hold_names_the_cure(tmp_path):
    (tmp_path / ".env").write_bytes("CLIENT_ID=caf\u00e9".encode())
    with Command("serve", environment={"LC_ALL": "C", "PYTHONUTF8": "0"}, cwd=tmp_path) as serve:
        assert serve.wait() == 2
        assert "PYTHONUTF8=1" in serve.stderr


def test_worker_help_tells_of_both_forms():
    def help_for(*args):
        return CliRunner().invoke(main, ["worker", *args, "--help"]).output

    assert "--broker amqp://" in help_for()
    assert "THUMBNAIL_SERVICE_GRPC_ENDPOINT" in help_for()
    assert "THUMBTRIO_BROKER" in help_for("--broker=amqp://127.0.0.1:1")


@pytest.mark.parametrize(
    ("argv", "environment", "args"),
    [
        (["/app/server"], COMPLETE, ["serve"]),
        (["/app/task-worker", "--probe-ready"], {}, ["worker", "--probe-ready"]),
        (["entrypoint"], COMPLETE | {"SERVICE_NAME": "thumbnail-task-worker"}, ["worker"]),
        (["entrypoint", "--port", "1"], SETTINGS, ["serve", "--port", "1"]),
        (["entrypoint"], {"THUMBNAIL_SERVICE_GRPC_ENDPOINT": "a:1"}, ["worker"]),
        (["entrypoint", "watch", "/photos"], SETTINGS, ["watch", "/photos"]),
        (["entrypoint", "--version"], {}, ["--version"]),
        (["entrypoint"], COMPLETE, None),
        (["entrypoint"], {}, None),
    ],
)
def test_the_image_works_out_its_role(monkeypatch, argv, environment, args):
    ran = []
    os.environ.update(environment)
    monkeypatch.setattr(sys, "argv", argv)
    monkeypatch.setattr(container.cli, "main", lambda args, _: ran.append(args))
    if args:
        container.main()
        assert ran == [args]
    else:
        with pytest.raises(SystemExit, match="2"):
            container.main()
