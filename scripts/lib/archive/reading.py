"""An archive that works: what comes back from it, and when its objects go."""

import zlib

from .. import PATIENCE, output_of, wait_until
from ..java import compile_with
from ..remoting import frame
from .site import TOPIC, Bench, Record, Site, expect, records, require


def look_up(site: Site, everything: list[Record], record: Record) -> None:
    """By offset id, by the producer's id, by key and by time."""
    span = {"topic": TOPIC, "maxNum": 8, "beginTimestamp": 0, "endTimestamp": 2**62}
    for request in [
        frame(33, offset=record.log_offset),
        frame(12, b"", key=f"id-{record.number}", _UNIQUE_KEY_QUERY="true", **span),
        frame(12, b"", key=f"key-{record.number}", **span),
    ]:
        header, body = site.client.call(request)
        require(list(records(body)) == [record], f"{request[8:]!r} gets {header}")
    queue, time = record.queue, record.stored_at
    first = next(it for it in everything if it.queue == queue and it.stored_at >= time)
    header = site.client.call(frame(29, topic=TOPIC, queueId=queue, timestamp=time))[0]
    require(header["extFields"]["offset"] == str(first.offset), f"the time {time} gets {header}")


def large_objects_come_back_by_offset_id_key_and_time(bench: Bench) -> None:
    site = Site(bench, segment_mib=8)
    site.fill(0.1)
    early = site.read_all()
    site.outgrow_log()
    # The ETag of a multipart upload ends in its number of parts.
    tags = list(site.objects().values())
    require(tags and all("-2" in it for it in tags), f"the objects are not of two parts: {tags}")
    require(site.metric("faults_total") == 0, "uploads have failed")

    site.restart()
    everything = site.read_all()
    require(everything[: len(early)] == early, "offsets or times differ from the log's")
    require(site.metric("read_bytes_total") > site.segment_bytes, "the archive was not read")
    for record in everything[::97]:
        look_up(site, everything, record)
    require(site.metric("faults_total") == 0, "reads have failed")
    expect(site.verify(0).stdout, f"{len(site.objects())} object(s) with")


def apaches_consumer_reads_from_the_first_offset(bench: Bench) -> None:
    classes, site = compile_with("compile_replay"), Site(bench)
    site.outgrow_log()
    site.restart()
    java = ["java", "-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", classes]
    java += [f"-Duser.home={bench.directory}", "ringmq.archive.Replay"]
    lines = output_of([*java, site.cli.namesrv, TOPIC, str(site.sent)], patience=PATIENCE)
    require(site.metric("read_bytes_total") > site.segment_bytes, "the archive was not read")
    sent = [
        f"id-{it.number} {it.queue} {it.offset} {zlib.crc32(it.body)}" for it in site.read_all()
    ]
    got = [it for it in lines.splitlines() if it.startswith("id-")]
    require(sorted(got) == sorted(sent), f"the consumer differs in {set(got) ^ set(sent)}")


def objects_go_with_their_topic_even_across_an_outage(bench: Bench) -> None:
    site = Site(bench)
    site.outgrow_log()
    site.read_all()
    stranger = f"{site.archive.removeprefix('s3://')}/not-the-brokers"
    bench.s3.request("PUT", stranger, b"stays")
    site.proxy.cut()
    site.cli.output("topic", "delete", TOPIC, "--yes")
    site.await_fault("down", "is down")
    require(len(site.objects()) > 1, "the objects went while the server was down")
    site.proxy.mend()
    site.restart()
    site.await_metric("objects", lambda it: it == 0)
    wait_until("only the stranger's object is left", lambda: list(site.objects()) == [stranger])
    require(site.metric("bytes") == 0, "deleted objects still count")
