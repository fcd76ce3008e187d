"""The one error that crosses a protocol. It says whether another attempt can help."""

import enum

from thumbtrio.core.redaction import without_user_info


class Code(enum.Enum):
    """Why a call failed. Every adapter maps its errors onto gRPC's status codes."""

    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


# UNAUTHENTICATED is absent: our own credentials can come back, and the work must outlast them.
_PERMANENT = frozenset(
    {
        Code.INVALID_ARGUMENT,
        Code.NOT_FOUND,
        Code.ALREADY_EXISTS,
        Code.PERMISSION_DENIED,
        Code.FAILED_PRECONDITION,
        Code.OUT_OF_RANGE,
        Code.UNIMPLEMENTED,
    }
)


class ServiceError(Exception):
    """A broker, a store or a peer refused or failed a call.

    The message is logged and shown to users: it never holds a token or a signed URL.
    """

    def __init__(self, code: Code, message: str) -> None:
        message = without_user_info(message)
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message

    @property
    def retryable(self) -> bool:
        return self.code not in _PERMANENT


class UsageError(Exception):
    """The command line or the settings are wrong. Each argument names one problem."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*map(without_user_info, problems))

    def __str__(self) -> str:
        return "\n".join(self.args)
