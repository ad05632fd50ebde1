//! Compressed bodies, in the formats of Apache's clients.

use std::io::Read;

use bytes::Bytes;
use miniz_oxide::inflate::{TINFLStatus, decompress_to_vec_zlib_with_limit};

use super::{Error, ErrorKind};

pub(crate) const COMPRESSED: u32 = 0x1;
pub(super) const CODEC_BITS: u32 = 0x700;
const LZ4: u32 = 0x100;
const ZSTANDARD: u32 = 0x200;
const ZLIB: u32 = 0x300;
/// The fastest, since it runs on the caller's task.
const ZLIB_LEVEL: u8 = 1;

/// The body in zlib, which every client reads, and its `sysFlag` bits. `None` if it is no smaller.
pub(super) fn deflate(body: &[u8]) -> Option<(Bytes, u32)> {
    let packed = miniz_oxide::deflate::compress_to_vec_zlib(body, ZLIB_LEVEL);
    (packed.len() < body.len()).then(|| (packed.into(), COMPRESSED | ZLIB))
}

pub(crate) fn inflate(body: Bytes, sys_flag: u32, limit: usize) -> Result<Bytes, Error> {
    if sys_flag & COMPRESSED == 0 {
        return Ok(body);
    }
    let inflated = match sys_flag & CODEC_BITS {
        0 | ZLIB => decompress_to_vec_zlib_with_limit(&body, limit).map_err(|error| {
            if error.status == TINFLStatus::HasMoreOutput {
                too_large(limit)
            } else {
                corrupt(error)
            }
        }),
        LZ4 => read(lz4_flex::frame::FrameDecoder::new(&body[..]), limit),
        ZSTANDARD => {
            read(ruzstd::decoding::StreamingDecoder::new(&body[..]).map_err(corrupt)?, limit)
        }
        other => Err(corrupt(format_args!("the codec {other:#x} is unknown"))),
    };
    inflated.map(Bytes::from)
}

fn read(decoder: impl Read, limit: usize) -> Result<Vec<u8>, Error> {
    let mut body = Vec::new();
    decoder.take((limit as u64).saturating_add(1)).read_to_end(&mut body).map_err(corrupt)?;
    if body.len() > limit { Err(too_large(limit)) } else { Ok(body) }
}

fn too_large(limit: usize) -> Error {
    Error::new(ErrorKind::TooLarge, format_args!("the body inflates to over {limit} bytes"))
}

fn corrupt(cause: impl std::fmt::Display) -> Error {
    Error::malformed(format_args!("cannot inflate the body: {cause}"))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use ruzstd::encoding::{CompressionLevel, compress_to_vec};

    use super::*;

    fn packed(body: &[u8]) -> [(Bytes, u32); 4] {
        let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
        lz4.write_all(body).unwrap();
        let zlib = deflate(body).unwrap();
        [
            (zlib.0.clone(), COMPRESSED),
            zlib,
            (lz4.finish().unwrap().into(), COMPRESSED | LZ4),
            (compress_to_vec(body, CompressionLevel::Fastest).into(), COMPRESSED | ZSTANDARD),
        ]
    }

    #[test]
    fn each_codec_inflates_up_to_the_limit_and_no_further() {
        let body = b"order 17 is paid; ".repeat(500);
        for (bytes, flag) in packed(&body) {
            assert_eq!(inflate(bytes.clone(), flag, body.len()).unwrap(), body, "{flag:#x}");
            let kind = |bytes, limit| inflate(bytes, flag, limit).unwrap_err().kind();
            assert_eq!(kind(bytes.clone(), body.len() - 1), ErrorKind::TooLarge, "{flag:#x}");
            assert_eq!(kind(bytes.slice(..bytes.len() / 2), 1 << 20), ErrorKind::Malformed);
        }
    }

    #[test]
    fn damaged_bodies_stay_within_the_limit() {
        let mut random = fastrand::Rng::with_seed(1);
        for (bytes, flag) in packed(&b"order 17 is paid; ".repeat(50)) {
            for _ in 0..200 {
                let mut damaged = bytes.to_vec();
                damaged[random.usize(..bytes.len())] = random.u8(..);
                assert!(inflate(damaged.into(), flag, 1000).unwrap_or_default().len() <= 1000);
            }
        }
    }
}
