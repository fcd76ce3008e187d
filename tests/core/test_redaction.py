"""No URL's credentials reach a message or a log. Every URL here leads to a closed local port."""

import logging
import os
import ssl
import traceback
from unittest import mock

import pytest
from click.testing import CliRunner

import thumbtrio
from tests.fleet.servers import HOST, aws_environment, free_ports
from thumbtrio.auth.identity import IdentitySettings
from thumbtrio.auth.identity.sources import ClientCredentials
from thumbtrio.cli import main
from thumbtrio.core.errors import Code, ServiceError, UsageError
from thumbtrio.core.logs import log_to_terminal
from thumbtrio.core.redaction import without_user_info
from thumbtrio.runtime.http import describe, http_client
from thumbtrio.storage.s3 import aws
from thumbtrio.storage.s3.sqs import follow_sqs
from thumbtrio.telemetry.logs import log_as_json, log_levels

# The name is a local host too, for the parsers that end the authority at a / # or ?.
USER_INFO = [f"{HOST}:{password}" for password in ("s3cret", "s3cret/s3cret", "s3cret@s3cret")]
USER_INFO += [f"{HOST}:s3cret#s3cret", f"{HOST}:s3cret?s3cret", "s3cret"]


@pytest.fixture
def closed():
    """The address of a closed port, in an environment that leads nowhere else."""
    address = f"{HOST}:{free_ports(1)[0]}"
    environment = aws_environment(f"http://{address}")
    unproxied = {name: text for name, text in environment.items() if "proxy" not in name.lower()}
    with mock.patch.dict(os.environ, unproxied, clear=True):
        yield address


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)


async def assert_fails_discreetly(call, caplog):
    caplog.set_level(logging.INFO)
    with pytest.raises((ServiceError, UsageError)) as caught:
        await call
    shown = traceback.format_exception(caught.value, limit=0)
    assert "s3cret" not in "".join(shown) + caplog.text
    return str(caught.value)


@pytest.mark.parametrize("user_info", USER_INFO)
@pytest.mark.parametrize("scheme", ["http", "AMQPS"])
def test_errors_hide_user_info(scheme, user_info):
    text = f"cannot reach {scheme}://{user_info}@host:1/a today"
    for error in ServiceError(Code.UNAVAILABLE, text), UsageError(text):
        assert str(error) == f"cannot reach {scheme}://***@host:1/a today"
        assert "s3cret" not in repr(error)


@pytest.mark.parametrize(
    "text",
    [
        "s3://bucket/icon@2x.png",
        "https://host:8443/a:b/icon@2x.png",
        "http://[::1]:80/icon@2x.png",
        "abfss://container@account/a.jpg",
        "http://host:1 refused me@example.com",
    ],
)
def test_other_at_signs_stay(text):
    assert without_user_info(text) == text


@pytest.mark.parametrize(
    "configure",
    [lambda: log_to_terminal(logging.INFO), lambda: log_as_json(log_levels("info"), "test")],
)
def test_logs_hide_user_info_in_tracebacks_too(configure, capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    for logger in logging.root, logging.getLogger("thumbtrio"):
        monkeypatch.setattr(logger, "level", logger.level)
    configure()
    logging.captureWarnings(False)
    url = "amqp://me:s3cret@host/"
    logging.getLogger("library").error("lost %s", url, exc_info=OSError(url))
    assert "".join(capsys.readouterr()).count("amqp://***@host/") == 2


@pytest.mark.parametrize("user_info", USER_INFO)
async def test_an_aws_endpoint(closed, caplog, user_info):
    os.environ["AWS_ENDPOINT_URL"] = f"http://{user_info}@{closed}"
    call = aws.in_thread("s3://b", lambda: aws.find_route("b"))
    assert "check AWS_ENDPOINT_URL" in await assert_fails_discreetly(call, caplog)


@pytest.mark.parametrize("user_info", USER_INFO)
async def test_a_proxy(closed, caplog, user_info, no_pauses):
    async def fetch():
        async with http_client(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)) as http:
            settings = IdentitySettings(anonymous=True, openid_configuration=f"http://{closed}")
            await ClientCredentials(settings, http).fetch()

    os.environ["http_proxy"] = f"http://{user_info}@{closed}"
    await assert_fails_discreetly(fetch(), caplog)
    call = aws.in_thread("s3://b", lambda: aws.find_route("b"))
    assert "proxy" in await assert_fails_discreetly(call, caplog)


async def test_an_sqs_queue(closed, caplog, no_pauses):
    call = follow_sqs(f"http://me:1/s3cret s3cret@{closed}/1/q?token=s3cret", None)
    assert f"{closed}/1/q" in await assert_fails_discreetly(call, caplog)


async def test_an_http_request(real_broker, caplog):
    caplog.set_level(logging.INFO)
    url = real_broker.http.replace("//", "//me:s3cret@") + "/missing?token=s3cret"
    async with http_client(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), trust_env=False) as http:
        with pytest.raises(Exception, match="s3cret") as caught:
            (await http.get(url)).raise_for_status()
    assert describe(caught.value) == "HTTP status 404"
    assert "/missing" in caplog.text
    assert "s3cret" not in caplog.text


@pytest.mark.parametrize("url", ["http://me:s3cret@{}", "me:s3cret@{}", "http://{}/?token=s3cret"])
def test_a_grpc_or_otlp_endpoint(closed, url):
    with pytest.raises(UsageError) as caught:
        thumbtrio.connect(url.format(closed))
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize("words", [["dlq", "list"], ["dlq", "list", "--limit"]])
def test_a_url_in_the_wrong_place(closed, words):
    result = CliRunner().invoke(main, [*words, f"amqp://me:s3cret@{closed}/"])
    assert result.exit_code == 2
    assert f"amqp://***@{closed}/" in result.output
