"""From one decoded picture to the pixels of every plan."""

from collections.abc import Iterable, Iterator

from PIL import Image

from thumbtrio.rendering.imaging.geometry import Box, Plan, Size
from thumbtrio.rendering.imaging.picture import Picture
from thumbtrio.rendering.imaging.subject import centre_on_subject


def draw(
    picture: Picture, upright: Size, plans: Iterable[Plan]
) -> Iterator[tuple[Plan, Image.Image]]:
    """Largest first, since a smaller view can often be made from it, with far less work."""
    views: dict[Box, Picture] = {}
    subjects: dict[Box, Box] = {}
    for plan in sorted(plans, key=lambda plan: plan.size, reverse=True):
        box = plan.box
        if plan.seeks_subject:
            if box not in subjects:
                subjects[box] = centre_on_subject(picture, upright, box)
            box = subjects[box]
        if box in views and _can_be_resized_for(views[box], plan):
            view = views[box].view(Box(), plan.size)
        else:
            view = picture.view(box, plan.size)
            if plan.shrink(upright) >= 1:
                views[box] = view
        image = view.in_srgb()
        yield plan, _padded(image, plan.canvas) if plan.padded else image


def _can_be_resized_for(larger: Picture, plan: Plan) -> bool:
    shrink = min(larger.extent[0] / plan.size[0], larger.extent[1] / plan.size[1])
    return shrink > 1.9 and not larger.is_busy(shrink)


def _padded(view: Image.Image, size: Size) -> Image.Image:
    canvas = Image.new("RGBA", size, (255, 255, 255, 0))
    canvas.paste(view, ((canvas.width - view.width) // 2, (canvas.height - view.height) // 2))
    return canvas
