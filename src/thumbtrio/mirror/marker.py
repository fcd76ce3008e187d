"""The file that says whose thumbnails a folder holds, and how they were last made."""

import json
from collections.abc import Sequence
from typing import Self

import attrs

from thumbtrio.core.errors import UsageError
from thumbtrio.core.specification import Specification
from thumbtrio.storage import Storage
from thumbtrio.storage.folder import MARKER

FORMAT_VERSION = 1


@attrs.frozen
class Marker:
    """`source_names` are the ways to name SOURCE from here. One match is enough.

    `deployment` is a random id, given once the records are kept beside the thumbnails for any
    machine to use. Else it is blank, and they are in the state folder.
    """

    source_names: Sequence[str]
    specifications: Sequence[Specification]
    excludes: Sequence[str]
    verdict_of: str
    deployment: str = ""

    @classmethod
    async def read(cls, storage: Storage, root: str, shown_as: str) -> Self | None:
        if not (version := await storage.stat(root + MARKER)):
            return None
        try:
            stored = json.loads(await storage.read(version, 2**20))
            if stored["format"] > FORMAT_VERSION:
                raise UsageError(f"{shown_as} was written by a newer release: upgrade thumbtrio")
            specifications = [Specification.from_message(s) for s in stored["specifications"]]
            others = [stored[name] for name in ("excludes", "verdict_of", "deployment")]
            return cls(stored["source"], specifications, *others)
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(
                f"{shown_as} is damaged ({error}). If these are the thumbnails of this source, "
                "delete that file and run again"
            ) from None

    async def write(self, storage: Storage, root: str) -> None:
        stored = {
            "format": FORMAT_VERSION,
            "source": self.source_names,
            "specifications": [wanted.to_message() for wanted in self.specifications],
            "excludes": self.excludes,
            "verdict_of": self.verdict_of,
            "deployment": self.deployment,
        }
        await storage.write(
            root + MARKER, json.dumps(stored, indent=2).encode(), "application/json"
        )
