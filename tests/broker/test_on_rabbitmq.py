"""`thumbtrio broker --store amqp://...`"""

from tests.broker.command import BrokerProcess, group, name_in, refused
from tests.fleet.conftest import rabbitmq  # noqa: F401
from tests.fleet.servers import PASSWORD


def test_two_brokers_serve_one_rabbitmq(rabbitmq):  # noqa: F811
    flags = "--namespace", "served", "--delivery-limit", "1"
    with BrokerProcess(rabbitmq.url, *flags) as one, BrokerProcess(rabbitmq.url, *flags) as other:
        queue = one.queue()
        with other.sse("/events/stream", filter_groups=[group(queue)]) as frames:
            next(frames)
            one.publish(queue, "a")
            assert name_in(next(frames)) == "a"
        with other.with_acks(queue) as stream:
            for _ in range(2):
                stream.send(nack_delivery_tags=[next(stream).delivery_tag])
            with one.call("ManageDeadLetteredEvents", {}) as triage:
                tag = next(triage).dead_lettered_event.delivery_tag
                triage.send(actions=[{"delivery_tag": n, "action": 1} for n in (tag + 9, tag)])
                assert next(triage).action_outcome.delivery_tag == tag
            assert name_in(next(stream)) == "a"
            one.consumer.DeleteDurableQueue({"queue_id": queue})
            with refused("NOT_FOUND"):
                next(stream)
        assert other.rest("GET", "/events/stream?reconnect_token=gone").status_code == 404
        assert PASSWORD not in one.log + other.log
