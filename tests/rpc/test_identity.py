"""The service's token: timing on a virtual clock, the two sources for real."""

import json
import math
import ssl
from datetime import timedelta

import attrs
import pytest
import trio

from tests.peers.oidc import CLIENT_SECRET, OidcPeer
from tests.rpc.conftest import raises
from thumbtrio.auth.identity import IdentitySettings, open_credentials
from thumbtrio.auth.identity.renewal import open_renewed
from thumbtrio.auth.identity.sources import Grant, no_token
from thumbtrio.core.errors import Code, UsageError
from thumbtrio.core.events import utc_now
from thumbtrio.core.settings import load
from thumbtrio.runtime.tasks import gather


@attrs.define
class Source:
    lifetime: float = 3600
    down: bool = False
    fetches: int = 0
    poll_interval: float = math.inf
    failure_revokes: bool = False

    async def fetch(self):
        self.fetches += 1
        await trio.sleep(0.1)
        if self.down:
            raise no_token("it is down")
        return Grant(str(trio.current_time() + self.lifetime), self.lifetime)  # its own expiry


def configured(environment):
    settings = load(IdentitySettings, {}, environment)
    return open_credentials(settings, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))


@pytest.mark.parametrize("lifetime", [20, 60, 600])
async def test_a_token_is_always_live_and_streams_reopen_once_for_each(autojump_clock, lifetime):
    async with open_renewed(source := Source(lifetime)) as credentials:
        await credentials.wait_ready()
        reopened = 0
        for _ in range(10 * lifetime):
            await trio.sleep(1)
            asked = trio.current_time()
            assert float(await credentials.token()) > asked == trio.current_time()
            if credentials.near_expiry():
                await credentials.refresh()
                assert not credentials.near_expiry()
                reopened += 1
    assert 10 <= reopened <= 14
    assert source.fetches <= 30


async def test_a_token_outlasts_its_providers_outage_until_it_expires(autojump_clock, caplog):
    async with open_renewed(source := Source()) as credentials:
        first = await credentials.token()
        source.down = True
        await trio.sleep(3590)
        assert await credentials.token() == first
        await trio.sleep(20)
        with raises(Code.UNAUTHENTICATED, "it is down") as caught:
            await credentials.token()
        assert caught.value.retryable
        source.down = False
        assert await credentials.token() != first
    assert caplog.text.count("it is down") == 1


async def test_the_gate_waits_a_minute(autojump_clock):
    async with open_renewed(source := Source(down=True)) as credentials:
        with raises(Code.UNAUTHENTICATED, "none came in 60s; it is down"):
            await credentials.wait_ready()
        assert trio.current_time() == 60
        with trio.move_on_after(30):
            await credentials.wait_ready()
        source.down = False
        await credentials.wait_ready()


async def test_a_storm_of_rejections_is_few_fetches(autojump_clock):
    async def rejected(number):
        await trio.sleep(number / 1000)
        await credentials.refresh()

    async with open_renewed(source := Source()) as credentials:
        await gather(rejected, range(1000))
    assert source.fetches <= 5


@pytest.fixture
def provider():
    with OidcPeer() as provider:
        yield provider


@pytest.mark.parametrize("extra", ['{"audience": "a=b"}', "audience = a=b"])
async def test_client_credentials(provider, tmp_path, extra):
    (tmp_path / "secret").write_text(f"\ufeff{CLIENT_SECRET}\r\n")
    environment = provider.environment() | {
        "CLIENT_SECRET": "",
        "CLIENT_SECRET_FILE": str(tmp_path / "secret"),
        "CLIENT_CREDENTIALS_EXTRA_HEADERS": extra,
        "CLIENT_CREDENTIALS_EXTRA_BODY_PARAMS": extra,
    }
    provider.lifetime = 60
    async with configured(environment) as credentials:
        await credentials.wait_ready()
        assert not credentials.near_expiry()
        provider.expire_all()
        await credentials.refresh()
        assert provider.accepts(await credentials.token())
    headers, form = provider.requests[0]
    assert (headers["audience"], form["audience"], form["scope"]) == ("a=b", "a=b", "")
    assert "authorization" not in headers


async def test_a_wrong_secret_is_explained_and_never_shown(provider, caplog):
    environment = provider.environment() | {"CLIENT_SECRET": "hunter2"}
    async with configured(environment) as credentials:
        with raises(Code.UNAUTHENTICATED, r"401 \(invalid_client\)") as caught:
            await credentials.token()
    shown = [caught.value, caplog.text, load(IdentitySettings, {}, environment)]
    assert "hunter2" not in repr(shown)


def token_file(token, seconds=3600):
    expiry = utc_now() + timedelta(seconds=seconds)
    expires_on = expiry.strftime("%Y-%m-%dT%H:%M:%S.%f123Z")
    return json.dumps({"access_token": token, "expires_on": expires_on}, indent=1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "token"


@pytest.fixture
async def from_file(path):
    environment = {
        "ENABLE_ACCESS_TOKEN_FILE": "true",
        "ACCESS_TOKEN_FILE_PATH": str(path),
        "ACCESS_TOKEN_FILE_POLL_INTERVAL": "10ms",
    }
    async with configured(environment) as credentials:
        yield credentials


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_token_file_is_followed_however_it_was_saved(from_file, path, encoding):
    for token in "first", "second":
        path.with_suffix(".new").write_text(token_file(token, 60), encoding, newline="\r\n")
        path.with_suffix(".new").replace(path)
        with trio.fail_after(60):
            while await from_file.token() != token:
                await trio.sleep(0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "No such file"),
        ("raw.secret.token", "is not JSON"),
        ('{"access_token": "secret"}', "expires_on"),
        (token_file(""), "no access_token"),
        (token_file("secret", -1), "expired"),
    ],
    ids=["missing", "bare", "undated", "blank", "expired"],
)
async def test_a_bad_token_file_drops_the_token(from_file, path, content, reason):
    path.write_text(token_file("good"))
    await from_file.wait_ready()
    path.write_text(content) if content else path.unlink()
    for call in from_file.refresh, from_file.token:
        with raises(Code.UNAUTHENTICATED, reason) as caught:
            await call()
        assert "secret" not in caught.value.message


async def test_anonymous_must_be_asked_for():
    async with configured({"ENABLE_ANONYMOUS_IDENTITY": "true"}) as credentials:
        assert await credentials.token() is None
    with pytest.raises(UsageError, match="ENABLE_ANONYMOUS_IDENTITY"):
        configured({})


def test_every_missing_setting_is_named():
    with pytest.raises(UsageError) as caught:
        configured({"ENABLE_CLIENT_CREDENTIALS": "true", "ENABLE_ACCESS_TOKEN_FILE": "1"})
    names = (
        "exactly one of ENABLE",
        "ACCESS_TOKEN_FILE_PATH",
        "OPENID",
        "CLIENT_ID",
        "CLIENT_SECRET",
    )
    assert all(name in problem for name, problem in zip(names, caught.value.args, strict=True))
