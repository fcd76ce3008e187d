"""RGB or RGBA pixels to the bytes of a file. No encoder is given any metadata."""

import io
from importlib import import_module
from typing import assert_never

from PIL import Image, ImageChops

from thumbtrio.core.specification import Format
from thumbtrio.rendering.imaging import png_chunks
from thumbtrio.rendering.imaging.colour import on_white
from thumbtrio.rendering.signature import sign

_FILTER_UP = b"\x02"
_TRANSPARENT = 255


def encode(image: Image.Image, format: Format, quality: int) -> bytes:
    return sign(_unsigned(image, format, quality), format)


def _unsigned(image: Image.Image, format: Format, quality: int) -> bytes:
    match format:
        case Format.JPEG | Format.JPG:
            # Past 90, halved colour resolution would be the largest loss left.
            subsampling = "4:4:4" if quality >= 90 else "4:2:0"
            return _save(on_white(image), "Jpeg", quality=quality, subsampling=subsampling)
        case Format.WEBP:
            # Method 2 takes under half the time of the default, for a few percent more bytes.
            return _save(image, "WebP", quality=quality, method=2)
        case Format.AVIF:
            return _avif(image, quality)
        case Format.PNG:
            return _png(image)
        case Format.GIF:
            return _save(_quantised(image), "Gif")
        case unknown:
            assert_never(unknown)


def _save(image: Image.Image, plugin: str, **options: object) -> bytes:
    import_module(f"PIL.{plugin}ImagePlugin")  # Left to itself, Pillow would import them all.
    file = io.BytesIO()
    image.save(file, plugin.upper(), **options)
    return file.getvalue()


def _avif(image: Image.Image, quality: int) -> bytes:
    # Its scale is steeper than WebP's: 64 looks about as WebP does at 85.
    level = quality * 64 / 85 if quality <= 85 else 64 + 2 * (quality - 85)
    # Speed 9 is the fastest, and 8 takes over three times as long. The default tuning is slower.
    options = {"speed": 9, "max_threads": 1, "advanced": {"tune": "psnr"}}
    return _save(image, "Avif", quality=round(level), **options)


def _png(image: Image.Image) -> bytes:
    """One filter for all rows, then libdeflate: a third of the time of Pillow's fastest."""
    above = image.crop((0, -1, image.width, image.height - 1))
    data = ImageChops.subtract_modulo(image, above).tobytes()
    stride = image.width * len(image.mode)
    rows = _FILTER_UP.join([b"", *(data[i : i + stride] for i in range(0, len(data), stride))])
    return png_chunks.assemble(image.mode, image.size, rows, level=1)


def _quantised(image: Image.Image) -> Image.Image:
    """At most 255 colours, and one more index for the pixels that are mostly transparent."""
    colours = image.convert("RGB")
    if colours.getcolors(_TRANSPARENT):
        indexed = colours.quantize(_TRANSPARENT)
    else:
        # Median cut is slow, and finds as good a palette in a sample. Dithering spares skies.
        sample = colours.resize((96, 96), Image.Resampling.NEAREST)
        indexed = colours.quantize(palette=sample.quantize(_TRANSPARENT))
    if image.mode == "RGBA":
        indexed.putpalette(bytes(indexed.getpalette() or ()).ljust(768, b"\xff"))
        hidden = image.getchannel("A").point(lambda alpha: 255 * (alpha < 128))
        indexed.paste(_TRANSPARENT, mask=hidden)
        indexed.info["transparency"] = _TRANSPARENT
    return indexed
