"""Draw gallery.png: pictures that this script paints, and what `thumbtrio.render` makes of them.

python docs/images/make_gallery.py
"""

import io
from pathlib import Path

import numpy
from PIL import Image, ImageDraw, ImageFont, ImageOps

import thumbtrio

SIDE, GAP = 220, 24
INK, PAPER = "#24292f", "#ffffff"


def landscape(width: int = 3600, height: int = 2000) -> Image.Image:
    """Ridges at dusk, with a balloon well off centre."""
    sky = Image.linear_gradient("L").resize((width, height))
    image = ImageOps.colorize(sky, "#27477a", "#f6c9a0", "#8fb0cf", whitepoint=170, midpoint=90)
    draw, dice = ImageDraw.Draw(image), numpy.random.default_rng(4)
    xs = numpy.linspace(0, width, 400)
    for level, colour in (0.62, "#8f93b3"), (0.72, "#5f6f98"), (0.82, "#3a5074"), (0.92, "#1f334d"):
        waves = (numpy.sin(xs / width * 6 * 2**n + dice.uniform(0, 7)) / 2.1**n for n in range(6))
        ridge = height * (level + sum(waves) / 22)
        draw.polygon([(0, height), *zip(xs, ridge, strict=True), (width, height)], colour)
    x, y, radius = width * 0.84, height * 0.3, height * 0.15
    basket = y + 1.55 * radius
    draw.polygon(
        [
            (x - 0.72 * radius, y + 0.7 * radius),
            (x + 0.72 * radius, y + 0.7 * radius),
            (x, basket - 20),
        ],
        "#d9382b",
    )
    for share, colour in (1, "#d9382b"), (0.7, "#ffd24a"), (0.3, "#d9382b"):
        draw.ellipse((x - share * radius, y - radius, x + share * radius, y + radius), colour)
    draw.rectangle((x - 40, basket - 20, x + 40, basket + 50), "#4a2f1c")
    return image


def spiral(side: int = 1600) -> Image.Image:
    """Dots on nothing."""
    image = Image.new("RGBA", (side, side))
    for n in range(1, 380):
        place = side / 2 * (1 + 1j) + side / 42 * n**0.5 * numpy.exp(2.39996j * n)
        colour = f"hsl({160 + n // 2}, 70%, 48%)"
        ImageDraw.Draw(image).circle((place.real, place.imag), 12 + n / 18, colour)
    return image


def page(width: int = 2400, height: int = 3000) -> Image.Image:
    """Text above rings that get ever finer: what a careless shrink ruins."""
    y, x = numpy.mgrid[-900:900, -width // 2 : width // 2]
    rings = Image.fromarray(numpy.uint8(127.5 + 127 * numpy.cos((x * x + y * y) / 2600)))
    image = Image.new("L", (width, height), 244)
    image.paste(rings, (0, height - rings.height))
    words = "Sphinx of black quartz,\njudge my vow. Pack my\nbox with five dozen\nliquor jugs."
    ImageDraw.Draw(image).text((120, 110), words, 20, ImageFont.load_default(200), spacing=50)
    return image


def file_of(image: Image.Image, format: str, **options: object) -> bytes:
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def main() -> None:
    on_its_side = Image.Exif()
    on_its_side[0x0112] = 6
    photo = file_of(landscape().rotate(90, expand=True), "JPEG", quality=92, exif=on_its_side)
    tiles = {
        "JPEG, upright by EXIF": (photo, {}),
        "Centre crop": (photo, {"transform": "crop"}),
        "Smart crop": (photo, {"transform": "crop", "crop": "smart"}),
        "PNG with alpha": (file_of(spiral(), "PNG"), {}),
        "Text and fine lines": (file_of(page(), "JPEG", quality=92, progressive=True), {}),
    }
    sheet = Image.new("RGB", (GAP + len(tiles) * (SIDE + GAP), SIDE + 3 * GAP), PAPER)
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for index, (label, (source, options)) in enumerate(tiles.items()):
        [result] = thumbtrio.render(source, [thumbtrio.Specification(SIDE, SIDE, **options)])
        image = Image.open(io.BytesIO(result.data)).convert("RGBA")
        middle = GAP + index * (SIDE + GAP) + SIDE // 2
        sheet.paste(image, (middle - image.width // 2, GAP + (SIDE - image.height) // 2), image)
        draw.text((middle, SIDE + 2 * GAP), label, INK, font, anchor="mm")
    sheet.save(Path(__file__).with_name("gallery.png"), optimize=True)


if __name__ == "__main__":
    main()
