"""CMYK that has no profile, shown as if printed by a web offset press on coated paper (SWOP)."""

from PIL import Image

# In sRGB, each overprint of solid inks. The bits of the index are, from the top, C, M, Y and K.
_SOLIDS = (
    *((255, 255, 255), (35, 31, 32), (255, 242, 0), (25, 26, 0)),
    *((236, 0, 140), (21, 0, 0), (237, 28, 36), (23, 0, 0)),
    *((0, 174, 239), (0, 4, 36), (0, 166, 81), (0, 4, 0)),
    *((46, 49, 146), (0, 0, 0), (54, 54, 57), (0, 0, 0)),
)


def as_printed(image: Image.Image) -> Image.Image:
    """Neugebauer's model: halftone dots mix the solids by the area that each covers."""
    inks = image.split()

    def mixed(ink: int, solid: int) -> Image.Image:
        if ink == len(inks):
            return Image.new("RGB", image.size, _SOLIDS[solid])
        bare = mixed(ink + 1, 2 * solid)
        bare.paste(mixed(ink + 1, 2 * solid + 1), mask=inks[ink])
        return bare

    return mixed(0, 0)
