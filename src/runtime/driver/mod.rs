//! A safe completion loop on io_uring. An operation takes ownership of its buffer and holds its
//! file open, and gives both back with its completion, so the kernel never sees freed memory.

mod waiting;

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use io_uring::types::{Fd, FsyncFlags};
use io_uring::{IoUring, opcode, squeue};
use slab::Slab;

use self::waiting::{Waiting, expect_entered};
use super::device::SyncMethod;
use super::host;
use super::inbox::Doorbell;

// Rings count against the memlock limit, so they are small. A full submission queue is flushed,
// and the kernel parks completions that do not fit.
const SUBMISSION_ENTRIES: u32 = 128;
const COMPLETION_ENTRIES: u32 = 1024;

const DOORBELL: u64 = u64::MAX;
const CANCELLATION: u64 = u64::MAX - 1;
/// Added to a write's key, for the sync that is linked to the write.
const LINKED_SYNC: u64 = 1 << 62;
/// `IORING_RECVSEND_POLL_FIRST`: wait for data without trying to read first.
const POLL_FIRST: u16 = 1;

/// A socket or a file that stays open while an operation on it is in flight.
pub type Handle = Arc<dyn AsFd + Send + Sync>;

/// Names an operation until its completion has been collected.
#[derive(Clone, Copy, Debug)]
pub struct OperationId(u64);

/// A finished operation.
#[derive(Debug)]
pub struct Completion<T> {
    pub token: T,
    pub result: io::Result<usize>,
    /// The buffer of a receive, grown by what arrived, or of a send. Otherwise empty.
    pub buffer: Vec<u8>,
}

enum Memory {
    Receive(Vec<u8>),
    Send(Vec<u8>),
    /// The data of a write, or none for a sync.
    Disk(Bytes),
}

struct Operation<T> {
    token: T,
    memory: Memory,
    _handle: Handle,
}

/// One thread's ring. `T` tells the caller what each completion belongs to.
pub struct Driver<T> {
    ring: IoUring,
    operations: Slab<Operation<T>>,
    bell: Arc<Doorbell>,
    bell_armed: bool,
    /// How many of the operations are writes or syncs.
    disk_operations: usize,
    waiting: Waiting,
    /// Where the kernel puts the doorbell's count. Nobody reads the count.
    bell_count: Box<[u8; 8]>,
}

impl<T> Driver<T> {
    /// Creates the ring. Only the calling thread can use it.
    pub fn new(bell: Arc<Doorbell>) -> io::Result<Self> {
        let ring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_submit_all()
            .setup_cqsize(COMPLETION_ENTRIES)
            .build(SUBMISSION_ENTRIES)
            .map_err(host::explain_ring_error)?;
        Ok(Self {
            waiting: Waiting::new(&ring),
            ring,
            operations: Slab::new(),
            bell,
            bell_armed: false,
            disk_operations: 0,
            bell_count: Box::default(),
        })
    }

    /// Makes each turn look for work for this long before it sleeps.
    pub fn set_busy_poll(&mut self, time: Duration) {
        self.waiting.busy_poll = time;
    }

    /// Keeps the kernel's workers for this ring on `cpu`. The thread that waits for them leaves
    /// them time there, whereas on a busy CPU they would wait for the end of a time slice.
    pub fn pin_workers(&self, cpu: usize) -> io::Result<()> {
        // SAFETY: a set of CPUs is an array of bits, and the one that is set is checked to be in it.
        let set = unsafe {
            let mut set = std::mem::zeroed();
            libc::CPU_SET(cpu, &mut set);
            set
        };
        self.ring.submitter().register_iowq_aff(&set)
    }

    /// Receives into the spare capacity of `buffer`. `drained` says that the socket is
    /// probably empty, which saves the attempt to read it now.
    pub fn receive(
        &mut self,
        socket: Handle,
        mut buffer: Vec<u8>,
        drained: bool,
        token: T,
    ) -> OperationId {
        let spare = buffer.spare_capacity_mut();
        let entry = opcode::Recv::new(fd(&socket), spare.as_mut_ptr().cast(), spare.len() as u32)
            .ioprio(if drained { POLL_FIRST } else { 0 });
        self.start(entry.build(), token, Memory::Receive(buffer), socket)
    }

    /// Sends `buffer[from..]`, perhaps only in part.
    pub fn send(&mut self, socket: Handle, buffer: Vec<u8>, from: usize, token: T) {
        let rest = &buffer[from..];
        let entry = opcode::Send::new(fd(&socket), rest.as_ptr(), rest.len() as u32)
            .flags(libc::MSG_NOSIGNAL);
        self.start(entry.build(), token, Memory::Send(buffer), socket);
    }

    /// Writes `data` at `position`. With `sync`, a write that completes whole is durable. One
    /// that completes in part is durable once the rest has been written in the same way.
    pub fn write(
        &mut self,
        file: Handle,
        data: Bytes,
        position: u64,
        sync: Option<SyncMethod>,
        token: T,
    ) {
        let (fd, flags) =
            (fd(&file), if sync == Some(SyncMethod::Dsync) { libc::RWF_DSYNC } else { 0 });
        let write = opcode::Write::new(fd, data.as_ptr(), data.len() as u32);
        let write = write.offset(position).rw_flags(flags).build();
        self.disk_operations += 1;
        if sync != Some(SyncMethod::Fdatasync) {
            self.start(write, token, Memory::Disk(data), file);
            return;
        }
        // The pair has one completion: the write's if that fails or is short, or else the sync's.
        let write = write.flags(squeue::Flags::IO_LINK | squeue::Flags::SKIP_SUCCESS);
        let key =
            self.operations.insert(Operation { token, memory: Memory::Disk(data), _handle: file });
        let pair = [write.user_data(key as u64), fdatasync(fd).user_data(key as u64 | LINKED_SYNC)];
        // SAFETY: as in `start`. The kernel is done with both entries when either completes.
        unsafe { self.push(&pair) };
    }

