"""Why a session ended, and what to do next. Rules only: no I/O and no clock."""

import enum

import attrs

from thumbtrio.consumer.settings import ConsumeSettings
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.runtime.retry import Backoff


class Reason(enum.Enum):
    SHUTDOWN = "shutdown"
    TOKEN_EXPIRING = "token_expiring"
    UNAUTHENTICATED = "auth_refreshed"
    RECYCLE = "recycle"
    QUEUE_MISSING = "queue_missing"
    INTERRUPTED = "interrupted"


@attrs.frozen
class SessionEnd:
    reason: Reason
    detail: str = ""

    @classmethod
    def from_error(cls, error: ServiceError) -> "SessionEnd":
        reasons = {
            Code.UNAUTHENTICATED: Reason.UNAUTHENTICATED,
            Code.NOT_FOUND: Reason.QUEUE_MISSING,
        }
        return cls(reasons.get(error.code, Reason.INTERRUPTED), f"{error.code.name}: {error}")


class Repair(enum.Enum):
    NOTHING = enum.auto()
    REFRESH_TOKEN = enum.auto()
    PROVISION = enum.auto()


class Pause(enum.Enum):
    NEVER = enum.auto()
    IF_REPEATED = enum.auto()  # The same end twice in a row: the repair did not help.
    ALWAYS = enum.auto()


# A repair that fails always backs off. SHUTDOWN has no next step.
NEXT_STEP = {
    Reason.TOKEN_EXPIRING: (Repair.REFRESH_TOKEN, Pause.NEVER),
    Reason.UNAUTHENTICATED: (Repair.REFRESH_TOKEN, Pause.IF_REPEATED),
    Reason.RECYCLE: (Repair.NOTHING, Pause.NEVER),
    Reason.QUEUE_MISSING: (Repair.PROVISION, Pause.IF_REPEATED),
    Reason.INTERRUPTED: (Repair.NOTHING, Pause.ALWAYS),
}


def reconnect_backoff(settings: ConsumeSettings) -> Backoff:
    return Backoff(settings.base_backoff, settings.max_backoff, settings.backoff_doublings)
