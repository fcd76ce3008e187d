"""RabbitMQ 4 as a broker: quorum queues, confirmed publishes, and its own dead-lettering."""

from thumbtrio.brokers.rabbitmq.broker import open_rabbitmq
from thumbtrio.brokers.rabbitmq.connection import amqp_url
from thumbtrio.brokers.rabbitmq.topology import DEFAULT_NAMESPACE, namespace_name

__all__ = ["DEFAULT_NAMESPACE", "amqp_url", "namespace_name", "open_rabbitmq"]
