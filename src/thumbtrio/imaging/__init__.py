"""Bytes in, bytes out: decode, geometry, colour, encode. No Trio and no I/O."""

import io
from collections.abc import Iterable

from PIL import Image, ImageOps

from thumbtrio.renderer import Cause, Limits, RenderError, Thumbnail
from thumbtrio.specification import Specification


def render(
    source: bytes, specifications: Iterable[Specification], *, limits: Limits = Limits()
) -> list[Thumbnail]:
    try:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(source))).convert("RGB")
    except Image.UnidentifiedImageError:
        raise RenderError(Cause.UNSUPPORTED, "not an image in a supported format") from None
    except Exception as error:
        raise RenderError(Cause.CORRUPT, str(error)) from error
    thumbnails = []
    for specification in specifications:
        small, data = image.copy(), io.BytesIO()
        small.thumbnail((specification.width, specification.height))
        small.save(data, specification.format.name, quality=specification.quality)
        thumbnails.append(Thumbnail(data.getvalue(), *small.size))
    return thumbnails
