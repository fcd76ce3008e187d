"""What a caller's token must list to do each thing."""

from thumbtrio.api.notification.rules import FOLDER_CREATED, FOLDER_DELETED
from thumbtrio.auth.tokens import Principal
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import STORAGE_CREATED, STORAGE_DELETED
from thumbtrio.core.filters import type_key

PUBLISH = "event-aggregation-service:publish-event"
CREATE_QUEUES = "event-consumer-service:create-durable-queues"
CONSUME_QUEUES = "event-consumer-service:consume-durable-queues"
DELETE_QUEUES = "event-consumer-service:delete-durable-queues"
MANAGE_DEAD_LETTERS = "event-consumer-service:inspect-and-replay-all-dlq"
SEE_CREATIONS = "event-consumer-service:consume-all-storage-create-events"
SEE_DELETIONS = "event-consumer-service:consume-all-storage-delete-events"

_TO_RECEIVE = {
    STORAGE_CREATED: SEE_CREATIONS,
    FOLDER_CREATED: SEE_CREATIONS,
    STORAGE_DELETED: SEE_DELETIONS,
    FOLDER_DELETED: SEE_DELETIONS,
}


def require(caller: Principal, *any_of: str) -> None:
    if caller.permissions is not None and caller.permissions.isdisjoint(any_of):
        raise ServiceError(Code.PERMISSION_DENIED, f"The token lacks {' or '.join(any_of)}")


def require_to_publish(caller: Principal, event_type: str) -> None:
    require(caller, PUBLISH, f"{PUBLISH}:{type_key(event_type)}")


def require_to_receive(caller: Principal, event_type: str) -> None:
    if permission := _TO_RECEIVE.get(type_key(event_type)):
        require(caller, permission)
