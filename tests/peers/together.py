"""All three peers, wired to each other."""

from contextlib import ExitStack

from tests.peers.notification import NotificationPeer
from tests.peers.oidc import OidcPeer
from tests.peers.storage import StoragePeer


class Peers(ExitStack):
    """With `secured`, only the provider's live tokens pass. Storage publishes its events."""

    def __init__(self, *, secured=False, notification_port=0, storage_port=0, oidc_port=0):
        super().__init__()
        self.oidc = self.enter_context(OidcPeer(oidc_port))
        self.notification = self.enter_context(NotificationPeer(notification_port))
        self.storage = self.enter_context(StoragePeer(storage_port))
        self.storage.announce = self.notification.publish
        self.secured = secured
        if secured:
            self.notification.accepts = self.storage.accepts = self.oidc.accepts

    def environment(self):
        """What `serve` and `worker` need to find these peers."""
        identity = (
            self.oidc.environment() if self.secured else {"ENABLE_ANONYMOUS_IDENTITY": "true"}
        )
        return identity | {
            "STORAGE_GRPC_ENDPOINT": self.storage.endpoint,
            "NOTIFICATIONS_EVENT_CONSUMER_ENDPOINT": self.notification.endpoint,
            "NOTIFICATIONS_EVENT_AGGREGATION_ENDPOINT": self.notification.endpoint,
        }
