"""Thumbnails carry no profile, so their pixels must be sRGB."""

import functools
import io
import itertools

from PIL import Image, ImageChops, ImageCms

from thumbtrio.rendering.imaging.press import as_printed

# Larger profiles are rare, and would pin too much memory in the cache.
_MAX_CACHED_PROFILE_BYTES = 2**20


def to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """RGB, or RGBA if `image` is. A profile that is broken or for other channels is ignored."""
    if profile:
        build = _cached_transform if len(profile) <= _MAX_CACHED_PROFILE_BYTES else _transform
        if transform := build(profile, image.mode):
            return _apply(transform, image)
        if image.mode == "RGBA" and (transform := build(profile, "L")):
            # Grey with alpha was widened to RGBA for resizing.
            grey = _apply(transform, image.getchannel("R"))
            grey.putalpha(image.getchannel("A"))
            return grey
    if image.mode == "CMYK":
        return as_printed(image)
    return image if image.mode in ("RGB", "RGBA") else image.convert("RGB")


def on_white(image: Image.Image) -> Image.Image:
    if image.mode != "RGBA":
        return image
    white = Image.new("RGB", image.size, "white")
    white.paste(image, mask=image)
    return white


def _apply(transform: ImageCms.ImageCmsTransform, image: Image.Image) -> Image.Image:
    converted = transform.apply(image)
    converted.info = {}  # Pillow has attached an sRGB profile.
    return converted


def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(profile),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGBA" if mode == "RGBA" else "RGB",
            ImageCms.Intent.RELATIVE_COLORIMETRIC,
            ImageCms.Flags.BLACKPOINTCOMPENSATION,
        )
    except ImageCms.PyCMSError:
        return None
    return None if mode in ("RGB", "RGBA") and _changes_nothing(transform, mode) else transform


_cached_transform = functools.lru_cache(maxsize=16)(_transform)


def _changes_nothing(transform: ImageCms.ImageCmsTransform, mode: str) -> bool:
    """Most profiles are sRGB under one of many names; their effect tells more than the name."""
    colours = bytes(itertools.chain(*itertools.product((0, 16, 64, 128, 192, 255), repeat=3)))
    probe = Image.frombytes("RGB", (len(colours) // 3, 1), colours).convert(mode)
    return max(ImageChops.difference(probe, transform.apply(probe)).tobytes()) <= 1
