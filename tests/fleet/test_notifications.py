import json
import uuid
from functools import partial
from urllib.parse import quote_plus

import aiormq
import pytest
import trio

from tests.fleet.deployment import Deployment
from tests.fleet.servers import aws_client
from tests.support import eventually, picture
from thumbtrio.brokers.rabbitmq.feed import follow_amqp
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import STORAGE_CREATED, STORAGE_DELETED
from thumbtrio.storage.s3.notifications import storage_events
from thumbtrio.storage.s3.sqs import follow_sqs

NAMES = {"a b+c.jpg", "100%.png", "a%20b.jpg"}


def notification(key, name="ObjectCreated:Put", bucket="b"):
    """`key` is as S3 sends it: encoded as in a form."""
    details = {"bucket": {"name": bucket}, "object": {"key": key, "eTag": "e"}}
    return json.dumps({"Records": [{"eventName": name, "s3": details}]})


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (notification("a+b%2Bc.jpg"), [(STORAGE_CREATED, "s3://b/a%20b%2Bc.jpg")]),
        (notification("100%25.png"), [(STORAGE_CREATED, "s3://b/100%25.png")]),
        (notification("a%2520b.jpg"), [(STORAGE_CREATED, "s3://b/a%2520b.jpg")]),
        (notification("d%2Fa", "s3:ObjectRemoved:Delete"), [(STORAGE_DELETED, "s3://b/d/a")]),
        (notification("a", "LifecycleExpiration:Delete"), [(STORAGE_DELETED, "s3://b/a")]),
        (
            json.dumps({"Type": "Notification", "Message": notification("a")}),
            [(STORAGE_CREATED, "s3://b/a")],
        ),
        (notification("a", "ObjectTagging:Put"), []),
        (notification("folder/"), []),
        (json.dumps({"Service": "Amazon S3", "Event": "s3:TestEvent"}), []),
    ],
)
def test_keys_are_decoded_exactly_once(body, expected, caplog):
    assert [(e.event_type, e.resource_id) for e in storage_events(body.encode())] == expected
    assert not caplog.records


@pytest.mark.parametrize("body", ["", "[]", "{}", '{"Records": [1]}', notification("a/../b.jpg")])
def test_what_cannot_be_used_is_logged(body, caplog):
    assert storage_events(body.encode()) == []
    assert "[NOTIFICATION]" in caplog.text


@pytest.fixture
def sqs(moto):
    client = aws_client("sqs", moto)
    queue = client.create_queue(QueueName=uuid.uuid4().hex, Attributes={"VisibilityTimeout": "1"})
    return client, queue["QueueUrl"]


async def send_amqp(url, queue, *bodies):
    async with aiormq.connect(url) as connection:
        channel = await connection.channel()
        await channel.queue_declare(queue, durable=True)
        for body in bodies:
            await channel.basic_publish(body.encode(), routing_key=queue)


async def assert_kept_until_handled(follow):
    """The feed's queue holds one message, `first`."""

    async def fail(bodies):
        assert bodies == [b"first"]
        raise ServiceError(Code.UNAVAILABLE, "our own broker is down")

    for _ in range(2):
        with pytest.raises(ServiceError, match="our own broker"):
            await follow(fail)


async def test_sqs_keeps_what_we_could_not_publish(moto_bucket, sqs):
    client, url = sqs
    client.send_message(QueueUrl=url, MessageBody="first")
    await assert_kept_until_handled(partial(follow_sqs, url))


async def test_amqp_keeps_what_we_could_not_publish(rabbitmq, bridge):
    queue = uuid.uuid4().hex
    await bridge.run(send_amqp, rabbitmq.url, queue, "first")
    await assert_kept_until_handled(partial(follow_amqp, bridge, f"{rabbitmq.url}?queue={queue}"))


def test_watch_follows_sqs(moto_bucket, sqs, tmp_path):
    client, url = sqs

    def attributes():
        return client.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]

    wanted = {"QueueArn": attributes()["QueueArn"]}
    wanted["Events"] = ["s3:ObjectCreated:*", "s3:ObjectRemoved:*"]
    moto_bucket.client.put_bucket_notification_configuration(
        Bucket=moto_bucket.name, NotificationConfiguration={"QueueConfigurations": [wanted]}
    )
    with Deployment(moto_bucket, tmp_path) as solo:
        solo.add("old.jpg", picture())
        watch = solo.start("watch", "--notifications", url, "--rescan", "1h")
        eventually(lambda: "[SCAN]" in watch.log and solo.thumbnails())
        for name in NAMES:
            solo.add(name, picture())
        moto_bucket.delete("photos/old.jpg")
        eventually(lambda: solo.thumbnails() == NAMES)
        counted = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
        eventually(lambda: {*map(attributes().get, counted)} == {"0"})
        watch.terminate()
        assert (watch.wait(), "WARNING" in watch.log) == (0, False)


async def test_a_fleet_follows_an_amqp_queue(fleet, rabbitmq, bridge):
    queue = uuid.uuid4().hex
    await bridge.run(send_amqp, rabbitmq.url, queue, "not a notification")
    fleet.add("old.jpg", picture())
    url = f"{rabbitmq.url}?queue={queue}"
    watch = fleet.start("watch", "--notifications", url, "--rescan", "1h", "--jobs", "0")
    fleet.start("worker", "--jobs", "1")
    await trio.to_thread.run_sync(eventually, lambda: "[SCAN]" in watch.log)
    for name in NAMES:
        fleet.add(name, picture())
        body = notification(quote_plus(f"photos/{name}"), bucket=fleet.bucket.name)
        await bridge.run(send_amqp, rabbitmq.url, queue, body)
    await trio.to_thread.run_sync(eventually, lambda: fleet.thumbnails() == NAMES | {"old.jpg"})


async def test_a_rename_that_is_announced_renders_nothing(solo, rabbitmq, bridge):
    queue, data = uuid.uuid4().hex, picture()
    await bridge.run(send_amqp, rabbitmq.url, queue)
    solo.add("old.jpg", data)
    await trio.to_thread.run_sync(solo.sync)
    # This limit refuses any source that reaches a decoder.
    flags = "--max-decoded-pixels", "1", "--rescan", "1h"
    watch = solo.start("watch", "--notifications", f"{rabbitmq.url}?queue={queue}", *flags)
    await trio.to_thread.run_sync(eventually, lambda: "[SCAN]" in watch.log)
    solo.add("new.jpg", data)
    solo.bucket.delete("photos/old.jpg")
    halves = ("photos/old.jpg", "ObjectRemoved:Delete"), ("photos/new.jpg", "ObjectCreated:Copy")
    bodies = [notification(*half, bucket=solo.bucket.name) for half in halves]
    await bridge.run(send_amqp, rabbitmq.url, queue, *bodies)
    await trio.to_thread.run_sync(eventually, lambda: solo.thumbnails() == {"new.jpg"})
