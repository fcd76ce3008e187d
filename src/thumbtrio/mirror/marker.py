"""The file that says whose thumbnails a folder holds, and how they are made."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Self

import attrs

from thumbtrio.core.errors import Code, ServiceError, UsageError
from thumbtrio.core.specification import Specification
from thumbtrio.core.variant import variant_name
from thumbtrio.mirror.profile import Profile
from thumbtrio.pipeline.policy import Unsigned
from thumbtrio.storage import Storage
from thumbtrio.storage.folder import MARKER

FORMAT_VERSION = 2


@attrs.frozen(kw_only=True)
class Marker:
    """`source_names` are the ways to name SOURCE from here. One match is enough.

    `folders` names every variant that has been made here. `deployment` is a random id, given once
    the records are kept beside the thumbnails for any machine to use. Else it is blank, and they
    are in the state folder.
    """

    source_names: Sequence[str]
    profile: Profile
    folders: Sequence[str]
    renderer_version: str
    deployment: str = ""
    unsigned: Unsigned = Unsigned()
    format: int = FORMAT_VERSION

    @classmethod
    async def read(cls, storage: Storage, root: str, shown_as: str) -> Self | None:
        if not (version := await storage.stat(root + MARKER)):
            return None
        try:
            stored = json.loads(await storage.read(version, 2**20))
            if stored["format"] <= FORMAT_VERSION:
                return cls._from_stored(stored if stored["format"] > 1 else _from_version_1(stored))
        except (
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            UsageError,
            ServiceError,
        ) as error:
            if isinstance(error, ServiceError) and error.code is not Code.NOT_FOUND:
                raise
            if isinstance(error, ServiceError) and await storage.stat(root + MARKER) != version:
                return await cls.read(storage, root, shown_as)
            raise UsageError(
                f"{shown_as} is damaged, or is a link ({error}). If these are the thumbnails of "
                "this source, delete that file and run again"
            ) from None
        raise UsageError(f"{shown_as} was written by a newer release: upgrade thumbtrio")

    @classmethod
    def _from_stored(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            source_names=[str(name) for name in stored["source"]],
            profile=Profile.from_document(stored["settings"]),
            folders=[variant_name(name) for name in stored["folders"]],
            renderer_version=str(stored["renderer"]),
            deployment=str(stored["deployment"]),
            unsigned=Unsigned(
                tuple(stored["unsigned"]["slots"]), float(stored["unsigned"]["until"])
            ),
            format=stored["format"],
        )

    async def write(self, storage: Storage, root: str) -> None:
        stored = {
            "format": FORMAT_VERSION,
            "source": self.source_names,
            "settings": self.profile.to_document(),
            "folders": self.folders,
            "renderer": self.renderer_version,
            "deployment": self.deployment,
            "unsigned": attrs.asdict(self.unsigned),
        }
        await storage.write(
            root + MARKER, json.dumps(stored, indent=2).encode(), "application/json"
        )


def _from_version_1(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Its specifications differed only in size."""
    wanted = [Specification.from_message(message) for message in stored["specifications"]]
    sizes, first = [f"{s.width}x{s.height}" for s in wanted], wanted[0]
    settings = {"size": sizes, "exclude": stored["excludes"]}
    defaults = Specification(1, 1)
    for key in "format", "transform", "crop", "quality":
        value = getattr(first, key)
        # A crop alone did not crop then, so the transform must be spelled out beside it.
        if value != getattr(defaults, key) or (key == "transform" and first.crop != defaults.crop):
            settings[key] = getattr(value, "value", value)
    slots = [f"{size}.{first.format.value}" for size in sizes]
    return {
        **stored,
        "settings": settings,
        "folders": sizes,
        "renderer": stored["verdict_of"],
        "unsigned": {"slots": slots, "until": "inf"},
    }
