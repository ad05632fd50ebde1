"""Nothing is lost, or served damaged, when the archive or the broker fails."""

import os
import secrets
from collections.abc import Callable

from .. import PATIENCE, output_of, wait_until
from .site import QUEUES, TOPIC, Bench, Site, expect, require


def endure(site: Site, cause: str, words: list[str], mend: Callable[[], object]) -> None:
    """While uploads fail, the log keeps everything, and then refuses. After `mend`, all is well."""
    site.fill(1.5)
    site.await_fault(cause, "cannot archive", site.archive, *words)
    expect(site.fill_until_refused(), f"the archive lacks messages of the topic {TOPIC}")
    site.await_metric("holds_log", lambda it: it == 1)
    require(site.metric("failing") == 1, "the archive does not count as failing")
    require(site.metric("behind_bytes") > 0, "the archive does not count as behind")
    mend()
    site.outgrow_log()
    site.await_metric("failing", lambda it: it == 0)
    site.await_metric("holds_log", lambda it: it == 0)
    site.read_all()
    site.verify(0)


def a_kill_in_an_upload_loses_nothing(bench: Bench) -> None:
    site = Site(bench, segment_mib=8)
    # Within the first part, and within the second.
    for mebibytes in [2, 7]:
        site.await_metric("behind_bytes", lambda it: it == 0)
        done, left = site.objects(), len(site.open_uploads())
        site.proxy.stall(after_bytes=mebibytes << 20)
        site.fill(1.1)
        wait_until("an upload is under way", lambda: site.proxy.is_stalled)
        require(len(site.open_uploads()) > left, "no multipart upload is open")
        site.server.kill()
        site.proxy.cut()
        require(site.objects() == done, "a part of an object is visible")
        site.proxy.mend()
        site.restart()
        site.await_metric("written_bytes_total", lambda it: it > 0)
    site.fill(3)
    site.await_metric("behind_bytes", lambda it: it == 0)
    site.read_all()
    require(site.metric("read_bytes_total") > site.segment_bytes, "the archive was not read")
    wait_until("each object counts", lambda: site.metric("objects") == len(site.objects()))
    site.verify(0)


def the_server_is_down(bench: Bench) -> None:
    site = Site(bench)
    site.outgrow_log()
    site.restart()
    site.proxy.cut()
    expect(site.refused_pull(0, 0), "is down")
    endure(site, "down", ["is down"], site.proxy.mend)
    expect(site.server.output(), "the archive works again")
    site.proxy.cut()
    done = site.verify(1)
    expect(done.stdout + done.stderr, "is down")


def the_server_is_slow(bench: Bench) -> None:
    site = Site(bench)
    site.proxy.delay = 0.2
    site.outgrow_log()
    site.read_all()
    require(site.metric("faults_total") == 0, "a server that is only far away counts as faulty")
    site.restart()
    site.proxy.delay = 0
    site.proxy.stall()
    expect(site.refused_pull(0, 0), "is slow")
    site.await_fault("slow", "is slow: no answer in 8 s")
    require(site.pull(0, (site.sent - 1) // QUEUES)[1], "the log's own messages are held up")
    site.proxy.mend()
    wait_until("pulls work again", lambda: site.pull(0, 0)[1])
    site.read_all()


def the_credentials_are_refused(bench: Bench) -> None:
    site, wrong = Site(bench), secrets.token_hex(16)
    site.outgrow_log()
    site.restart(secret=wrong)
    expect(remark := site.refused_pull(0, 0), "denies access")
    endure(site, "denied", ["denies access"], site.restart)
    shown = remark + site.server.log.read_text()
    require(wrong not in shown and bench.s3.secret not in shown, "a secret is shown")


def the_bucket_does_not_exist(bench: Bench) -> None:
    site = Site(bench, "s3://mistyped/prefix")
    # This server takes an upload for an attempt to create the bucket.
    endure(site, "denied", ["denies access"], lambda: bench.s3.request("PUT", "mistyped"))
    bench.s3.request("DELETE", "mistyped")
    site.restart()
    expect(site.refused_pull(0, 0), "is down")
    site.await_fault("down", "NoSuchBucket")


def the_bucket_is_over_its_quota(bench: Bench) -> None:
    def set_quota(mebibytes: int, refuses: bool) -> None:
        def is_in_force() -> bool:
            bench.s3.shell("lock", "s3.bucket.quota.enforce -apply", "unlock")
            try:
                bench.s3.request("PUT", "small/probe", b"probe")
            except OSError:
                return refuses
            return not refuses

        bench.s3.shell(f"s3.bucket.quota -name=small -op=set -sizeMB={mebibytes}")
        wait_until("the quota is in force", is_in_force, pause=1)

    bench.s3.request("PUT", "small")
    bench.s3.request("PUT", "small/ballast", os.urandom(2 << 20))
    set_quota(1, refuses=True)
    site = Site(bench, "s3://small/prefix")
    # S3 has no code for a lack of room, and this server gives no sign of the cause.
    endure(site, "down", ["500 Internal Server Error"], lambda: set_quota(1000, refuses=False))


def the_directory_is_full(bench: Bench) -> None:
    volume = bench.directory / "volume"
    volume.mkdir()

    def mount(options: str) -> None:
        output_of(["mount", "-t", "tmpfs", "-o", options, "archive", volume], patience=PATIENCE)

    mount("size=512k")
    bench.stack.callback(output_of, ["umount", "--lazy", volume])
    endure(Site(bench, str(volume)), "full", ["is full"], lambda: mount("remount,size=64m"))


def damaged_objects_fail_only_their_own_messages(bench: Bench) -> None:
    site = Site(bench)
    site.fill(7)
    site.outgrow_log()
    everything = site.read_all()
    site.verify(0)
    names = list(site.objects())
    intact = {n: bench.s3.request("GET", names[n]) for n in [1, 3, 5]}
    flipped = bytearray(intact[1])
    flipped[1000] ^= 1
    bench.s3.request("PUT", names[1], bytes(flipped))
    bench.s3.request("PUT", names[3], intact[3][:1000])
    bench.s3.request("DELETE", names[5])
    found = site.verify(1)
    expect(found.stdout, "fails its check", "ends before", f"{names[5]} is missing")
    expect(found.stderr, "the archive has 3 fault(s)")

    site.restart()
    # Each object holds one segment, and the flipped bit is in the first message of queue 0.
    firsts: dict[int, int] = {}
    for record in everything[::QUEUES]:
        firsts.setdefault(record.log_offset // site.segment_bytes, record.offset)
    for n, offset in firsts.items():
        if n in intact:
            expect(site.refused_pull(0, offset), names[n], "missing" if n == 5 else "corrupt")
        else:
            require(site.pull(0, offset)[1], f"the intact object {n} is not served")
    site.await_fault("corrupt", names[1], "is corrupt")
    site.await_fault("missing", names[5], "is missing")

    for n, content in intact.items():
        bench.s3.request("PUT", names[n], content)
    wait_until("restored objects are read", lambda: all(site.pull(0, firsts[n])[1] for n in intact))
    site.read_all()
