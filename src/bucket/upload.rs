//! Writes one object in parts, from a blocking thread. It appears whole or not at all.

use std::collections::VecDeque;
use std::fs::File;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::{BoxFuture, FutureExt};
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt};
use rustix::fs::{Advice, fadvise};

use super::fault::Fault;
use super::location::Location;
use super::{Bucket, WRITE_LIMIT};

/// The least that S3 takes. Some servers also want all parts but the last to be of one size.
const S3_PART_BYTES: usize = 5 << 20;
/// The kernel keeps the CPU while it takes one. Each goes to the disk by itself, so that the log's
/// writes do not queue behind a whole object.
const FILE_PART_BYTES: usize = 64 << 10;

pub struct Upload {
    bucket: Arc<Bucket>,
    name: String,
    part: Vec<u8>,
    part_bytes: usize,
    /// From the first full part on. Dropping the upload gives this up.
    multipart: Option<Box<dyn MultipartUpload>>,
    in_flight: VecDeque<BoxFuture<'static, Result<(), Fault>>>,
    max_in_flight: usize,
    staged: Option<File>,
    sent_bytes: u64,
}

impl Upload {
    pub(super) fn new(bucket: Arc<Bucket>, name: String, buffer_bytes: usize) -> Self {
        let (part_bytes, max_in_flight) = match bucket.location {
            Location::Directory(_) => (FILE_PART_BYTES, 0),
            Location::S3 { .. } => (S3_PART_BYTES, (buffer_bytes / S3_PART_BYTES).clamp(1, 9) - 1),
        };
        let (part, multipart, in_flight, staged, sent_bytes) = Default::default();
        Self {
            bucket,
            name,
            part,
            part_bytes,
            multipart,
            in_flight,
            max_in_flight,
            staged,
            sent_bytes,
        }
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> Result<(), Fault> {
        while !bytes.is_empty() {
            let room = self.part_bytes - self.part.len();
            let (now, later) = bytes.split_at(room.min(bytes.len()));
            self.part.reserve_exact(room);
            self.part.extend_from_slice(now);
            if now.len() == room {
                self.send_part(self.max_in_flight).map_err(|it| self.bucket.count(it))?;
            }
            bytes = later;
        }
        Ok(())
    }

    /// Returns once the object is durable.
    pub fn finish(mut self) -> Result<(), Fault> {
        let bytes = self.sent_bytes + self.part.len() as u64;
        self.complete().map_err(|it| self.bucket.count(it))?;
        self.bucket.written_bytes.fetch_add(bytes, Relaxed);
        Ok(())
    }

    fn complete(&mut self) -> Result<(), Fault> {
        if self.multipart.is_some() {
            self.send_part(0)?;
        }
        let Self { bucket, name, part, multipart, .. } = self;
        let path = Path::from(&**name);
        let request = match multipart {
            Some(multipart) => multipart.complete(),
            None => bucket.store.put(&path, std::mem::take(part).into()).boxed(),
        };
        bucket.wait(bucket.within(WRITE_LIMIT, name, request))?;
        *multipart = None;
        Ok(())
    }

    /// Returns once no more than `may_remain` parts are on their way.
    fn send_part(&mut self, may_remain: usize) -> Result<(), Fault> {
        let (bucket, name) = (self.bucket.clone(), self.name.clone());
        let multipart = match &mut self.multipart {
            Some(multipart) => multipart,
            None => {
                let path = Path::from(&*name);
                let begun = bucket.within(WRITE_LIMIT, &name, bucket.store.put_multipart(&path));
                let multipart = self.multipart.insert(bucket.wait(begun)?);
                self.staged =
                    bucket.location.staged_file(&name, 1).and_then(|it| File::open(it).ok());
                multipart
            }
        };
        let (start, length) = (self.sent_bytes, self.part.len() as u64);
        if length > 0 {
            let request = multipart.put_part(std::mem::take(&mut self.part).into());
            let sending = async move { bucket.within(WRITE_LIMIT, &name, request).await };
            self.in_flight.push_back(self.bucket.spawn(sending).boxed());
            self.sent_bytes += length;
        }
        while self.in_flight.len() > may_remain
            && let Some(oldest) = self.in_flight.pop_front()
        {
            self.bucket.wait(oldest)?;
        }
        if let Some(file) = &self.staged {
            // This advice starts the write-back without waiting, and may well be ignored.
            _ = fadvise(file, start, NonZeroU64::new(length), Advice::DontNeed);
        }
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(mut multipart) = self.multipart.take() {
            _ = self.bucket.wait(self.bucket.within(WRITE_LIMIT, &self.name, multipart.abort()));
        }
    }
}
