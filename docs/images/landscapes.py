"""Paints landscapes, so that a screenshot needs nobody's photographs."""

import numpy
from PIL import Image, ImageChops, ImageColor, ImageDraw, ImageFilter, ImageOps

LIGHTS = {  # The top of the sky, its middle, the horizon, and the nearest land.
    "dawn": ("#5b74b8", "#e9a8b5", "#ffe3b8", "#2c2a55"),
    "noon": ("#1f74d0", "#74b9ee", "#e2f3fb", "#0f3d3a"),
    "ember": ("#45226b", "#e2514c", "#ffc45e", "#240f2e"),
    "mist": ("#8fb5b4", "#cfe0d6", "#f6f4e4", "#16392f"),
    "night": ("#060b26", "#1a2f6b", "#4f8fb5", "#040816"),
    "gold": ("#e08a3c", "#f7c262", "#fff1c4", "#5a2415"),
    "frost": ("#6c9bd8", "#c3d9f2", "#fdf3f3", "#23406e"),
    "teal": ("#0d5468", "#3fa9a5", "#fbe7b0", "#07262f"),
    "violet": ("#231a5c", "#8a5bc2", "#ffb6c4", "#150f35"),
}
SCENES = "peaks", "lake", "forest", "dunes", "coast"


def paint(scene: str, light: str, size: tuple[int, int], seed: int) -> Image.Image:
    dice, (width, height) = numpy.random.default_rng(seed), size
    image = sky(light, size, dice)
    *_, haze, land = (numpy.array(ImageColor.getrgb(colour)) for colour in LIGHTS[light])
    if scene == "dunes":
        land = (land + numpy.array([190, 85, 35])) / 2
    haze = (haze + ImageColor.getrgb(LIGHTS[light][1])) / 2
    watery = scene in ("lake", "coast")
    layers, shore = 3 if watery else 5, int(height * 0.64)
    for layer in range(layers):
        near = (layer + 1) / layers
        level = 0.47 + 0.16 * near if watery else 0.42 + 0.46 * near
        ridge = height * (level + skyline(width, 2 if scene == "dunes" else 8, dice) / (7 + layer))
        if scene == "coast":
            ridge += height * 0.3 * numpy.linspace(-0.6, 1, width)[:: 1 if seed % 2 else -1]
        mask = Image.fromarray(numpy.arange(height)[:, None] > ridge).convert("L")
        if (scene == "forest" and layer) or (scene == "lake" and near == 1):
            plant(mask, ridge, height * near * (0.05 if watery else 0.13), dice)
        mist = numpy.clip((numpy.arange(height) - ridge.min()) / height, 0, 0.4) * (1.15 - near)
        colours = haze + (land - haze) * numpy.clip(0.1 + 0.9 * near - mist, 0, 1)[:, None, None]
        image.paste(Image.fromarray(numpy.uint8(colours)).resize(size), mask=mask)
    if watery:
        rows = numpy.asarray(image)[shore : 2 * shore - height : -1]
        water = [numpy.roll(row, int(dice.normal(0, 2 + y / 25)), 0) for y, row in enumerate(rows)]
        reflection = Image.fromarray(numpy.uint8(numpy.array(water) * (0.78, 0.84, 0.9)))
        image.paste(reflection.filter(ImageFilter.GaussianBlur(2)), (0, shore))
    return image


def sky(light: str, size: tuple[int, int], dice: numpy.random.Generator) -> Image.Image:
    top, middle, horizon, _ = LIGHTS[light]
    ramp = Image.linear_gradient("L").resize(size)
    image = ImageOps.colorize(ramp, top, horizon, middle, whitepoint=150, midpoint=80)
    if light in ("night", "violet"):
        for x, y, radius in dice.random((160, 3)) * (size[0], size[1] * 0.4, 2):
            ImageDraw.Draw(image).circle((x, y), radius, "#e8ecff")
    centre, radius = (
        dice.uniform((0.2, 0.2), (0.8, 0.42)) * size,
        min(size) * dice.uniform(0.03, 0.07),
    )
    y, x = numpy.mgrid[: size[1], : size[0]]
    glow = numpy.exp(-numpy.hypot(x - centre[0], y - centre[1]) / (4 * radius))
    halo = ImageOps.colorize(Image.fromarray(numpy.uint8(220 * glow)), "black", horizon)
    image = ImageChops.screen(image, halo)
    ImageDraw.Draw(image).circle(tuple(centre), radius, "#fffaf0")
    return image


def skyline(width: int, octaves: int, dice: numpy.random.Generator) -> numpy.ndarray:
    xs = numpy.linspace(0, 1, width)
    if octaves <= 2:
        return sum(numpy.sin(xs * 5 * n + dice.uniform(0, 7)) / (2 * n * n) for n in (1, 2))
    knots = (dice.uniform(-1, 1, 4 * 2**n + 1) / 2 ** (n + 0.4) for n in range(octaves))
    return sum(numpy.interp(xs, numpy.linspace(0, 1, len(ys)), ys) for ys in knots)


def plant(
    mask: Image.Image, ridge: numpy.ndarray, tall: float, dice: numpy.random.Generator
) -> None:
    for x in dice.integers(0, len(ridge), int(4 * len(ridge) / tall)):
        size = tall * dice.uniform(0.5, 1.2)
        for tier in range(6):
            y, half = ridge[x] - size * (1 - tier / 6.5), size * (0.06 + tier / 30)
            corners = [(x, y), (x - half, y + size / 3), (x + half, y + size / 3)]
            ImageDraw.Draw(mask).polygon(corners, 255)
