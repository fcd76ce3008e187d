"""An SVG's XML, with everything removed that points outside it, and its nominal size."""

import base64
import contextlib
import math
import re
import zlib
from urllib.parse import unquote_to_bytes
from xml.etree import ElementTree

from thumbtrio.rendering.formats import find_format
from thumbtrio.rendering.imaging.decoders import open_decoder
from thumbtrio.rendering.imaging.decoders.base import TRUNCATED
from thumbtrio.rendering.protocol import Cause, RenderError

_NAMESPACE = "{http://www.w3.org/2000/svg}"
_MAX_INFLATED_BYTES = 2**26
_MAX_DEPTH = 200
# A tree in Python, and two in resvg.
_BYTES_PER_ELEMENT, _BYTES_PER_CHARACTER = 2000, 8
_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_PIXELS_PER_UNIT = {"": 1, "px": 1, "pt": 96 / 72, "pc": 16, "in": 96, "em": 16, "ex": 8}
_PIXELS_PER_UNIT |= {"cm": 96 / 2.54, "mm": 96 / 25.4}
_DATA = re.compile(r"\s*data:([^,]*),", re.IGNORECASE)
_EMBEDDABLE = "JPEG", "PNG", "GIF", "WebP"
# What a browser gives a drawing that names no size.
_DEFAULT_SIZE = 300, 150


class Document:
    def __init__(self, source: bytes, *, is_embedded: bool = False) -> None:
        # ElementTree fetches no DTD or external entity, and expat bounds what internal ones become.
        self.root = ElementTree.fromstring(_inflated(source))
        if self.root.tag not in ("svg", _NAMESPACE + "svg"):
            raise RenderError(Cause.UNSUPPORTED, "the XML is not an SVG")
        self.memory, self.has_text = 0, False
        self._is_embedded = is_embedded
        self._clean(self.root, 0)
        self.root.set("xmlns", _NAMESPACE[1:-1])

    def text(self) -> str:
        return ElementTree.tostring(self.root, "unicode")

    def view_box(self) -> tuple[float, float] | None:
        """Its width and height."""
        sides = [float(side) for side in re.findall(_NUMBER, self.root.get("viewBox", ""))[2:]]
        return (sides[0], sides[1]) if len(sides) == 2 and all(map(_is_length, sides)) else None

    def size(self) -> tuple[float, float]:
        width, height = (_pixels(self.root.get(side, "")) for side in ("width", "height"))
        if not (box := self.view_box()):
            return width or _DEFAULT_SIZE[0], height or _DEFAULT_SIZE[1]
        width = width or (height * box[0] / box[1] if height else box[0])
        return width, height or width * box[1] / box[0]

    def _clean(self, element: ElementTree.Element, depth: int) -> None:
        if depth > _MAX_DEPTH:
            raise RenderError(Cause.OVER_LIMIT, f"the SVG is nested over {_MAX_DEPTH} deep")
        element.tag = element.tag.removeprefix(_NAMESPACE)
        self.has_text |= element.tag == "text" and any(map(str.strip, element.itertext()))
        length = len(element.text or "") + sum(map(len, element.attrib.values()))
        self.memory += _BYTES_PER_ELEMENT + _BYTES_PER_CHARACTER * length
        for name in [name for name in element.attrib if name.rpartition("}")[2] == "href"]:
            link = element.attrib.pop(name).strip()
            if re.fullmatch(r"#[^/]*", link):
                element.set(name, link)
            elif not self._is_embedded and (data := self._embedded(link)):
                element.set(name, data)
        for child in element:
            self._clean(child, depth + 1)

    def _embedded(self, link: str) -> str | None:
        """A data URL of our own writing, if `link` holds a picture that can be read."""
        if not (match := _DATA.match(link)):
            return None
        with contextlib.suppress(ValueError, ElementTree.ParseError, zlib.error):
            data = unquote_to_bytes(link[match.end() :])
            if "base64" in match[1].lower():
                data = base64.b64decode(data + b"==")
            if (format := find_format(data, "svg")) and format.name == "SVG":
                inner = Document(data, is_embedded=True)
                self.memory += inner.memory
                self.has_text |= inner.has_text
                return _data_url("svg+xml", inner.text().encode())
            if format and format.name in _EMBEDDABLE:
                self.memory += 8 * math.prod(open_decoder(format, data).size)
                return _data_url(format.name.lower(), data)
        return None


def _data_url(subtype: str, data: bytes) -> str:
    return f"data:image/{subtype};base64,{base64.b64encode(data).decode()}"


def _inflated(source: bytes) -> bytes:
    if not source.startswith(b"\x1f\x8b"):
        return source.lstrip()
    stream = zlib.decompressobj(16 + zlib.MAX_WBITS)
    text = stream.decompress(source, _MAX_INFLATED_BYTES)
    if len(text) == _MAX_INFLATED_BYTES:
        raise RenderError(Cause.OVER_LIMIT, f"the SVG unpacks to over {len(text):,} bytes")
    if not stream.eof:
        raise ValueError(TRUNCATED)
    return text


def _pixels(length: str) -> float | None:
    """None for a percentage, too."""
    match = re.fullmatch(rf"({_NUMBER})([a-z]*)", length.strip().lower())
    pixels = float(match[1]) * _PIXELS_PER_UNIT.get(match[2], 0) if match else 0
    return pixels if _is_length(pixels) else None


def _is_length(value: float) -> bool:
    return 1e-9 < value < 1e9
