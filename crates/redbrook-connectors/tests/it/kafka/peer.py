"""Produces or consumes with confluent-kafka: peer.py produce|consume SERVERS TOPIC."""

import json
import sys

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition


def produce(servers: str, topic: str) -> None:
    producer = Producer({"bootstrap.servers": servers, "compression.type": "gzip"})
    producer.produce(topic, key=b"\xff\x00", value="große".encode(), headers=[("a", b"1"), ("a", b"2"), ("none", None)])
    producer.produce(topic, key=b"gone", value=None)
    producer.produce(topic, value=b"")
    if producer.flush(60) > 0:
        sys.exit("some messages were not delivered")


def consume(servers: str, topic: str) -> None:
    """Prints partition 0, a message to a line, with its bytes as Latin-1."""

    def text(data: bytes | None) -> str | None:
        return None if data is None else data.decode("latin-1")

    consumer = Consumer({"bootstrap.servers": servers, "group.id": "peer", "enable.partition.eof": True})
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    while (message := consumer.poll(60)) is not None and message.error() is None:
        headers = {name: text(value) for name, value in message.headers() or []}
        print(json.dumps({"key": text(message.key()), "value": text(message.value()), "headers": headers}))
    if message is None or message.error().code() != KafkaError._PARTITION_EOF:
        sys.exit(f"the partition's end did not come: {message and message.error()}")
    consumer.close()


if __name__ == "__main__":
    {"produce": produce, "consume": consume}[sys.argv[1]](*sys.argv[2:])
