//! How a thread waits in its ring: when it spins, yields and sleeps.

use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};
use std::{io, thread};

use io_uring::types::{SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring};
use rustix::event::{PollFd, PollFlags, poll};

use crate::runtime::inbox::Doorbell;

/// Before Linux 6.15 every sleep in a ring counts as iowait. There, a thread that has had nothing
/// to do for this long goes on sleeping outside its ring.
const IDLE_AFTER: Duration = Duration::from_millis(5);
/// A yield that takes this long has gone to another program, which keeps the core for a time slice.
const LONG_YIELD: Duration = Duration::from_micros(300);
/// After a long yield, the thread does not yield for a while, and for longer each time that it
/// recurs.
const SHORTEST_BACK_OFF: Duration = Duration::from_millis(50);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(5);

pub(super) struct Waiting {
    pub busy_poll: Duration,
    /// Whether the kernel can be told that a sleep is no wait for the disk.
    has_no_iowait: bool,
    /// The last sleep ended with no completion.
    is_idle: bool,
    /// When the thread may yield again, and the back-off that ends then.
    back_off: Option<(Instant, Duration)>,
}

impl Waiting {
    pub fn new(ring: &IoUring) -> Self {
        let has_no_iowait = ring.params().is_feature_no_iowait();
        Self { busy_poll: Duration::ZERO, has_no_iowait, is_idle: false, back_off: None }
    }

    /// Submits what is queued, and waits as [`turn`](super::Driver::turn) says.
    pub fn wait(
        &mut self,
        ring: &mut IoUring,
        bell: &Doorbell,
        uses_disk: bool,
        mut timeout: Option<Duration>,
        has_work: impl Fn() -> bool,
    ) {
        if uses_disk || !self.busy_poll.is_zero() {
            let (start, spin) =
                (Instant::now(), self.busy_poll.min(timeout.unwrap_or(Duration::MAX)));
            loop {
                let is_busy =
                    submit_and_reap(ring) || has_work() || timeout == Some(Duration::ZERO);
                if !is_busy && start.elapsed() >= spin {
                    break;
                }
                if !is_busy {
                    thread::yield_now();
                    continue;
                }
                if uses_disk && self.give_way(start) {
                    submit_and_reap(ring);
                }
                return;
            }
            timeout = timeout.map(|timeout| timeout.saturating_sub(start.elapsed()));
        }
        let sleeps = timeout != Some(Duration::ZERO) && {
            bell.flag.announce();
            !has_work()
        };
        if sleeps {
            self.sleep(ring, bell, uses_disk, timeout);
            bell.flag.retract();
        } else {
            bell.flag.retract();
            submit_and_reap(ring);
        }
    }

    /// Lets the kernel's workers run, unless that has lately let in another program. A durable
    /// write needs them, and the scheduler may keep them waiting for milliseconds behind a thread
    /// that does not sleep.
    fn give_way(&mut self, now: Instant) -> bool {
        if self.back_off.is_some_and(|(until, _)| now < until) {
            return false;
        }
        let start = Instant::now();
        thread::yield_now();
        if start.elapsed() > LONG_YIELD {
            let recent = self.back_off.filter(|(until, _)| start < *until + SHORTEST_BACK_OFF);
            let time = recent.map_or(SHORTEST_BACK_OFF, |(_, last)| LONGEST_BACK_OFF.min(4 * last));
            self.back_off = Some((start + time, time));
        }
        true
    }

    /// Only a wait for the disk is to count as iowait, which operators have alerts on.
    fn sleep(
        &mut self,
        ring: &mut IoUring,
        bell: &Doorbell,
        uses_disk: bool,
        timeout: Option<Duration>,
    ) {
        if uses_disk {
            sleep_in_ring(ring, timeout, EnterFlags::empty());
        } else if self.has_no_iowait {
            sleep_in_ring(ring, timeout, EnterFlags::NO_IOWAIT);
        } else {
            let short = IDLE_AFTER.min(timeout.unwrap_or(IDLE_AFTER));
            if !(self.is_idle && short == IDLE_AFTER && sleep_on_bell(ring, bell, timeout)) {
                sleep_in_ring(ring, Some(short), EnterFlags::empty());
            }
            self.is_idle = ring.completion().is_empty();
        }
    }
}

