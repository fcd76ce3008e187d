"""SVG, drawn by resvg, which runs no scripts and has no network code."""

import functools
import math
import os
from typing import Any

import resvg_py

from thumbtrio.rendering.fonts import FONT_FOLDERS
from thumbtrio.rendering.imaging.decoders import png
from thumbtrio.rendering.imaging.decoders.base import Decoder, VectorDecoder
from thumbtrio.rendering.imaging.decoders.svg_document import Document
from thumbtrio.rendering.imaging.picture import Picture
from thumbtrio.rendering.protocol import Cause, RenderError

# For each generic family, the first of these that is installed.
_SANS = "Arial", "Liberation Sans", "DejaVu Sans", "Noto Sans", "FreeSans", "Open Sans", "Roboto"
_SERIF = "Times New Roman", "Liberation Serif", "DejaVu Serif", "Noto Serif", "FreeSerif"
_MONOSPACE = "Courier New", "Liberation Mono", "DejaVu Sans Mono", "Noto Sans Mono", "FreeMono"
# A smaller size, as in a drawing whose view box is 1.5 by 1, would round to another shape.
_LEAST_ROUNDED_SIDE = 16


def open_decoder(source: bytes) -> Decoder:
    return _Svg(Document(source))


class _Svg(VectorDecoder):
    mode = "RGBA"
    has_alpha = True

    def __init__(self, document: Document) -> None:
        self._document = document
        self._exact = width, height = document.size()
        scale = 1.0
        if max(width, height) < _LEAST_ROUNDED_SIDE and (width % 1 or height % 1):
            scale = 300 / max(width, height)
        self.size = max(1, round(width * scale)), max(1, round(height * scale))

    def memory(self, shrink: float) -> int:
        # The bitmap, its PNG, and the layers of groups and filters.
        return super().memory(shrink) + 40 * math.prod(self.canvas) + self._document.memory

    def decode(self, shrink: float) -> Picture:
        document, (width, height) = self._document, self._exact
        root, box, canvas = document.root, document.view_box(), self.canvas
        if not box:
            root.set("viewBox", f"0 0 {width} {height}")
        if not box or math.isclose(box[0] / box[1], width / height, rel_tol=0.002):
            root.set("preserveAspectRatio", "none")
        else:  # The drawing is fitted to a frame of another shape, so the frame must keep it.
            scale = math.sqrt(math.prod(canvas) / (width * height))
            scale = min(max(canvas[0] / width, canvas[1] / height), 2 * scale)
            canvas = max(1, round(width * scale)), max(1, round(height * scale))
        root.attrib.update(width=str(canvas[0]), height=str(canvas[1]))
        if style := root.get("style"):
            root.set("style", f"{style};width:{canvas[0]}px;height:{canvas[1]}px")
        return _draw(document.text(), **(_fonts() if document.has_text else {}))


def _draw(text: str, **fonts: Any) -> Picture:
    try:
        # A link to "#a" that finds no element is tried as a file, so give it nowhere to look.
        file = resvg_py.svg_to_bytes(
            text, skip_system_fonts=True, dpi=96, resources_dir=os.devnull, **fonts
        )
    except BaseException as error:
        if type(error).__name__ == "PanicException":  # Rust's. No module exports it.
            raise ValueError(str(error)) from None
        raise
    return png.open_decoder(file).decode(1)


@functools.cache
def _fonts() -> dict[str, Any]:
    """resvg leaves out text for which it has no font, and says nothing."""
    sans = _installed(_SANS + _SERIF + _MONOSPACE)
    if not sans:
        message = "the SVG has text, and no usual font is installed, such as DejaVu or Liberation"
        raise RenderError(Cause.INTERNAL, message)
    serif = _installed(_SERIF) or sans
    return {
        "font_dirs": list(FONT_FOLDERS),
        "monospace_family": _installed(_MONOSPACE) or sans,
        **dict.fromkeys(("font_family", "serif_family"), serif),
        **dict.fromkeys(("sans_serif_family", "cursive_family", "fantasy_family"), sans),
    }


def _installed(families: tuple[str, ...]) -> str | None:
    sample = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"><text y="9">H</text></svg>'
    )
    for name in families:
        picture = _draw(sample, font_dirs=list(FONT_FOLDERS), font_family=name, serif_family=name)
        if picture.image.getbbox():
            return name
    return None
