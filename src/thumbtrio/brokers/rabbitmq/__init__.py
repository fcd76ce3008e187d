"""RabbitMQ 4 as a broker: quorum queues, confirmed publishes, and its own dead-lettering."""

from thumbtrio.brokers.rabbitmq.broker import open_rabbitmq

__all__ = ["open_rabbitmq"]