    /// Makes the file's completed writes durable.
    pub fn sync_data(&mut self, file: Handle, token: T) {
        self.disk_operations += 1;
        self.start(fdatasync(fd(&file)), token, Memory::Disk(Bytes::new()), file);
    }

    /// Makes the operation fail with `ECANCELED`, unless it completes first.
    pub fn cancel(&mut self, operation: OperationId) {
        let entry = opcode::AsyncCancel::new(operation.0).build().user_data(CANCELLATION);
        // SAFETY: the entry names no memory and no file.
        unsafe { self.push(&[entry]) };
    }

    fn start(
        &mut self,
        entry: squeue::Entry,
        token: T,
        memory: Memory,
        handle: Handle,
    ) -> OperationId {
        let key = self.operations.insert(Operation { token, memory, _handle: handle });
        // SAFETY: the entry points into heap memory that the operation owns. Moving the
        // operation does not move that memory, and it leaves the slab only on completion.
        unsafe { self.push(&[entry.user_data(key as u64)]) };
        OperationId(key as u64)
    }

    /// Queues `entries` for one and the same submission, as a link requires.
    ///
    /// # Safety
    /// The memory and the files that they name must stay valid until they complete.
    unsafe fn push(&mut self, entries: &[squeue::Entry]) {
        // SAFETY: passed on to the caller.
        while unsafe { self.ring.submission().push_multiple(entries) }.is_err() {
            expect_entered(self.ring.submit());
        }
    }

    /// Submits what has been started, and collects completions. Unless `has_work`, the turn first
    /// sleeps until a completion arrives, the doorbell rings or `timeout` passes. The turn may also
    /// return sooner, with nothing.
    pub fn turn(
        &mut self,
        timeout: Option<Duration>,
        has_work: impl Fn() -> bool,
        done: &mut Vec<Completion<T>>,
    ) {
        if !self.bell_armed {
            let event = Fd(self.bell.event.as_raw_fd());
            let entry = opcode::Read::new(event, self.bell_count.as_mut_ptr(), 8);
            // SAFETY: the driver holds the doorbell, and never frees the count while it is armed.
            unsafe { self.push(&[entry.build().user_data(DOORBELL)]) };
            self.bell_armed = true;
        }
        self.waiting.wait(&mut self.ring, &self.bell, self.disk_operations > 0, timeout, has_work);
        self.collect(done);
    }

    fn collect(&mut self, done: &mut Vec<Completion<T>>) {
        for entry in self.ring.completion() {
            if entry.user_data() >= CANCELLATION {
                self.bell_armed &= entry.user_data() != DOORBELL;
                continue;
            }
            let Operation { token, memory, .. } =
                self.operations.remove((entry.user_data() & !LINKED_SYNC) as usize);
            let mut result = usize::try_from(entry.result())
                .map_err(|_| io::Error::from_raw_os_error(-entry.result()));
            let buffer = match memory {
                Memory::Receive(mut buffer) => {
                    let received = *result.as_ref().unwrap_or(&0);
                    // SAFETY: the kernel has written this many bytes of the spare capacity.
                    unsafe { buffer.set_len(buffer.len() + received) };
                    buffer
                }
                Memory::Send(buffer) => buffer,
                Memory::Disk(data) => {
                    self.disk_operations -= 1;
                    if entry.user_data() & LINKED_SYNC != 0 {
                        result = result.and(Ok(data.len()));
                    }
                    Vec::new()
                }
            };
            done.push(Completion { token, result, buffer });
        }
    }
}

/// Closing a ring cancels its operations only eventually, so their memory is leaked, not freed.
/// Drivers end with their process.
impl<T> Drop for Driver<T> {
    fn drop(&mut self) {
        self.operations.drain().for_each(|operation| std::mem::forget(operation.memory));
        Box::leak(std::mem::take(&mut self.bell_count));
    }
}

fn fd(handle: &Handle) -> Fd {
    Fd(handle.as_fd().as_raw_fd())
}

fn fdatasync(file: Fd) -> squeue::Entry {
    opcode::Fsync::new(file).flags(FsyncFlags::DATASYNC).build()
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    #[test]
    fn a_durable_write_has_one_completion_with_its_length_or_the_first_error() {
        let mut driver = Driver::new(Doorbell::new().unwrap()).unwrap();
        let mut write = |file: File, method| {
            let mut done = Vec::new();
            driver.write(Arc::new(file), Bytes::from_static(b"text"), 0, Some(method), ());
            while done.is_empty() {
                driver.turn(None, || false, &mut done);
            }
            driver.turn(Some(Duration::from_millis(20)), || false, &mut done);
            assert_eq!((done.len(), driver.disk_operations), (1, 0));
            done.remove(0).result.map_err(|error| error.raw_os_error().unwrap())
        };
        let open = |path| File::options().write(true).open(path).unwrap();
        for method in [SyncMethod::Dsync, SyncMethod::Fdatasync] {
            assert_eq!(write(tempfile::tempfile().unwrap(), method), Ok(4));
            assert_eq!(write(open("/dev/full"), method), Err(libc::ENOSPC));
        }
        // It takes every write, and cannot be synced.
        assert_eq!(write(open("/dev/null"), SyncMethod::Fdatasync), Err(libc::EINVAL));
    }
}
