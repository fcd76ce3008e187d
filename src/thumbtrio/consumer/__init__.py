"""Consumes a durable queue, and stays attached through whatever goes wrong.

    Consumer        provisions the queue, then runs one session after another
      Session       a nursery of the reader, handlers, held nacks and the tick
        Streams     one stream, and more while retries fill the prefetch window
        SetAside    the deliveries that are held, waiting or being retried
        Probes      which retries go ahead in an outage
        Retries     what outlasts a session: when each failed delivery is next due

Nothing here knows about thumbnails or gRPC.
"""

from thumbtrio.consumer.consumer import Consumer
from thumbtrio.consumer.settings import ConsumerRole, ConsumeSettings
from thumbtrio.consumer.statistics import Statistics
from thumbtrio.consumer.subscription import Outcome, Subscription
from thumbtrio.consumer.supervisor import supervise

__all__ = [
    "ConsumeSettings",
    "Consumer",
    "ConsumerRole",
    "Outcome",
    "Statistics",
    "Subscription",
    "supervise",
]
