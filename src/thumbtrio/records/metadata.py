"""Associations in the Storage API's metadata, where the reference service keeps them.

An entry is one key on the target. A copy on the thumbnail, its back-reference, says what it shows.
"""

import json
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self, TypeVar

import attrs
import trio
from google.protobuf.struct_pb2 import Struct

from thumbtrio.auth.credentials import FixedToken
from thumbtrio.core.addresses import canonical, without_query
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.records.association import Association, read_resource
from thumbtrio.rpc import storage_api as api
from thumbtrio.rpc.channel import Channel, Channels
from thumbtrio.rpc.messages import read_value, runtime, write_struct
from thumbtrio.rpc.storage_api import metadata
from thumbtrio.runtime.retry import Backoff, retry
from thumbtrio.storage.omniverse.settings import StorageSettings

T = TypeVar("T")
Deletion = metadata.DeleteMetadataBatchRequestEntry

BACK_REFERENCE = "thumbnail_metadata"
_is_entry_key = re.compile(r"thumbnail_\d+x\d+_[^_]*_").match
_TRANSIENT = {Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED, Code.RESOURCE_EXHAUSTED, Code.ABORTED}
_ROLLBACK_SECONDS = 5

_Update = runtime(metadata.UpdateMetadataRequest)


@attrs.frozen
class MetadataAssociations:
    _channel: Channel
    _settings: StorageSettings
    _for_caller: bool = False

    @classmethod
    def over(cls, channels: Channels, settings: StorageSettings) -> Self:
        return cls(settings.metadata_channel(channels), settings)

    def as_caller(self, token: str | None) -> Self:
        """The same, under a caller's token. Removing then leaves the thumbnail alone."""
        return type(self)(self._channel.using(credentials=FixedToken(token)), self._settings, True)

    async def find(self, target: str) -> Sequence[Association]:
        address = canonical(target)
        try:
            stored = await self._get(address)
        except ServiceError as error:
            if error.code is not Code.INVALID_ARGUMENT:
                raise
            stored = await self._query(address, refusal=error)  # It may have over 100 keys.
        keys = sorted(filter(_is_entry_key, stored))
        return [Association.from_stored(address, key, _json(stored[key].value)) for key in keys]

    async def back_reference(self, thumbnail: str) -> Association | None:
        """The entry last added for a thumbnail's address, without its key."""
        found = (await self._get(canonical(thumbnail), BACK_REFERENCE)).get(BACK_REFERENCE)
        return _read_copy(found.value) if found else None

    async def add(self, association: Association) -> None:
        target, value = association.target.address, association.to_stored()
        await self._update(target, association.key, value)
        try:
            await self._update(association.thumbnail.address, BACK_REFERENCE, value)
        except BaseException:
            with trio.move_on_after(_ROLLBACK_SECONDS, shield=True):
                await self._delete(target, association.key)
            raise

    async def remove(self, associations: Sequence[Association]) -> Sequence[ServiceError | None]:
        """Back-references go first, since only the entries lead to them."""
        if self._for_caller:
            return [await self._delete(entry.target.address, entry.key) for entry in associations]
        blocked = await self._remove_back_references(associations)
        deletions = {
            entry.key: Deletion(_location(entry.target.address), entry.key)
            for entry in associations
            if not blocked.get(entry.thumbnail.address)
        }
        errors = await self._delete_all(deletions)
        return [blocked.get(e.thumbnail.address) or errors[e.key] for e in associations]

    async def _remove_back_references(
        self, entries: Sequence[Association]
    ) -> dict[str, ServiceError | None]:
        """Only those that are copies of these entries: a newer one may have the same thumbnail."""
        errors: dict[str, ServiceError | None] = {}
        deletions = {}
        for address in {entry.thumbnail.address for entry in entries if not entry.malformed}:
            try:
                found = (await self._get(address, BACK_REFERENCE)).get(BACK_REFERENCE)
            except ServiceError as error:
                errors[address] = error if error.retryable else None
                continue
            copy = _read_copy(found.value) if found else None
            if found and any(_is_copy(copy, e) for e in entries if e.thumbnail.address == address):
                deletions[address] = Deletion(
                    _location(address), BACK_REFERENCE, found.etag or None
                )
        return errors | await self._delete_all(deletions)

    async def _get(self, address: str, *keys: str) -> Mapping[str, Any]:
        request = metadata.GetMetadataRequest(address, list(keys))
        try:
            reply = await self._retrying(self._channel.call, api.GET_METADATA, request)
        except ServiceError as error:
            if error.code is Code.NOT_FOUND:
                return {}
            raise
        stored: Mapping[str, Any] = reply.user_metadata
        return stored

    async def _query(self, address: str, refusal: ServiceError) -> Mapping[str, Any]:
        request = metadata.QueryMetadataRequest(_location(address))
        try:
            pages = await self._retrying(self._channel.collect, api.QUERY_METADATA, request)
        except ServiceError as error:
            raise refusal if error.code is Code.UNIMPLEMENTED else error from None
        return {one.user_metadata_key: one.user_metadata for page in pages for one in page.results}

    async def _update(self, address: str, key: str, value: Mapping[str, Any]) -> None:
        try:
            request = _Update(uri=address, user_metadata_key=key)
            write_struct(request.user_metadata.struct_value, value)
        except ValueError as error:
            raise ServiceError(Code.INVALID_ARGUMENT, f"cannot store that: {error}") from None
        await self._retrying(self._channel.call, api.UPDATE_METADATA, request)

    async def _delete(self, address: str, key: str) -> ServiceError | None:
        request = metadata.DeleteMetadataRequest(canonical(address), key)
        try:
            await self._retrying(self._channel.call, api.DELETE_METADATA, request)
        except ServiceError as error:
            return None if error.code is Code.NOT_FOUND else error
        return None

    async def _delete_all(
        self, deletions: Mapping[str, Deletion]
    ) -> dict[str, ServiceError | None]:
        entries = list(deletions.values())
        errors: list[ServiceError | None] = []
        for start in range(0, len(entries), api.MAX_BATCH_ENTRIES):
            errors += await self._delete_batch(entries[start : start + api.MAX_BATCH_ENTRIES])
        return dict(zip(deletions, errors, strict=True))

    async def _delete_batch(self, batch: list[Deletion]) -> list[ServiceError | None]:
        request = metadata.DeleteMetadataBatchRequest(batch)
        try:
            pages = await self._channel.collect(api.DELETE_METADATA_BATCH, request)
        except ServiceError as error:
            return [error if error.retryable else _not_removed(error.message)] * len(batch)
        results = {result.request_index: result for page in pages for result in page.results}
        return [_outcome(deletion, results.get(index)) for index, deletion in enumerate(batch)]

    async def _retrying(self, call: Callable[..., Awaitable[T]], *args: object) -> T:
        settings = self._settings
        return await retry(
            lambda: call(*args),
            Backoff(settings.metadata_first_delay, settings.metadata_max_delay, jitter=False),
            attempts=settings.metadata_attempts,
            on=lambda error: error.code in _TRANSIENT,
        )


