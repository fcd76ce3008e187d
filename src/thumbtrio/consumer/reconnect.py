"""Why a session ended, and what to do next. Rules only: no I/O and no clock."""

import enum
import random

import attrs

from thumbtrio.consumer.settings import ConsumeSettings
from thumbtrio.core.errors import Code, ServiceError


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


class BackOff(enum.Enum):
    NEVER = enum.auto()
    IF_REPEATED = enum.auto()  # The same end twice in a row: the repair is not the cure.
    ALWAYS = enum.auto()


# A repair that fails always backs off. SHUTDOWN has no next step.
NEXT_STEP = {
    Reason.TOKEN_EXPIRING: (Repair.REFRESH_TOKEN, BackOff.NEVER),
    Reason.UNAUTHENTICATED: (Repair.REFRESH_TOKEN, BackOff.IF_REPEATED),
    Reason.RECYCLE: (Repair.NOTHING, BackOff.NEVER),
    Reason.QUEUE_MISSING: (Repair.PROVISION, BackOff.IF_REPEATED),
    Reason.INTERRUPTED: (Repair.NOTHING, BackOff.ALWAYS),
}


def backoff(failures: int, base: float, doublings: int, longest: float) -> float:
    """The wait after so many failures, jittered so that replicas do not retry in step."""
    interval = min(base * 2 ** min(failures - 1, doublings), longest)
    return random.uniform(interval / 2, interval)


def reconnect_backoff(failures: int, settings: ConsumeSettings) -> float:
    return backoff(
        failures, settings.base_backoff, settings.backoff_doublings, settings.max_backoff
    )
