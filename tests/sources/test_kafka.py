from confluent_kafka import Consumer, TopicPartition

from tests.servers import until

QUICK = {"group.protocol": "consumer"}  # the mock cluster makes a classic group wait 3 s


def settings(cluster, **more):
    basic = {
        "type": "kafka",
        "brokers": cluster.address,
        "topics": "plant",
        "consumer_group": "spc",
    }
    return {**basic, "options": QUICK, **more}


def committed(cluster):
    consumer = Consumer({"bootstrap.servers": cluster.address, "group.id": "spc"})
    try:
        return consumer.committed([TopicPartition("plant", 0)], 60)[0].offset
    finally:
        consumer.close()


def test_the_groups_offset_moves_only_after_the_store_has_the_samples(kafka, intake):
    kafka.publish(
        "plant", [("bore", "1.5"), (None, "2.5")], partition=0, timestamp=1_767_225_600_000
    )
    monitor = intake(**settings(kafka, options={}))
    monitor.start(expect=None)
    while not len((delivery := monitor.queue.get(timeout=60)).batch):
        monitor.feed.acknowledge(delivery)
    assert committed(kafka) < 0

    monitor.commit(delivery)
    monitor.feed.acknowledge(delivery)
    monitor.through(2.5)
    until(lambda: committed(kafka) == 2)
    assert monitor.samples == [
        ("bore", 1_767_225_600_000_000, 1.5, True),
        ("plant", 1_767_225_600_000_001, 2.5, True),
    ]


def test_a_partition_that_moves_to_another_monitor_loses_and_doubles_nothing(kafka, intake):
    sent = []

    def send():
        for partition in range(4):
            sent.append(len(sent))
            kafka.publish("plant", [(f"c{partition}", str(sent[-1]))], partition=partition)
        first.drain()

    first, second = intake(**settings(kafka)), intake(**settings(kafka))
    second.positions = first.positions  # one store
    kafka.publish("plant", [("c", None)])
    first.start()
    send()
    first.until(lambda: len(first.values) == 4)
    second.start()
    second.until(lambda: send() or second.values)
    first.stop()
    send()
    second.until(lambda: len(first.values + second.values) >= len(sent))
    assert sorted(first.values + second.values) == sent


def test_messages_deleted_before_they_were_read_are_a_gap(kafka, intake):
    kafka.publish("plant", [("bore", "1.5")], partition=0)
    monitor = intake(**settings(kafka)).start()
    monitor.through(1.5)
    monitor.stop()
    for number in range(10):  # the mock cluster keeps 5 MB of a partition
        kafka.publish("plant", [("bore", " " * 900_000 + str(number))], partition=0)
    monitor.start()
    lost = 11 - len(monitor.through(9))
    assert monitor.said("gap") == [f"plant/0: {lost} messages were deleted unread"]


def test_starting_at_the_end_skips_history_but_not_what_comes_during_a_stop(kafka, intake):
    kafka.publish("plant", [("bore", "1.5")], partition=0)
    monitor = intake(**settings(kafka, start="end")).start()
    monitor.until(lambda: "plant/0" in monitor.positions)
    monitor.stop()
    kafka.publish("plant", [("bore", "2.5")], partition=0)
    assert monitor.start().through(2.5) == [2.5]