def _json(value: Any) -> object:
    """Old entries are JSON in a string. None for a value that is not JSON at all."""
    with suppress(ValueError, RecursionError):
        content = read_value(value)
        if not isinstance(content, str):
            return content
        # By way of a Struct, so that it holds nothing that a newer entry could not.
        holder = Struct()
        write_struct(holder, {"entry": json.loads(content)})
        return read_value(holder.fields["entry"])
    return None


def _read_copy(value: Any) -> Association | None:
    stored = _json(value)
    if not isinstance(stored, dict):
        return None
    target = read_resource(stored.get("association_target"))
    return Association.from_stored(canonical(target.address), "", stored)


def _is_copy(copy: Association | None, entry: Association) -> bool:
    return copy is not None and entry == attrs.evolve(
        copy, key=entry.key, create_time=entry.create_time
    )


def _location(address: str) -> metadata.ResourceLocation:
    address = canonical(address)
    path = without_query(address).partition("//")[2]
    if path.endswith("/") or "/" not in path:
        return metadata.ResourceLocation(folder_address=api.folders.FolderAddress(address))
    return metadata.ResourceLocation(resource_address=address)


def _outcome(
    deletion: Deletion, result: metadata.DeleteMetadataBatchResponseEntry | None
) -> ServiceError | None:
    if result is not None and result.success is not None:
        return None
    if result is None or result.error is None:
        return _not_removed("storage gave no result for it")
    code = result.error.code.name
    was_replaced = code == "FAILED_PRECONDITION" and deletion.expected_etag
    return (
        None if code == "NOT_FOUND" or was_replaced else _not_removed(result.error.message or code)
    )


def _not_removed(reason: str) -> ServiceError:
    """Any failure may pass, but for a request that names one key twice."""
    code = Code.INVALID_ARGUMENT if "duplicate" in reason.lower() else Code.ABORTED
    return ServiceError(code, f"the entry was not removed: {reason}")
