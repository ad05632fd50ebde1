//! Works out a log's salt from its frames, for a log that has no intact segment header.

use std::io;
use std::ops::Range;

use crate::message::LogOffset;
use crate::store::commit_log::{RawLog, Salt, envelope, frame};
use crate::store::disk::Disk;

const SAMPLES: usize = 6;
/// Each frame shows 32 bits, so two leave a false salt about as likely as the true one.
const WITNESSES: usize = 3;

/// A frame's place, and what the salt added to its checksum, unless the frame is damaged.
#[derive(Clone, Copy)]
struct Sample {
    at: LogOffset,
    seasoning: u32,
}

impl Sample {
    #[inline]
    fn fits(&self, salt: Salt) -> bool {
        frame::seasoning(salt, self.at) == self.seasoning
    }
}

pub enum Recovered {
    Salt(Salt),
    /// The files hold no frame at all.
    NoFrames,
    TooFewFrames,
}

/// `written` is what a damaged header gives as the salt.
pub fn recover(
    disk: &dyn Disk,
    segments: Vec<Range<LogOffset>>,
    written: Salt,
) -> io::Result<Recovered> {
    let samples = sample(&mut RawLog::new(disk, written, segments))?;
    if samples.is_empty() {
        return Ok(Recovered::NoFrames);
    }
    let witnesses = |salt: Salt| samples.iter().filter(|sample| sample.fits(salt)).count();
    let mut near = (0..64).map(|bit| Salt(written.0 ^ 1 << bit)).chain([written]);
    let found = near.find(|&salt| witnesses(salt) >= samples.len().min(WITNESSES)).or_else(|| {
        let mut pairs = (samples.len() >= WITNESSES).then(|| samples.chunks_exact(2))?;
        tracing::warn!("no segment header is intact; working out the log's salt from its frames");
        pairs.find_map(|pair| search(pair[0], pair[1], &|it| witnesses(it) >= WITNESSES))
    });
    Ok(found.map_or(Recovered::TooFewFrames, Recovered::Salt))
}

fn sample(log: &mut RawLog) -> io::Result<Vec<Sample>> {
    let look = |bytes: &[u8], at: LogOffset| {
        let mut places = memchr::memmem::find_iter(bytes, frame::MAGIC);
        let place = places.find(|&it| frame::is_placed(&bytes[it..], at + it as u64))?;
        Some((place, frame::seasoning_in(&bytes[place..])))
    };
    let (mut samples, mut from) = (Vec::new(), LogOffset(0));
    while samples.len() < SAMPLES
        && let Some((at, seasoning)) = log.find(from..LogOffset(u64::MAX), look)?
    {
        samples.push(Sample { at, seasoning });
        from = at + frame::HEADER_BYTES as u64;
    }
    Ok(samples)
}

/// A frame shows half of a reversible hash of the salt. Trying every other half takes seconds.
fn search(first: Sample, second: Sample, confirm: &dyn Fn(Salt) -> bool) -> Option<Salt> {
    let shown = u64::from(first.seasoning) << 32;
    for hidden in 0..1 << 32 {
        let salt = Salt(envelope::unmix(shown | hidden, first.at.0));
        if second.fits(salt) && confirm(salt) {
            return Some(salt);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_frames_lead_to_the_salt() {
        // A salt whose hidden half is small, so that the search soon gets there.
        let salt = Salt(envelope::unmix(0xDEAD_BEEF_0000_1234, 4096));
        let sample = |at| Sample { at, seasoning: frame::seasoning(salt, at) };
        let [first, second, third] = [4096, 5000, 9000].map(LogOffset).map(sample);
        assert_eq!(search(first, second, &|salt| third.fits(salt)), Some(salt));
    }
}
