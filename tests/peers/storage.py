"""The Storage Service over an unversioned bucket, with the web server behind its signed URLs."""

import itertools
import threading
import uuid
from collections import Counter, defaultdict
from urllib.parse import quote, unquote

from google.protobuf.json_format import MessageToDict, ParseDict

from tests.peers import wire
from tests.peers.base import GrpcPeer, Refusal, WebServer

Value = wire.message_class("google.protobuf.Value")
MIB = 2**20
BODY, REDIRECT, PUT = 1, 2, 2
SIGNATURE = "X-Signature=do-not-log"
_BATCH_CODES = ["", "INVALID_ARGUMENT", "NOT_FOUND", "PERMISSION_DENIED", "FAILED_PRECONDITION"]


def _normal(address):
    """The spelling that storage's events use. All spellings of an address reach one object."""
    scheme, _, rest = address.partition("?")[0].partition("://")
    host, slash, path = rest.partition("/")
    if not (scheme and host):
        raise Refusal("INVALID_ARGUMENT", "Not an address")
    return f"{scheme}://{host}{slash}".lower() + quote(unquote(path), safe="/!*'()")


def _in_pages(items, size):
    return [items[start : start + size] for start in range(0, len(items), size)]


class StoragePeer(GrpcPeer):
    services = wire.OBJECTS, wire.FOLDERS, wire.METADATA

    def __init__(self, *args, **options):
        self.download = None  # "redirect" or "body" overrides the client's preference
        self.ranges = True  # whether signed URLs heed a Range header
        self.downloaded = 0  # bytes that they have sent
        self.upload = None  # as does "redirect" or "multipart"
        self.part_sizes = 5 * MIB, 5 * 1024 * MIB
        self.list_identities = True
        self.web_failures = []  # statuses for the next requests to a signed URL; None lets one by
        self.web_requests = []  # the headers of each
        self.denied = set()  # (token or None for all, address prefix)
        self.batch_errors = {}  # metadata key: (code, message), or None to give no result
        self.announce = lambda *event: None
        self._objects, self._uploads, self._signed = {}, {}, {}
        self._metadata = defaultdict(dict)  # It outlives the objects.
        self._serial = itertools.count(1)
        self._lock = threading.RLock()
        self._web = WebServer(self._answer)
        super().__init__(*args, **options)

    def stop(self):
        super().stop()
        self._web.stop()

    # For tests

    def put(self, address, data):
        """Returns the new identity."""
        address = _normal(address)
        identity = f"{address}?etag=%22{next(self._serial):032x}%22"
        self._objects[address] = identity, data
        message = {"resource_address": address, "resource_identity": identity}
        self.announce("omni.storage.created", message, address)
        return identity

    def get(self, address):
        return self._objects.get(_normal(address), (None, None))[1]

    def remove(self, address):
        if self._objects.pop(address := _normal(address), None):
            self.announce("omni.storage.deleted", {"resource_address": address}, address)

    def addresses(self):
        return sorted(self._objects)

    def metadata(self, address):
        stored = dict(self._metadata[_normal(address)])
        return {key: MessageToDict(Value.FromString(value)) for key, (value, _) in stored.items()}

    def set_metadata(self, address, key, json):
        self._set(_normal(address), key, ParseDict(json, Value()))

    def open_uploads(self):
        return len(self._uploads)

    # Objects

    def Stat(self, request, context):
        if request.resource_address.endswith("/"):
            raise Refusal("INVALID_ARGUMENT", "Not a file")
        return {"resource_info": self._info(self._allowed(request.resource_address, context))}

    def Read(self, request, context):
        identity = request.resource_identity.encoded_identity
        current, data = self._object(self._allowed(identity, context))
        if current != identity:
            raise Refusal("FAILED_PRECONDITION", "At least one precondition did not hold")
        yield {"metadata": {"data_object_size": len(data)}}
        asked = {BODY: "body", REDIRECT: "redirect"}.get(request.download_preference)
        if (self.download or asked or ("redirect" if len(data) > MIB // 4 else "")) == "redirect":
            yield {"redirect": self._sign("GET", lambda _: ([], data))}
        else:
            yield from ({"chunk": {"chunk": chunk}} for chunk in _in_pages(data, MIB // 4))

    def Write(self, requests, context):
        params = next(requests).params
        address = self._allowed(params.destination_resource_address, context)
        if self.upload == "redirect":
            redirect = self._sign("PUT", lambda data: ([("ETag", self.put(address, data))], b""))
            yield {"write_redirect": redirect}
        elif self.upload == "multipart" or params.data_object_size > 2 * MIB:
            self._uploads[upload_id := uuid.uuid4().hex] = {}
            smallest, largest = self.part_sizes
            upload = {"upload_id": upload_id, "first_part_write_redirect": self._part(upload_id, 0)}
            upload |= {"minimum_size_per_part": smallest, "maximum_size_per_part": largest}
            yield {"multipart_upload": upload | {"maximum_parts_number": 10_000}}
        else:
            yield {"write_chunks_accepted": {}}
            data = b"".join(request.chunk.chunk for request in requests)
            if len(data) != params.data_object_size:
                raise Refusal("INVALID_ARGUMENT", "The size is not the one declared")
            yield _written(self.put(address, data))

    def CompleteRedirectUpload(self, request, _):
        if [header.name for header in request.additional_headers] != ["ETag"]:
            raise Refusal("INVALID_ARGUMENT", "Nothing was uploaded")
        return _written(request.additional_headers[0].value)

    def UploadPart(self, request, _):
        first = request.part_number
        numbers = range(first, first + min(request.part_count or 1, 2))
        return {"part_write_redirects": [self._part(request.upload_id, n) for n in numbers]}

    def CompleteMultipartUpload(self, request, _):
        uploaded = self._uploads[request.upload_id]
        named = [(part.part_number, [h.value for h in part.headers]) for part in request.parts]
        parts = [uploaded[number] for number in sorted(uploaded)]
        smallest, largest = self.part_sizes
        if named != [(number, [f"part{number}", "again"]) for number in range(len(parts))]:
            raise Refusal("INVALID_ARGUMENT", "The parts are not the ones uploaded")
        if any(len(part) < smallest for part in parts[:-1]) or max(map(len, parts)) > largest:
            raise Refusal("INVALID_ARGUMENT", "A part's size is out of bounds")
        del self._uploads[request.upload_id]
        return _written(self.put(request.destination_resource_address, b"".join(parts)))

    def AbortMultipartUpload(self, request, _):
        self._uploads.pop(request.upload_id, None)
        return {}

    def Delete(self, request, context):
        self.remove(self._allowed(request.resource_address, context))
        return {}

    def ListStat(self, request, context):
        folder = self._allowed(request.folder.uri.removesuffix("/") + "/", context)
        names = [a.removeprefix(folder) for a in self.addresses() if a.startswith(folder)]
        if not names:
            raise Refusal("NOT_FOUND", "No such folder")
        folders = {name.partition("/")[0] for name in names if "/" in name}
        yield {"subfolder_addresses": [{"uri": f"{folder}{name}/"} for name in folders]}
        for page in _in_pages([folder + name for name in names if "/" not in name], 100):
            info = self._info if self.list_identities else lambda _: None
            yield {"entries": [{"resource_address": a, "resource_info": info(a)} for a in page]}

    # Metadata

    def GetMetadata(self, request, context):
        stored = self._entries(self._allowed(request.uri, context))
        keys = request.user_metadata_keys or stored
        if len(keys) > 100:
            raise Refusal("INVALID_ARGUMENT", "More than 100 keys")
        return {"user_metadata": {key: stored[key] for key in keys if key in stored}}

    def QueryMetadata(self, request, context):
        stored = self._entries(self._located(request.resource_location, context))
        results = [{"user_metadata_key": key, "user_metadata": stored[key]} for key in stored]
        yield from ({"results": page} for page in _in_pages(results, 100))

    def UpdateMetadata(self, request, context):
        address = self._allowed(request.uri, context)
        return {"etag": self._set(address, request.user_metadata_key, request.user_metadata)}

    def DeleteMetadata(self, request, context):
        self._metadata[self._allowed(request.uri, context)].pop(request.user_metadata_key, None)
        return {}

    def DeleteMetadataBatch(self, request, context):
        if not 1 <= len(request.requests) <= 200:
            raise Refusal("INVALID_ARGUMENT", "A batch holds 1 to 200 entries")
        copies = Counter((str(e.resource_location), e.user_metadata_key) for e in request.requests)
        results = []
        for index, entry in enumerate(request.requests):
            try:
                if copies[str(entry.resource_location), entry.user_metadata_key] > 1:
                    raise Refusal("INVALID_ARGUMENT", "Duplicate entry")
                if self._delete_entry(entry, context):
                    results.append({"request_index": index, "success": {}})
            except Refusal as refusal:
                error = {"code": _BATCH_CODES.index(refusal.args[0]), "message": refusal.args[1]}
                results.append({"request_index": index, "error": error})
        yield from ({"results": page} for page in _in_pages(results[::-1], 64))

    def _delete_entry(self, entry, context):
        key = entry.user_metadata_key
        if key in self.batch_errors:
            if self.batch_errors[key]:
                raise Refusal(*self.batch_errors[key])
            return False
        stored = self._metadata[self._located(entry.resource_location, context)]
        with self._lock:
            if entry.HasField("expected_etag") and entry.expected_etag not in stored.get(key, ()):
                raise Refusal("FAILED_PRECONDITION", "The etag does not match")
            stored.pop(key, None)
        return True

    def _set(self, address, key, value):
        with self._lock:
            self._metadata[address][key] = value.SerializeToString(), (etag := uuid.uuid4().hex)
        return etag

    def _entries(self, address):
        stored = dict(self._metadata[address])
        return {
            key: {"value": Value.FromString(v), "etag": etag} for key, (v, etag) in stored.items()
        }

    def _located(self, location, context):
        if location.resource_address.endswith("/"):
            raise Refusal("INVALID_ARGUMENT", "Not a file")
        return self._allowed(location.resource_address or location.folder_address.uri, context)

    def _allowed(self, address, context):
        address = _normal(address)
        for token, prefix in self.denied:
            header = dict(context.invocation_metadata()).get("authorization")
            if address.startswith(prefix) and (token is None or header == f"Bearer {token}"):
                raise Refusal("PERMISSION_DENIED", "Access denied")
        return address

    def _object(self, address):
        try:
            return self._objects[address]
        except KeyError:
            raise Refusal("NOT_FOUND", "No such object") from None

    def _info(self, address):
        identity, data = self._object(address)
        return _written(identity)["resource_info"] | {"metadata": {"data_object_size": len(data)}}

    # Signed URLs

    def _part(self, upload_id, number):
        def keep(data):
            self._uploads[upload_id][number] = data
            return [("ETag", f"part{number}"), ("ETag", "again")], b""

        return self._sign("PUT", keep)

    def _sign(self, method, action):
        path = f"/{uuid.uuid4().hex}?{SIGNATURE}"
        self._signed[method, path] = action
        redirect = {"redirect_target_url": self._web.url + path}
        redirect["additional_headers"] = [{"name": "x-signed", "value": "yes"}]
        if method == "PUT":
            redirect |= {"method": PUT, "completion_header_names": ["ETag"]}
        return redirect

    def _answer(self, method, path, headers, body):
        self.web_requests.append({name.lower(): value for name, value in headers.items()})
        if self.web_failures and (status := self.web_failures.pop(0)):
            return status, [], path.encode()
        action = self._signed.pop((method, path), None)
        if not (action and headers["x-signed"]):
            return 403, [], b""
        status, (fields, reply) = 200, action(body)
        if self.ranges and headers["range"]:
            first, last = map(int, headers["range"].removeprefix("bytes=").split("-"))
            fields = [("Content-Range", f"bytes {first}-{last}/{len(reply)}")]
            status, reply = 206, reply[first : last + 1]
        self.downloaded += len(reply)
        return status, fields, reply


def _written(identity):
    return {"resource_info": {"resource_identity": {"encoded_identity": identity}}}
