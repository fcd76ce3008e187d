"""The flags of `sync`, `watch`, `status`, `ls` and a fleet's `worker`."""

import re
from functools import partial
from pathlib import Path

import attrs

from thumbtrio.api.listening import ListenAddress, listen_address
from thumbtrio.brokers.amqp import amqp_url
from thumbtrio.consumer import ConsumeSettings
from thumbtrio.core.errors import UsageError
from thumbtrio.core.settings import boolean, declared, duration, integer, setting
from thumbtrio.core.specification import Crop, Format, Transform
from thumbtrio.mirror.profile import DEFAULT_SIZES, Profile, checked_flag, not_blank, read_config
from thumbtrio.rendering.formats import KINDS
from thumbtrio.rendering.protocol import Limits
from thumbtrio.runtime.cores import usable_cores
from thumbtrio.telemetry import HealthSettings

STATES = "current", "pending", "failed", "skipped"


def _names(choices: type[Format | Transform | Crop]) -> str:
    return ", ".join(choice.value for choice in choices)


def _remembered(key: str, meaning: str) -> tuple[str, ...]:
    """It has no default here, since a flag that is not given keeps its last value."""
    texts: tuple[str, ...] = setting(
        partial(checked_flag, key), meaning, flag=f"--{key}", repeated=True
    )
    return texts


def _switch(flag: str, meaning: str) -> bool:
    value: bool = setting(boolean, meaning, default="false", flag=flag)
    return value


def _notification_queue(text: str) -> str:
    if text.startswith(("https://", "http://")):
        return text
    if text.startswith("amqp") and "queue=" in amqp_url(text):
        return text
    raise ValueError("expected the URL of an SQS queue, or amqp://...?queue=NAME")


def _token(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text):
        raise ValueError("expected ASCII with no spaces, as a header can carry")
    return text


def _state(text: str) -> tuple[str]:
    if text.lower() not in STATES:
        raise ValueError(f"expected one of {', '.join(STATES)}, not {text!r}")
    return (text.lower(),)


@attrs.frozen(kw_only=True)
class ProfileFlags:
    """What is remembered in --out."""

    size: tuple[str, ...] = _remembered(
        "size",
        "A box to fit, as WxH; or Wx or xH, with the other side free. Repeatable. "
        f"At first {' and '.join(DEFAULT_SIZES)}.",
    )
    format: tuple[str, ...] = _remembered("format", f"{_names(Format)}. Repeatable. At first webp.")
    transform: tuple[str, ...] = _remembered(
        "transform", f"One of {_names(Transform)}. At first thumbnail, or crop if --crop is given."
    )
    crop: tuple[str, ...] = _remembered(
        "crop", f"What a crop keeps: {_names(Crop)}. At first center."
    )
    quality: tuple[str, ...] = _remembered(
        "quality", "Of JPEG, WebP and AVIF, 1 to 100. At first 85."
    )
    exclude: tuple[str, ...] = _remembered(
        "exclude", "A glob of files or folders to leave out. Repeatable."
    )
    include: tuple[str, ...] = _remembered(
        "include", "Take only the files or folders that such a glob matches. Repeatable."
    )
    kinds: tuple[str, ...] = _remembered(
        "kinds", f"Take only these kinds of source: {','.join(KINDS)}. At first all."
    )
    mode: tuple[str, ...] = _remembered(
        "mode", "Give thumbnails this octal mode, in place of their sources' permissions."
    )
    cache_control: tuple[str, ...] = _remembered(
        "cache-control", "The Cache-Control of thumbnails, in a bucket or over --http."
    )
    config: str | None = setting(
        not_blank,
        "A TOML file of named variants. It replaces what is remembered, and flags beat it.",
        flag="--config",
    )
    reset: bool = _switch("--reset", "Forget the remembered settings, and start from the defaults.")

    def replacement(self) -> Profile | None:
        """What takes the place of the remembered profile, if anything. Blocks."""
        if self.config:
            flags = [wanted.flag[2:] for wanted in declared(WatchSettings) if wanted.flag]
            return read_config(Path(self.config).expanduser(), flags)
        return Profile() if self.reset else None

    def applied_to(self, profile: Profile) -> Profile:
        given = attrs.asdict(self, filter=attrs.filters.include(tuple))
        return profile.with_flags({key.replace("_", "-"): texts for key, texts in given.items()})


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
    verbose: bool = _switch("--verbose", "Log every step.")
    limits: Limits = attrs.field(factory=Limits)

    @property
    def processes(self) -> int:
        return usable_cores() if self.jobs is None else self.jobs


