"""What /api/ takes and gives. Requests are checked by these models; replies only described."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

State = Literal["current", "pending", "failed", "skipped"]


class Listing(BaseModel):
    prefix: str = Field("", description="Only paths that start so.")
    q: str = Field("", description="Only paths that hold this, in any case.")
    state: list[State] = Field([], description="Only these states.")
    reason: str = Field("", description="Only files that failed or were skipped for this reason.")
    delimiter: Literal["", "/"] = Field("", description="With `/`, go no deeper than `prefix`.")
    limit: int = Field(100, ge=1, le=1000)
    cursor: Annotated[str, Field(pattern="^([0-9a-f]{2})*$")] = Field(
        "", description="The `next` of the page before."
    )


class Retry(BaseModel):
    """Failed sources: those named, and all that failed for the reason."""

    model_config = ConfigDict(extra="forbid", strict=True, json_schema_extra={"minProperties": 1})

    sources: list[str] = []
    reason: str = ""


class Retried(BaseModel):
    retried: int


class Thumbnail(BaseModel):
    variant: str
    format: str
    path: str
    width: int | None
    height: int | None
    bytes: int | None
    version: str | None


class Source(BaseModel):
    source: str
    state: State
    reason: str | None
    kind: str | None
    width: int | None
    height: int | None
    thumbhash: str | None
    thumbnails: list[Thumbnail]


class Folder(BaseModel):
    name: str
    path: str = Field(description="It ends in a slash, and is the `prefix` that lists the folder.")
    sources: int = Field(description="The files that match, at any depth.")


class Page(BaseModel):
    sources: list[Source]
    next: str | None
    total: int = Field(description="The files on all pages.")
    folders: list[Folder] = Field([], description="On the first page, with `delimiter`.")


class Group(BaseModel):
    state: State
    reason: str
    count: int


class Problems(BaseModel):
    groups: list[Group]


class Variant(BaseModel):
    name: str
    formats: list[str]
    width: int | None = Field(description="Null for a free side.")
    height: int | None


class Counts(BaseModel):
    current: int
    pending: int
    failed: int
    skipped: int


class Status(BaseModel):
    source: str
    variants: list[Variant]
    counts: Counts
    scanning: bool


class Refusal(BaseModel):
    detail: str
