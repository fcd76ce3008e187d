"""What a caller may ask, in REST's shape. gRPC requests are put in this shape too."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails

from thumbtrio.core.addresses import Resource
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.integers import path_text
from thumbtrio.core.specification import API_FORMATS, MAX_SIDE, Crop, Format, Transform

MAX_TEXT = 2048
MAX_ITEMS = 1000
# Spelled out, because regular expression dialects disagree about `\s`.
NOT_BLANK = r"[^\u0000-\u0020\u0085\u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]"
_has_content = re.compile(NOT_BLANK).search


def _bounded(text: str, info: ValidationInfo) -> str:
    limit: Any = info.context
    if len(text) > limit:
        raise ValueError(f"must be at most {limit} characters")
    return text if _has_content(text) else ""


def _present(text: str) -> str:
    if not text:
        raise ValueError("must not be blank")
    return text


def _whole(value: object) -> object:
    """JSON does not tell 64 from 64.0, and a number that has been through gRPC is the latter."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Text = Annotated[str, Field(json_schema_extra={"maxLength": MAX_TEXT}), AfterValidator(_bounded)]
Address = Annotated[
    str,
    Field(json_schema_extra={"maxLength": MAX_TEXT, "pattern": NOT_BLANK}),
    AfterValidator(_bounded),
    AfterValidator(_present),
]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE), BeforeValidator(_whole)]
Int32 = Annotated[int, Field(ge=-(2**31), lt=2**31), BeforeValidator(_whole)]
Encoding = Annotated[
    Literal[*API_FORMATS],  # type: ignore[valid-type]
    AfterValidator(lambda name: Format[name].name),
]
TransformName = Literal[*Transform.__members__]  # type: ignore[valid-type]
CropName = Literal[*Crop.__members__]  # type: ignore[valid-type]
TargetTypeName = Literal["FILE", "FOLDER"]


def _omissible() -> Any:
    """A field that may be left out, but may not be null."""
    return Field(default_factory=lambda: None)


class Model(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False)

    @classmethod
    def read(cls, fields: object, max_text: int = MAX_TEXT) -> Self:
        """Raises INVALID_ARGUMENT, naming the first fields at fault."""
        try:
            return cls.model_validate(fields, context=max_text)
        except ValidationError as error:
            problems = error.errors(include_url=False, include_input=False)[:5]
            raise invalid("; ".join(map(_describe, problems))) from None

    def given(self) -> Mapping[str, Any]:
        return self.model_dump(exclude_none=True)


class ResourceReference(Model):
    resource_address: Address
    resource_identity: Text | None = None

    def resource(self) -> Resource:
        return Resource(self.resource_address, (self.resource_identity or "").strip())


class WantedImage(Model):
    """What is left out takes the service's default."""

    width: Side = 256
    height: Side = 256
    encoding_format: Encoding = _omissible()
    transform_type: TransformName = _omissible()
    crop_strategy: CropName = _omissible()
    quality: Int32 | None = None
    preserve_aspect_ratio: bool | None = None


class Wanted(Model):
    image_to_image: WantedImage


class CreateRequest(Model):
    """With no specifications, every configured size is made."""

    resource_address: Address
    specifications: Annotated[list[Wanted], Field(max_length=MAX_ITEMS, fail_fast=True)] | None = (
        None
    )


class _Picture(Model):
    model_config = ConfigDict(extra="forbid")

    width: Side
    height: Side
    encoding_format: Encoding


class ManualSpecification(_Picture):
    type: Literal["MANUAL"]


class ImageSpecification(_Picture):
    type: Literal["IMAGE_TO_IMAGE"]
    transform_type: TransformName
    crop_strategy: CropName
    quality: float | None = None
    preserve_aspect_ratio: bool | None = None


class AssociateRequest(Model):
    """A file needs an identity, and a folder has none. Neither object has to exist."""

    thumbnail: ResourceReference
    association_target: ResourceReference
    target_type: TargetTypeName | None = None
    specification: Annotated[ImageSpecification | ManualSpecification, Field(discriminator="type")]

    @model_validator(mode="after")
    def _check_identities(self) -> Self:
        if not self.thumbnail.resource_identity:
            raise ValueError("thumbnail.resource_identity: a file needs one")
        is_folder = self.target_type == "FOLDER"
        if bool(self.association_target.resource_identity) == is_folder:
            rule = "a folder has none" if is_folder else "a file needs one"
            raise ValueError(f"association_target.resource_identity: {rule}")
        return self


class ListRequest(Model):
    model_config = ConfigDict(extra="forbid")

    association_target_resource_address: Address
    width: Side = _omissible()
    height: Side = _omissible()
    encoding_format: Encoding = _omissible()
    specification: Literal["IMAGE_TO_IMAGE"] = _omissible()
    transform_type: TransformName = _omissible()
    crop_strategy: CropName = _omissible()


class DisassociateRequest(Model):
    association_target_resource_address: Address
    thumbnail_resource_address: Address
    target_type: TargetTypeName = _omissible()
    association_target_resource_identity: Text = _omissible()
    thumbnail_resource_identity: Text = _omissible()


def invalid(reason: str) -> ServiceError:
    return ServiceError(Code.INVALID_ARGUMENT, reason)


def _describe(problem: ErrorDetails) -> str:
    field, reason = path_text(problem["loc"]), problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "model_type":
        reason = "Input should be an object"
    return (f"{field}: {reason}" if field else reason)[:500]
