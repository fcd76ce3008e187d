"""An OpenID provider with one client."""

import functools
import json
import time
import uuid
from urllib.parse import parse_qsl

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.peers.base import WebServer

CLIENT_ID, CLIENT_SECRET, AUDIENCE = "thumbnails", "s3cr&t=+é", "omniverse"


@functools.cache
def _key():
    return rsa.generate_private_key(65537, 2048)


class OidcPeer:
    def __init__(self, port=0):
        self.lifetime = 3600
        self.down = False
        self.requests = []  # (headers, form) of each request for a token
        self._expiries = {}
        self._web = WebServer(self._answer, port)
        self.port = self._web.server_port
        self.issuer = self._web.url
        self.discovery_url = f"{self.issuer}/.well-known/openid-configuration"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._web.stop()

    def environment(self):
        return {
            "ENABLE_CLIENT_CREDENTIALS": "true",
            "CLIENT_CREDENTIALS_OPENID_CONFIGURATION": self.discovery_url,
            "CLIENT_ID": CLIENT_ID,
            "CLIENT_SECRET": CLIENT_SECRET,
        }

    def issue(self, subject=CLIENT_ID, **claims):
        usual = {"iss": self.issuer, "sub": subject, "aud": AUDIENCE, "jti": uuid.uuid4().hex}
        claims = usual | {"exp": int(time.time()) + self.lifetime + 1} | claims
        token = jwt.encode(claims, jwt.Key.load(_key(), "RS256"), "RS256", {"kid": "1"})
        self._expiries[token] = claims["exp"]
        return token

    def accepts(self, token):
        return self._expiries.get(token, 0) > time.time()

    def expire_all(self):
        self._expiries.clear()

    def _answer(self, method, path, headers, body):
        status, reply = (503, {}) if self.down else self._route(method, path, headers, body)
        return status, [("content-type", "application/json")], json.dumps(reply).encode()

    def _route(self, method, path, headers, body):
        if self.issuer + path == self.discovery_url:
            urls = {"token_endpoint": f"{self.issuer}/token", "jwks_uri": f"{self.issuer}/keys"}
            return 200, {"issuer": self.issuer, **urls}
        if path == "/keys":
            key = jwt.algorithms.RSAAlgorithm.to_jwk(_key().public_key(), as_dict=True)
            return 200, {"keys": [key | {"kid": "1", "alg": "RS256", "use": "sig"}]}
        if (method, path) != ("POST", "/token"):
            return 404, {}
        form = dict(parse_qsl(body.decode(), keep_blank_values=True))
        self.requests.append(({name.lower(): value for name, value in headers.items()}, form))
        given = [form.get(name) for name in ("grant_type", "client_id", "client_secret")]
        if given != ["client_credentials", CLIENT_ID, CLIENT_SECRET]:
            return 401, {"error": "invalid_client", "error_description": f"not valid: {given}"}
        return 200, {"access_token": self.issue(), "expires_in": self.lifetime}
