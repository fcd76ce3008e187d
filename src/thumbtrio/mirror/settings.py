"""The flags of `sync`, `watch` and `status`."""

import os

import attrs

from thumbtrio.brokers.amqp import amqp_url
from thumbtrio.consumer import ConsumeSettings
from thumbtrio.core.errors import UsageError
from thumbtrio.core.settings import boolean, duration, integer, setting, sizes
from thumbtrio.core.specification import Crop, Format, Specification, Transform
from thumbtrio.rendering.protocol import Limits
from thumbtrio.telemetry import HealthSettings


def _names(choices: type[Format | Transform | Crop]) -> str:
    return ", ".join(choice.value for choice in choices)


def not_blank(text: str) -> str:
    if not text:
        raise ValueError("must not be blank")
    return text


def _notification_queue(text: str) -> str:
    if text.startswith(("https://", "http://")):
        return text
    if text.startswith("amqp") and "queue=" in amqp_url(text):
        return text
    raise ValueError("expected the URL of an SQS queue, or amqp://...?queue=NAME")


@attrs.frozen(kw_only=True)
class WorkSettings:
    """What a fleet's worker is told too."""

    jobs: int | None = setting(
        integer(0),
        "Render processes; the usable cores unless given. 0 leaves it all to a fleet's workers.",
        flag="--jobs",
    )
    broker: str | None = setting(
        amqp_url,
        "A RabbitMQ server's amqp:// or amqps:// URL, to share the work with a fleet.",
        variable="THUMBTRIO_BROKER",
        flag="--broker",
        secret=True,
    )
    verbose: bool = setting(boolean, "Log every step.", default="false", flag="--verbose")
    limits: Limits = attrs.field(factory=Limits)

    @property
    def processes(self) -> int:
        return usable_cores() if self.jobs is None else self.jobs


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
        not_blank,
        "The folder or s3:// prefix for thumbnails; SOURCE/.thumbs unless given.",
        flag="--out",
    )
    state: str | None = setting(
        not_blank,
        "Folder for the queue and the records; inside --out, or XDG_STATE_HOME for a bucket.",
        flag="--state",
    )
    excludes: tuple[str, ...] = setting(
        lambda glob: (not_blank(glob),),
        "A glob of files or folders to leave out. Repeatable.",
        flag="--exclude",
        repeated=True,
    )
    json: bool = setting(boolean, "Print the result as JSON.", default="false", flag="--json")
    allow_empty: bool = setting(
        boolean,
        "Believe that an empty SOURCE is really empty, and remove its thumbnails.",
        default="false",
        flag="--allow-empty",
    )
    work: WorkSettings = attrs.field(factory=WorkSettings)

    def __attrs_post_init__(self) -> None:
        if self.work.jobs == 0 and not self.work.broker:
            raise UsageError("--jobs 0 leaves the rendering to workers, which needs --broker")

    @property
    def limits(self) -> Limits:
        return self.work.limits

    @property
    def specifications(self) -> list[Specification]:
        return [
            Specification(width, height, self.format, self.transform, self.crop, self.quality)
            for width, height in dict.fromkeys(self.sizes)
        ]


@attrs.frozen(kw_only=True)
class WatchSettings:
    mirror: MirrorSettings = attrs.field(factory=MirrorSettings)
    rescan: float = setting(
        duration(minimum=0.1),
        "Pause between full scans, which heal whatever the watcher missed.",
        default="5m",
        flag="--rescan",
    )
    notifications: str | None = setting(
        _notification_queue,
        "The queue of a bucket's notifications: an SQS URL, or amqp://...?queue=NAME.",
        variable="THUMBTRIO_NOTIFICATIONS",
        flag="--notifications",
        secret=True,
    )
    consume: ConsumeSettings = attrs.field(factory=ConsumeSettings)
    health: HealthSettings = attrs.field(factory=HealthSettings)


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