/// Whether there are completions. Deferred ones are posted only when the kernel is asked for them.
fn submit_and_reap(ring: &mut IoUring) -> bool {
    let (queued, flags) = (ring.submission().len() as u32, EnterFlags::GETEVENTS.bits());
    // SAFETY: no argument is passed, and the flags ask for none.
    expect_entered(unsafe { ring.submitter().enter::<libc::sigset_t>(queued, 0, flags, None) });
    !ring.completion().is_empty()
}

fn sleep_in_ring(ring: &IoUring, timeout: Option<Duration>, flags: EnterFlags) {
    let timeout = timeout.map(Timespec::from);
    let arguments = timeout.as_ref().map_or(SubmitArgs::new(), |it| SubmitArgs::new().timespec(it));
    expect_entered(ring.submitter().submit_with_args_and_flags(1, &arguments, flags));
}

/// Has the ring signal the doorbell's eventfd, and waits for that: polling the ring itself would
/// miss deferred completions. False if the kernel lacks the memory for it.
#[cold]
fn sleep_on_bell(ring: &mut IoUring, bell: &Doorbell, timeout: Option<Duration>) -> bool {
    if ring.submitter().register_eventfd(bell.event.as_raw_fd()).is_err() {
        return false;
    }
    if !submit_and_reap(ring) {
        let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
        // A signal ends the sleep early, as a turn may.
        _ = poll(&mut [PollFd::new(&bell.event, PollFlags::IN)], timeout.as_ref());
    }
    ring.submitter().unregister_eventfd().expect("it has just been registered");
    submit_and_reap(ring);
    true
}

/// A time-out, a signal or a moment's shortage is tried again. Anything else, such as a dropped
/// completion, means that the ring can no longer be trusted.
pub(super) fn expect_entered(result: io::Result<usize>) {
    if let Err(error) = result {
        let passing = [libc::ETIME, libc::EINTR, libc::EBUSY, libc::EAGAIN];
        assert!(passing.contains(&error.raw_os_error().unwrap_or(0)), "io_uring failed: {error}");
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;
    use std::os::unix::net::UnixStream;
    use std::sync::{Arc, mpsc};

    use super::*;
    use crate::runtime::driver::Driver;

    /// Whether a thread is in a sleep that the kernel does not count as iowait.
    fn sleeps_without_iowait(thread: i32) -> bool {
        let call = fs::read_to_string(format!("/proc/self/task/{thread}/syscall")).unwrap();
        let words = Vec::from_iter(call.split(' '));
        match words[0].parse() {
            Ok(libc::SYS_io_uring_enter) => {
                let flags = u32::from_str_radix(&words[4][2..], 16).unwrap();
                flags & EnterFlags::NO_IOWAIT.bits() != 0
            }
            number => number == Ok(libc::SYS_ppoll),
        }
    }

    #[test]
    fn an_idle_thread_is_not_in_iowait_and_wakes_for_a_socket_and_for_its_bell() {
        for is_old_kernel in [false, true] {
            let (bell, (mut peer, socket)) =
                (Doorbell::new().unwrap(), UnixStream::pair().unwrap());
            let (own_bell, (report, reports), (give, work)) =
                (bell.clone(), mpsc::channel(), crossbeam::channel::unbounded());
            thread::spawn(move || {
                let (mut driver, mut done) = (Driver::new(own_bell).unwrap(), Vec::new());
                driver.waiting.has_no_iowait &= !is_old_kernel;
                driver.receive(Arc::new(socket), Vec::with_capacity(1), false, ());
                loop {
                    report.send(rustix::thread::gettid().as_raw_nonzero().get()).unwrap();
                    while done.pop().is_none() && work.try_recv().is_err() {
                        driver.turn(None, || !work.is_empty(), &mut done);
                    }
                }
            });
            let await_sleep = || {
                let patience = Duration::from_secs(30);
                let (thread, start) = (reports.recv_timeout(patience).unwrap(), Instant::now());
                while !sleeps_without_iowait(thread) {
                    assert!(start.elapsed() < patience, "it stays in iowait");
                    thread::sleep(IDLE_AFTER);
                }
            };
            await_sleep();
            peer.write_all(b"x").unwrap();
            await_sleep();
            give.send(()).unwrap();
            bell.ring();
            await_sleep();
        }
    }
}
