"""The table of source formats, and how a file is told. Imports no image library."""

import re
from collections.abc import Callable
from typing import Literal, get_args

import attrs

from thumbtrio.rendering.blocks import BLOCK_BYTES
from thumbtrio.rendering.protocol import Cause, RenderError

Kind = Literal["image", "raw", "video", "document"]
KINDS: tuple[Kind, ...] = get_args(Kind)

HEAD_BYTES = BLOCK_BYTES
# A pattern for the start of a file, or a test of its first HEAD_BYTES that never raises.
Signature = bytes | Callable[[bytes], bool]


def _words(text: str) -> list[str]:
    return text.split()


@attrs.frozen
class SourceFormat:
    """`signature` tells the format whatever the file is called, and the first row to match wins.

    `with_extension` is what a file with one of the `extensions` need match. It beats every row's
    `signature`, so it is for formats that have no sure one, or that share another's.

    `decoder` is a module of `imaging.decoders`. Its `open_decoder` takes the file's bytes, or if
    `in_part` a seekable binary file whose reads may cross a network.
    """

    name: str
    kind: Kind
    extensions: list[str] = attrs.field(converter=_words, hash=False)
    signature: Signature | None
    decoder: str
    in_part: bool = attrs.field(default=False, kw_only=True)
    with_extension: Signature | None = attrs.field(default=None, kw_only=True)


def _video(name: str, extensions: str, signature: bytes) -> SourceFormat:
    return SourceFormat(name, "video", extensions, signature, "video", in_part=True)


_RAW_EXTENSIONS = (
    "3fr arq arw bay cap cr2 cr3 crw cs1 dc2 dcr dcs dng drf erf fff iiq k25 kc2 kdc mdc mef mos "
    "mrw nef nrw orf ori pef ptx pxn qtk raf raw rdc rw2 rwl sr2 srf srw sti x3f"
)
_RAW = (
    rb"II\*\0....CR\x02|....ftypcrx |II\x1a\0\0\0HEAPCCDR|FUJIFILMCCD-RAW|IIR[OS]\x08\0|MMOR\0\0"
    rb"|IIU\0[\x08\x18]\0|\0MRM|FOVb"
    # A DNG's version, among the entries of its first directory.
    rb"|II\*\0\x08\0\0\0.\0(?:.{12}){0,99}\x12\xc6\x01\0\x04\0\0\0"
    rb"|MM\0\*\0\0\0\x08\0.(?:.{12}){0,99}\xc6\x12\0\x01\0\0\0\x04"
)
# After any declarations, comments and document type.
_SVG = (
    rb"(?:\xef\xbb\xbf)?(?>\s+|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^>[]*(?:\[.*?\]\s*)?>)*+"
    rb"<(?:\w+:)?svg[\s>/]"
)
# It has no mark of its own, so this is a header whose every field makes sense.
_TGA = (
    rb".(?:\0[\x02\x03\x0a\x0b]\0{4}.|\x01[\x01\x09]....[\x0f\x10\x18\x20])"
    rb"....(?!\0\0)..(?!\0\0)..[\x01\x08\x0f\x10\x18\x20][\0-\x3f]"
)

FORMATS = (
    SourceFormat("JPEG", "image", "jpg jpeg jpe jfif", rb"\xff\xd8\xff", "jpeg"),
    SourceFormat("PNG", "image", "png apng", rb"\x89PNG\r\n\x1a\n", "png"),
    SourceFormat("WebP", "image", "webp", rb"RIFF....WEBP", "webp"),
    # Most are TIFFs, and some have no header at all.
    SourceFormat(
        "Raw", "raw", _RAW_EXTENSIONS, _RAW, "raw", with_extension=rb"(?!\xff\xd8\xff|\x89PNG)"
    ),
    SourceFormat("TIFF", "image", "tif tiff", rb"II[*+]\0|MM\0[*+]", "tiff"),
    SourceFormat("GIF", "image", "gif", rb"GIF8[79]a", "gif"),
    SourceFormat("BMP", "image", "bmp", rb"BM.{12}[\x0c-\x7c]\0\0\0", "bmp"),
    SourceFormat("ICO", "image", "ico", rb"\0\0\x01\0[^\0]", "ico"),
    SourceFormat("AVIF", "image", "avif", rb"....ftyp(?:....){0,8}avi[fs]", "avif"),
    SourceFormat(
        "HEIC", "image", "heic heif hif", rb"....ftyp(?:hei[cxms]|hev[cxms]|mif1|msf1)", "heic"
    ),
    # After all others, some of which are made of the same boxes as MP4.
    _video("MP4", "mp4 m4v mov 3gp 3g2", rb"....(?:ftyp|mdat)|\0...(?:moov|wide|free|skip|pnot)"),
    _video("Matroska", "mkv webm", rb"\x1a\x45\xdf\xa3"),
    _video("AVI", "avi", rb"RIFF....AVI "),
    _video("MPEG-TS", "mts m2ts", rb"(?:G.{187}){5}|(?:....G.{187}){5}"),
    _video("MPEG-PS", "mpg mpeg vob", rb"\0\0\x01\xba"),
    _video("MPEG video", "m2v", rb"\0\0\x01\xb3"),
    _video("WMV", "wmv asf", rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11"),
    SourceFormat("JPEG XL", "image", "jxl", rb"\xff\x0a|\0\0\0\x0cJXL ", "jpeg_xl"),
    SourceFormat(
        "JPEG 2000",
        "image",
        "jp2 j2k j2c jpc jpf jpx",
        rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
        "jpeg_2000",
    ),
    SourceFormat("PSD", "image", "psd psb", rb"8BPS\0[\x01\x02]", "psd", in_part=True),
    SourceFormat("EXR", "image", "exr", rb"v/1\x01", "exr"),
    SourceFormat(
        "Radiance HDR",
        "image",
        "hdr rgbe",
        rb"#\?(?:RADIANCE|RGBE)",
        "radiance",
        with_extension=rb"#\?",
    ),
    SourceFormat("DDS", "image", "dds", rb"DDS \x7c\0\0\0", "dds", in_part=True),
    SourceFormat(
        "PDF", "document", "pdf", rb"%PDF-", "pdf", in_part=True, with_extension=rb".{0,1024}%PDF-"
    ),
    SourceFormat(
        "SVG", "image", "svg svgz", _SVG, "svg", with_extension=rb"\x1f\x8b|\xff\xfe|\xfe\xff|\s*<"
    ),
    SourceFormat(
        "TGA", "image", "tga", _TGA, "tga", with_extension=rb".[\0\x01][\x01-\x03\x09-\x0b]"
    ),
)

BY_EXTENSION = {extension: format for format in FORMATS for extension in format.extensions}


def find_format(data: bytes, extension: str = "") -> SourceFormat | None:
    """`data` is the file, or at least its first HEAD_BYTES. `extension` is in lower case."""
    head = data[:HEAD_BYTES]
    if (named := BY_EXTENSION.get(extension)) and _matches(named.with_extension, head):
        return named
    return next((format for format in FORMATS if _matches(format.signature, head)), None)


def identify(data: bytes, extension: str = "") -> SourceFormat:
    """Like `find_format`, but raises RenderError."""
    if not data:
        raise RenderError(Cause.CORRUPT, "the file is empty")
    if format := find_format(data, extension):
        return format
    raise RenderError(Cause.UNSUPPORTED, "not an image, video or document in a supported format")


def _matches(signature: Signature | None, head: bytes) -> bool:
    if isinstance(signature, bytes):
        return bool(re.match(signature, head, re.DOTALL))
    return bool(signature and signature(head))
