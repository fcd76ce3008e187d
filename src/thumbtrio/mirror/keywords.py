"""The commands' flags as the library's keywords: their types, and how they become settings."""

import enum
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypedDict, TypeVar

import attrs

from thumbtrio.core.errors import UsageError
from thumbtrio.core.settings import Parser, Setting, declared, load
from thumbtrio.core.specification import Crop, Format, Transform
from thumbtrio.mirror.profile import Profile, nearest
from thumbtrio.mirror.settings import MirrorSettings, ProfileFlags, WatchSettings

T = TypeVar("T")
Path = str | os.PathLike[str]
Size = str | int | tuple[int, int]

_FOR_A_TERMINAL = {"json", "quiet", "verbose"}
_GLOBS = {"exclude", "include"}


class Keywords(TypedDict, total=False):
    """None is the same as leaving the keyword out."""

    size: Size | Sequence[Size] | None
    format: str | Format | Sequence[str | Format] | None
    transform: str | Transform | None
    crop: str | Crop | None
    quality: int | None
    exclude: str | Sequence[str] | None
    include: str | Sequence[str] | None
    kinds: str | Sequence[str] | None
    mode: int | str | None
    cache_control: str | None
    config: Path | None
    reset: bool | None
    out: Path | None
    state: Path | None
    prune: bool | None
    force: bool | None
    allow_empty: bool | None
    webhook: str | None
    webhook_secret: str | None
    jobs: int | None
    broker: str | None
    max_source_bytes: int | str | None
    max_decoded_pixels: int | None
    max_transform_peak_bytes: int | str | None
    render_timeout: float | str | None


class SyncKeywords(Keywords, total=False):
    dry_run: bool | None


class WatchKeywords(Keywords, total=False):
    rescan: float | str | None
    notifications: str | None
    http: int | str | None
    http_public: bool | None
    http_token: str | None
    health_port: int | None
    event_processing_max_concurrent: int | None
    nack_redelivery_delay_secs: float | str | None
    nack_deferral_concurrency_limit: int | None
    nack_early_redelivery_limit: int | None
    stream_timeout_secs: float | str | None
    notifications_provisioning_max_retries: int | None
    reconnect_base_backoff_seconds: float | str | None
    reconnect_backoff_exponent_cap: int | None
    max_reconnect_backoff_seconds: float | str | None
    health_warning_interval: int | None
    task_cleanup_timeout_secs: float | str | None


def sync_settings(keywords: Mapping[str, Any]) -> MirrorSettings:
    """Raises TypeError for an unknown keyword or a wrong type, and UsageError for a bad value."""
    return _with_cleared_globs(_load(MirrorSettings, keywords), keywords)


def watch_settings(keywords: Mapping[str, Any]) -> WatchSettings:
    settings = _load(WatchSettings, keywords)
    if settings.mirror.dry_run:
        raise TypeError("dry_run is a keyword of sync, not of watch")
    return attrs.evolve(settings, mirror=_with_cleared_globs(settings.mirror, keywords))


def keywords_of(settings_class: type) -> dict[str, Setting]:
    names = {
        (wanted.flag or wanted.variable or "").removeprefix("--").removeprefix("THUMBTRIO_"): wanted
        for wanted in declared(settings_class)
    }
    keywords = {name.lower().replace("-", "_"): wanted for name, wanted in names.items()}
    return {name: wanted for name, wanted in keywords.items() if name not in _FOR_A_TERMINAL}


def _load(settings_class: type[T], keywords: Mapping[str, Any]) -> T:
    known, flags = keywords_of(settings_class), {}
    # A variable such as HEALTH_PORT is the host's own.
    environment = {name: text for name, text in os.environ.items() if name.startswith("THUMBTRIO_")}
    for name, value in keywords.items():
        if not (wanted := known.get(name)):
            raise TypeError(f"unexpected keyword {name!r}; the nearest is {nearest(name, known)!r}")
        if value is None:
            continue
        is_many = isinstance(value, list | tuple | set | frozenset) and not _is_box(name, value)
        values = value if is_many and wanted.repeated else [value]
        if not (texts := [_as_typed(name, wanted, item) for item in values]) and name not in _GLOBS:
            raise UsageError(f"{name}: expected a value, not an empty list")
        if wanted.flag:
            flags[wanted.flag] = texts
        elif wanted.variable:
            environment[wanted.variable] = texts[0]
    return load(settings_class, flags, environment)


def _is_box(name: str, value: object) -> bool:
    return name == "size" and isinstance(value, tuple) and [*map(type, value)] == [int, int]


def _as_typed(name: str, wanted: Setting, value: Any) -> str:
    """The value as it would be written on the command line."""
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, str):
        if "\0" in value:
            raise UsageError(f"{name}: must not contain a null character")
        return value
    if isinstance(wanted.parse, Parser):
        try:
            checked = wanted.parse.check(value)
        except TypeError as error:
            raise TypeError(f"{name}: {error}") from None
        except ValueError as error:
            raise UsageError(f"{name}: {error}") from None
        return f"{checked:f}s" if isinstance(checked, float) else str(checked)
    if isinstance(value, os.PathLike):
        return _as_typed(name, wanted, os.fsdecode(value))
    if _is_box(name, value):
        return "{}x{}".format(*value)
    if type(value) is int and name in ("size", "quality", "mode", "http"):
        return f"{value:#o}" if name == "mode" else str(value)
    raise TypeError(f"{name} cannot be of type {type(value).__name__}")  # It may hold a secret.


@attrs.frozen(kw_only=True)
class _ClearingFlags(ProfileFlags):
    """A program can give an empty list, which no command line can."""

    cleared: Collection[str]

    def applied_to(self, profile: Profile) -> Profile:
        top = {key: texts for key, texts in profile.top.items() if key not in self.cleared}
        return super().applied_to(attrs.evolve(profile, top=top))


def _with_cleared_globs(settings: MirrorSettings, keywords: Mapping[str, Any]) -> MirrorSettings:
    given = attrs.asdict(settings.profile, recurse=False)
    cleared = {name for name in _GLOBS if keywords.get(name) is not None and not given[name]}
    return attrs.evolve(settings, profile=_ClearingFlags(**given, cleared=cleared))
