"""An SQS queue as a feed of bucket notifications."""

import re
from contextlib import closing
from functools import partial
from typing import NoReturn

from thumbtrio.core.redaction import without_credentials
from thumbtrio.runtime.tasks import gather
from thumbtrio.storage.s3 import aws
from thumbtrio.storage.s3.notifications import Handler

_REGION = re.compile(r"//sqs\.([a-z0-9-]+)\.")
_RECEIVERS = 4  # A call carries at most ten messages.


async def follow_sqs(queue_url: str, handle: Handler) -> None:
    """A Feed. What is not acknowledged comes back after the queue's visibility timeout."""

    async def receive(_: int) -> NoReturn:
        poll = partial(
            client.receive_message, QueueUrl=queue_url, MaxNumberOfMessages=10, WaitTimeSeconds=20
        )
        while True:
            if messages := (await aws.in_thread(shown, poll)).get("Messages"):
                await handle([message["Body"].encode() for message in messages])
                receipts = [
                    {"Id": str(number), "ReceiptHandle": message["ReceiptHandle"]}
                    for number, message in enumerate(messages)
                ]
                delete = partial(client.delete_message_batch, QueueUrl=queue_url, Entries=receipts)
                for failed in (await aws.in_thread(shown, delete)).get("Failed", ()):
                    raise aws.refusal(shown, failed["Code"], failed.get("Message", ""))

    shown = without_credentials(queue_url)
    region = match[1] if (match := _REGION.search(queue_url)) else None
    client = await aws.in_thread(shown, lambda: aws.create_client(aws.new_session(), "sqs", region))
    with closing(client):
        await gather(receive, range(_RECEIVERS))