@attrs.frozen(kw_only=True)
class MirrorSettings:
    profile: ProfileFlags = attrs.field(factory=ProfileFlags)
    out: str | None = setting(
        not_blank,
        "The folder or s3:// prefix for thumbnails; SOURCE/.thumbs unless given.",
        flag="--out",
    )
    state: str | None = setting(
        not_blank,
        "Folder for the queue and the records; in --out on a local disk, else in XDG_STATE_HOME.",
        flag="--state",
    )
    dry_run: bool = _switch("--dry-run", "Count what a `sync` would do, and change nothing.")
    prune: bool = _switch(
        "--prune",
        "Remove thumbnails that are no longer asked for, or have no record and no source.",
    )
    force: bool = _switch("--force", "Render every source again, the failed ones too.")
    allow_empty: bool = _switch(
        "--allow-empty", "Confirm that a folder which looks unmounted is really empty."
    )
    webhook: str | None = setting(
        not_blank,
        "POST an event to this URL for each source that changes.",
        flag="--webhook",
        secret=True,
    )
    webhook_secret: str | None = setting(
        not_blank,
        "The key that signs those events: whsec_ and Base64.",
        variable="THUMBTRIO_WEBHOOK_SECRET",
        secret=True,
    )
    json: bool = _switch(
        "--json", "Print JSON: the result, or for `watch` and `ls` a line a source."
    )
    quiet: bool = _switch("--quiet", "Print only what is new, and nothing if nothing is.")
    work: WorkSettings = attrs.field(factory=WorkSettings)

    def __attrs_post_init__(self) -> None:
        if self.work.jobs == 0 and not self.work.broker:
            raise UsageError("--jobs 0 leaves the rendering to workers, which needs --broker")


@attrs.frozen(kw_only=True)
class HttpSettings:
    address: ListenAddress | None = setting(
        listen_address,
        "Serve thumbnails and the gallery on [HOST:]PORT. HOST is 127.0.0.1 unless given.",
        flag="--http",
    )
    public: bool = _switch(
        "--http-public", "Serve the thumbnails that all users may read with no token."
    )
    token: str | None = setting(
        _token,
        "The token that --http asks for; a random one unless given.",
        variable="THUMBTRIO_HTTP_TOKEN",
        secret=True,
    )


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
    http: HttpSettings = attrs.field(factory=HttpSettings)
    consume: ConsumeSettings = attrs.field(factory=ConsumeSettings)
    health: HealthSettings = attrs.field(factory=HealthSettings)


@attrs.frozen(kw_only=True)
class ListSettings:
    only: tuple[str, ...] = setting(
        _state,
        f"List only this state: {', '.join(STATES)}. Repeatable.",
        flag="--only",
        repeated=True,
    )
    mirror: MirrorSettings = attrs.field(factory=MirrorSettings)


@attrs.frozen(kw_only=True)
class FleetWorkerSettings:
    storage: str = setting(
        not_blank, "The SOURCE that `sync` or `watch` is given.", flag="--storage", required=True
    )
    out: str | None = setting(not_blank, "Its --out, if it is given one.", flag="--out")
    work: WorkSettings = attrs.field(factory=WorkSettings)
    consume: ConsumeSettings = attrs.field(factory=ConsumeSettings)
    health: HealthSettings = attrs.field(factory=HealthSettings)

    def __attrs_post_init__(self) -> None:
        if not self.work.broker or not self.work.processes:
            raise UsageError("a fleet's worker needs --broker, and --jobs of at least 1")
