"""What a renderer learns of a source, and its record keeps."""

import attrs


@attrs.frozen
class Facts:
    """What a source shows. The size is upright, and `thumbhash` is in Base64."""

    kind: str
    width: int
    height: int
    thumbhash: str
