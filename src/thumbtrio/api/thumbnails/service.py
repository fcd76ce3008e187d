"""The Thumbnail API's four operations, over REST or gRPC.

Storage sees the caller's own token, and so decides what the caller may do. An operation raises
INVALID_ARGUMENT or UNAUTHENTICATED, and otherwise only what its docstring says.
"""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import attrs
import trio

from thumbtrio.api.thumbnails.requests import (
    MAX_ITEMS,
    AssociateRequest,
    CreateRequest,
    DisassociateRequest,
    ListRequest,
    WantedImage,
    invalid,
)
from thumbtrio.auth.tokens import Verifier, bearer_token, missing_token
from thumbtrio.core.addresses import Resource, canonical, is_below, url_form
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import text_field
from thumbtrio.core.specification import Specification
from thumbtrio.core.variant import Variant
from thumbtrio.pipeline.caller import Caller
from thumbtrio.pipeline.draft import Draft
from thumbtrio.pipeline.jobs import Job
from thumbtrio.pipeline.orchestrator import Orchestrator
from thumbtrio.records.association import GENERATED, Association, TargetType
from thumbtrio.records.record import Entry

log = logging.getLogger(__name__)

LOSSY = ("JPEG", "JPG", "WEBP")
_RETIRING_SECONDS = 5

# Storage's own words can tell a stranger what exists, or how tokens are checked.
_REFUSALS = {
    Code.UNAUTHENTICATED: "The token was not accepted",
    Code.PERMISSION_DENIED: "Access is denied",
    Code.NOT_FOUND: "There is no such resource",
}


@attrs.frozen(kw_only=True)
class Thumbnails:
    """`stores_for` gives the stores as the holder of a token sees them."""

    orchestrator: Orchestrator
    prefixes: Sequence[str]
    verifier: Verifier
    stores_for: Callable[[str], Caller]

    @property
    def defaults(self) -> Mapping[str, Any]:
        return self.orchestrator.layout.variants[0].specification.to_message()

    async def authenticate(self, authorization: str | None) -> Caller:
        if (token := bearer_token(authorization)) is None:
            raise missing_token()
        await self.verifier.verify(token)
        return self.stores_for(token)

    async def create(
        self, caller: Caller, request: CreateRequest
    ) -> list[tuple[Specification, Job | ServiceError]]:
        """Raises PERMISSION_DENIED, NOT_FOUND, or UNAVAILABLE if no job was published."""
        specifications = [
            self._resolve(wanted.image_to_image, f"specifications[{index}].image_to_image")
            for index, wanted in enumerate(request.specifications or ())
        ] or [variant.specification for variant in self.orchestrator.layout.variants]
        address = request.resource_address.strip()
        with _asking_storage(address, {Code.PERMISSION_DENIED, Code.NOT_FOUND}):
            source = await caller.stores.sources.stat(address)
        if source is None:
            raise ServiceError(Code.NOT_FOUND, _REFUSALS[Code.NOT_FOUND])
        if self.prefixes and not any(is_below(address, prefix) for prefix in self.prefixes):
            # No worker would get the job, and none may read there.
            raise ServiceError(Code.PERMISSION_DENIED, "This service does not cover that address")
        results = await self.orchestrator.dispatch(source, [*map(Variant, specifications)])
        errors = [result for result in results if isinstance(result, ServiceError)]
        if errors:
            log.warning("[API] %d jobs for %s were not queued: %s", len(errors), address, errors[0])
        if len(errors) == len(results):
            raise ServiceError(Code.UNAVAILABLE, f"No thumbnail was queued: {errors[0]}")
        return list(zip(specifications, results, strict=True))

    async def find(self, caller: Caller, request: ListRequest) -> list[Association]:
        """Raises PERMISSION_DENIED or UNAVAILABLE."""
        address = request.association_target_resource_address
        with _asking_storage(address, {Code.PERMISSION_DENIED}):
            entries = await caller.associations.find(canonical(address))
        filters = {
            name: str(value)
            for name, value in request.given().items()
            if name != "association_target_resource_address"
        }
        matching = [e for e in entries if not e.malformed and (not filters or _matches(e, filters))]
        return sorted(matching, key=lambda entry: entry.thumbnail.address)[:MAX_ITEMS]

    async def associate(
        self, caller: Caller, request: AssociateRequest, *, retire: bool = True
    ) -> None:
        """Raises PERMISSION_DENIED or NOT_FOUND, which are final, or UNAVAILABLE."""
        target, thumbnail = request.association_target.resource(), request.thumbnail.resource()
        specification = request.specification.given()
        if specification["type"] == GENERATED:
            specification = self._with_defaults(specification, "specification")
        kind = TargetType(request.target_type or "FILE")
        association = Association.create(target, thumbnail, specification, kind)
        final = {Code.PERMISSION_DENIED, Code.NOT_FOUND}
        with _asking_storage(target.address, final, thumbnail.address):
            await caller.associate(association)
        if retire and association.claims_generated:
            await self._retire_predecessors(caller, target, association)

    async def disassociate(
        self, caller: Caller, request: DisassociateRequest
    ) -> tuple[Resource, ServiceError | None] | None:
        """The thumbnail, if it was associated, and why it still is. Raises UNAVAILABLE."""
        address = request.association_target_resource_address
        with _asking_storage(address):
            entries = await caller.associations.find(canonical(address))
        wanted = canonical(request.thumbnail_resource_address)
        for entry in entries:
            if entry.thumbnail.address == wanted:
                error = await caller.disassociate(entry)
                return entry.thumbnail, _for_caller(error, _REFUSALS) if error else None
        return None

    def _resolve(self, wanted: WantedImage, field: str) -> Specification:
        message = self._with_defaults(wanted.given(), field)
        # Lossless formats ignore the quality, but a worker refuses a job with a negative one.
        return Specification.from_message(message | {"quality": max(0, message["quality"])})

    def _with_defaults(self, given: Mapping[str, Any], field: str) -> dict[str, Any]:
        message = {**self.defaults, **given}
        if message["encoding_format"] in LOSSY and not 1 <= message["quality"] <= 100:
            raise invalid(f"{field}.quality: must be from 1 to 100 for JPEG and WEBP")
        return message

    async def _retire_predecessors(
        self, caller: Caller, target: Resource, association: Association
    ) -> None:
        """The association stands whatever happens here; the next one tries again."""
        if not self.orchestrator.layout.owns(target.address, Entry.of(association)):
            return
        destination = association.thumbnail.address
        try:
            with trio.fail_after(_RETIRING_SECONDS):
                draft = Draft(caller.stores, await caller.stores.records.load(target.address))
                entries = draft.record.entries_at(destination)
                blob = await caller.stores.outputs.stat(destination) if len(entries) > 1 else None
                # With none live, all stay: they are the only proof that the blob is ours.
                live = [e for e in entries if blob and e.thumbnail.identity == blob.identity]
                draft.drop([entry for entry in entries if live and entry not in live])
                for refusal in await draft.save():
                    raise refusal
        except (ServiceError, trio.TooSlowError) as error:
            log.warning("[API] Earlier entries for %s remain: %r", destination, error)


