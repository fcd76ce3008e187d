"""Tells `thumbtrio broker` from NVIDIA's service, which speaks the same API."""

from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.rpc.channel import Channel
from thumbtrio.rpc.generated.nvidia.omniverse.discovery.capabilities import v2alpha as discovery
from thumbtrio.rpc.messages import Method, fast
from thumbtrio.rpc.notification_api import OWN_BROKER

_LIST_SERVICES = Method(
    "/nvidia.omniverse.discovery.capabilities.v2alpha.CapabilitiesService/ListServices",
    fast(discovery.ListServicesRequest),
    fast(discovery.ListServicesResponse),
)


async def is_thumbtrio(channel: Channel) -> bool:
    """True only if the server says so. Raises ServiceError if it cannot be reached."""
    try:
        reply = await channel.call(_LIST_SERVICES, discovery.ListServicesRequest())
    except ServiceError as error:
        if error.code in (Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED):
            raise  # Otherwise an unreachable server would look like an empty queue.
        return False  # Such as a gateway that has no route for this method.
    return any(entry.service_name == OWN_BROKER for entry in reply.services)
