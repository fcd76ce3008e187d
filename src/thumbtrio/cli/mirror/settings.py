"""The flags of `sync`, `watch` and `status`."""

import os

import attrs

from thumbtrio.consumer import ConsumeSettings
from thumbtrio.renderer import Limits
from thumbtrio.settings import boolean, duration, integer, setting, sizes
from thumbtrio.specification import Crop, Format, Specification, Transform


def _names(choices: type[Format | Transform | Crop]) -> str:
    return ", ".join(choice.value for choice in choices)


def _not_blank(text: str) -> str:
    if not text:
        raise ValueError("must not be blank")
    return text


@attrs.frozen(kw_only=True)
class MirrorSettings:
    sizes: tuple[tuple[int, int], ...] = setting(
        sizes,
        "A box to fit, as WxH. Repeatable.",
        default="256x256,512x512",
        flag="--size",
        repeated=True,
    )
    format: Format = setting(Format, f"One of {_names(Format)}.", default="webp", flag="--format")
    transform: Transform = setting(
        Transform, f"One of {_names(Transform)}.", default="thumbnail", flag="--transform"
    )
    crop: Crop = setting(Crop, f"One of {_names(Crop)}.", default="center", flag="--crop")
    quality: int = setting(
        integer(1, 100), "Quality of JPEG and WebP.", default="85", flag="--quality"
    )
    out: str | None = setting(
        _not_blank, "Where thumbnails go; SOURCE/.thumbs unless given.", flag="--out"
    )
    state: str | None = setting(
        _not_blank,
        "Folder for the queue and the records; inside --out unless given.",
        flag="--state",
    )
    excludes: tuple[str, ...] = setting(
        lambda glob: (_not_blank(glob),),
        "A glob of files or folders to leave out. Repeatable.",
        flag="--exclude",
        repeated=True,
    )
    jobs: int | None = setting(
        integer(0), "Render processes; the usable cores unless given.", flag="--jobs"
    )
    json: bool = setting(boolean, "Print the result as JSON.", default="false", flag="--json")
    allow_empty: bool = setting(
        boolean,
        "Believe that an empty SOURCE is really empty, and remove its thumbnails.",
        default="false",
        flag="--allow-empty",
    )
    verbose: bool = setting(boolean, "Log every step.", default="false", flag="--verbose")
    limits: Limits = attrs.field(factory=Limits)

    @property
    def specifications(self) -> list[Specification]:
        return [
            Specification(width, height, self.format, self.transform, self.crop, self.quality)
            for width, height in dict.fromkeys(self.sizes)
        ]

    @property
    def processes(self) -> int:
        return usable_cores() if self.jobs is None else self.jobs


@attrs.frozen(kw_only=True)
class WatchSettings:
    mirror: MirrorSettings = attrs.field(factory=MirrorSettings)
    rescan: float = setting(
        duration(minimum=0.1),
        "Pause between full scans, which heal whatever the watcher missed.",
        default="5m",
        flag="--rescan",
    )
    consume: ConsumeSettings = attrs.field(factory=ConsumeSettings)


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