def entry_message(entry: Association, target_address: str) -> dict[str, Any]:
    """An entry as REST and gRPC list it, under the caller's spelling. What is blank is left out."""
    message: dict[str, Any] = {
        "target_type": entry.target_type.value,
        "association_target": _resource(target_address, entry.target.identity),
        "thumbnail": _resource(entry.thumbnail.address, entry.thumbnail.identity),
    }
    if entry.specification is not None:
        message["specification"] = entry.specification
    if entry.create_time:
        message["create_time"] = entry.create_time
    return message


def _resource(address: str, identity: str) -> dict[str, str]:
    if identity:
        return {"resource_address": address, "resource_identity": identity}
    return {"resource_address": address}


def _matches(entry: Association, filters: Mapping[str, str]) -> bool:
    _, size, encoding, _ = entry.key.split("_", 3)
    width, height = size.split("x")
    in_key = {"width": width.lstrip("0"), "height": height.lstrip("0"), "encoding_format": encoding}

    def stored(name: str) -> str:
        field = "type" if name == "specification" else name
        return in_key[name] if name in in_key else text_field(entry.specification, field)

    return all(stored(name).upper() == value for name, value in filters.items())


@contextmanager
def _asking_storage(address: str, passed_on: Collection[Code] = (), *others: str) -> Iterator[None]:
    try:
        yield
    except ServiceError as error:
        if error.code is Code.INVALID_ARGUMENT and not all(map(_is_url, (address, *others))):
            raise invalid("a resource address must be an absolute URL") from None
        raise _for_caller(error, {Code.UNAUTHENTICATED, *passed_on}) from None


def _for_caller(error: ServiceError, passed_on: Collection[Code]) -> ServiceError:
    if error.code in passed_on:
        return ServiceError(error.code, _REFUSALS[error.code])
    log.warning("[API] Storage failed a call: %s: %s", error.code.name, error)
    return ServiceError(Code.UNAVAILABLE, f"Storage answered {error.code.name}")


def _is_url(address: str) -> bool:
    try:
        return bool(urlsplit(url_form(address)).netloc)
    except ValueError:
        return False
