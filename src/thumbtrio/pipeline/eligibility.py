"""Which created files get thumbnails. The first check that hits decides."""

import enum
from collections.abc import Callable

import attrs

from thumbtrio.core.addresses import without_query
from thumbtrio.core.events import Event
from thumbtrio.pipeline.template import PathTemplate
from thumbtrio.records.association import read_resource
from thumbtrio.rendering.formats import BY_EXTENSION

REFERENCE_EXTENSIONS = frozenset({"jpg", "jpeg", "png", "gif", "bmp", "tiff", "tif", "webp", "ico"})
ALL_EXTENSIONS = frozenset(BY_EXTENSION)


class Refusal(enum.Enum):
    BLANK_ADDRESS = "resource_address is blank"
    BLANK_IDENTITY = "resource_identity is blank"
    FOLDER = "it is a folder"
    MARKED_GENERATED = "it is marked as generated"
    OUR_PRINCIPAL = "the thumbnail writer wrote it"
    MATCHES_TEMPLATE = "it is a thumbnail"
    NO_EXTENSION = "it has no extension"
    UNSUPPORTED_EXTENSION = "its extension is not supported"
    EXCLUDED = "it is excluded"
    NOT_INCLUDED = "no --include matches it"
    KIND_LEFT_OUT = "--kinds leaves out its kind"
    SYSTEM_FILE = "it is hidden, in the trash, or kept by another program"

    @property
    def malformed(self) -> bool:
        return self in (Refusal.BLANK_ADDRESS, Refusal.BLANK_IDENTITY)


def is_folder(address: str) -> bool:
    return address.endswith(("/", ".folder")) or "/.folder/" in address


def extension_of(address: str) -> str:
    """In lower case, and blank if there is none."""
    folder, _, name = without_query(address).rpartition("/")
    _, dot, extension = name.rpartition(".")
    return extension.lower() if dot and not folder.endswith(":/") else ""  # A host is no file.


def kind_of(address: str) -> str | None:
    """By name, since a scan reads no file. One that has no extension counts as an image."""
    if not (extension := extension_of(address)):
        return "image"
    return BY_EXTENSION[extension].kind if extension in BY_EXTENSION else None


@attrs.frozen
class Eligibility:
    """A blank among the `extensions` takes files that have none, to be told by their content."""

    template: PathTemplate
    extensions: frozenset[str] = REFERENCE_EXTENSIONS
    generated_principal: str | None = None
    excludes: Callable[[str], Refusal | None] = lambda address: None

    def refusal(self, created: Event) -> Refusal | None:
        source = read_resource(created.message)
        if not source.address:
            return Refusal.BLANK_ADDRESS
        if not source.identity:
            return Refusal.BLANK_IDENTITY
        if is_folder(source.address):
            return Refusal.FOLDER
        if created.message.get("generated_by_thumbnail_pipeline") is True:
            return Refusal.MARKED_GENERATED
        if created.principal_identity.strip() == self.generated_principal:
            return Refusal.OUR_PRINCIPAL
        return self.address_refusal(source.address)

    def address_refusal(self, address: str) -> Refusal | None:
        if self.template.matches(address):
            return Refusal.MATCHES_TEMPLATE
        if (extension := extension_of(address)) not in self.extensions:
            return Refusal.UNSUPPORTED_EXTENSION if extension else Refusal.NO_EXTENSION
        return self.excludes(address)
