//! RocketMQ's signed requests: HMAC-SHA1 over the fields' values, in the order of their names,
//! and the body.

use std::{fmt, io};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, Mac};
use sha1::Sha1;

use super::{Command, Decoder, Encoding, frame_len};

pub const ACCESS_KEY: &str = "AccessKey";
const SIGNATURE: &str = "Signature";
/// Clients up to this version leave this field out of what they sign.
const UNSIGNED_UNTIL: (i32, &[u8]) = (399, b"_UNIQUE_KEY_QUERY");
/// The longest real request is a pull whose 20 fields are each written twice, beside 4 others.
const MAX_FIELDS: usize = 48;
const MAX_KEY_BYTES: usize = 128;
const SIGNATURE_BYTES: usize = 28;

type Field<'a> = (&'a [u8], &'a [u8]);

/// An access key with its secret.
#[derive(Clone)]
pub struct Credentials {
    access_key: String,
    keyed: Hmac<Sha1>,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("access_key", &self.access_key).finish_non_exhaustive()
    }
}

impl Credentials {
    /// The error quotes neither the key nor the secret, since they may have been swapped.
    pub fn new(access_key: &str, secret: &str) -> Result<Self, &'static str> {
        let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"\"\\".contains(&byte);
        if !(1..=MAX_KEY_BYTES).contains(&access_key.len()) || !access_key.bytes().all(is_plain) {
            return Err("an access key is 1 to 128 ASCII signs, with no space, quote or backslash");
        }
        let keyed = Hmac::new_from_slice(secret.as_bytes()).ok().filter(|_| !secret.is_empty());
        Ok(Self { access_key: access_key.into(), keyed: keyed.ok_or("the secret is empty")? })
    }

    pub fn has_secret_of(&self, other: &Self) -> bool {
        self.keyed.clone().finalize() == other.keyed.clone().finalize()
    }

    pub fn access_key(&self) -> &str {
        &self.access_key
    }

    /// Compares in constant time. A field that is repeated counts once, since Java's client writes
    /// the fields of a signed pull twice in a binary header. Repeats that differ have no valid
    /// signature, because the one that is served might not be the one that was signed.
    pub fn has_signed(&self, request: &Command) -> bool {
        let mut given = [0; SIGNATURE_BYTES];
        let length =
            request.field(SIGNATURE).and_then(|it| STANDARD.decode_slice(it, &mut given).ok());
        let digest = self.digest(request, None);
        length.zip(digest).is_some_and(|(length, it)| it.verify_slice(&given[..length]).is_ok())
    }

    /// A gRPC call is signed by the digest of its date alone.
    #[cfg(feature = "server")]
    pub fn digest_of(&self, text: &[u8]) -> Hmac<Sha1> {
        self.keyed.clone().chain_update(text)
    }

    fn digest<'a>(&self, request: &Command<'a>, more: Option<Field<'a>>) -> Option<Hmac<Sha1>> {
        let (mut fields, mut count) = ([Field::default(); MAX_FIELDS], 0);
        for field in more.into_iter().chain(request.fields()) {
            *fields.get_mut(count)? = field;
            count += 1;
        }
        let fields = &mut fields[..count];
        // The first bytes nearly always decide, and spare a call.
        fields.sort_unstable_by(|(a, _), (b, _)| a.first().cmp(&b.first()).then_with(|| a.cmp(b)));
        let mut digest = self.keyed.clone();
        for repeats in fields.chunk_by(|(a, _), (b, _)| a.first() == b.first() && a == b) {
            let (&(name, value), others) = repeats.split_first()?;
            if others.iter().any(|(_, other)| *other != value) {
                return None;
            }
            let is_left_out = request.head.version <= UNSIGNED_UNTIL.0 && name == UNSIGNED_UNTIL.1;
            if name != SIGNATURE.as_bytes() && !is_left_out {
                digest.update(value);
            }
        }
        digest.update(request.body);
        Some(digest)
    }
}

/// Signs frames that this crate has written. A signer keeps its buffers from call to call.
#[derive(Debug, Default)]
pub struct Signer {
    decoder: Decoder,
    added: Vec<u8>,
    spare: Vec<u8>,
}

impl Signer {
    const KEPT_BYTES: usize = 1 << 20;

    /// Adds the access key and a signature to each request among these whole frames.
    pub fn sign(&mut self, credentials: &Credentials, frames: &mut Vec<u8>) -> io::Result<()> {
        let mut signed = std::mem::take(&mut self.spare);
        let mut rest = &frames[..];
        while let Some(length) = frame_len(rest).map_err(io::Error::other)?
            && let Some(frame) = rest.split_off(..length)
        {
            self.sign_one(credentials, frame, &mut signed)
                .ok_or_else(|| io::Error::other("a request cannot be signed"))?;
        }
        self.spare = std::mem::replace(frames, signed);
        self.spare.clear();
        self.spare.shrink_to(Self::KEPT_BYTES);
        Ok(())
    }

    fn sign_one(&mut self, by: &Credentials, frame: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let request = self.decoder.decode(frame).ok()?;
        if request.head.is_reply() {
            out.extend_from_slice(frame);
            return Some(());
        }
        let key = (ACCESS_KEY.as_bytes(), by.access_key.as_bytes());
        let mut signature = [0; SIGNATURE_BYTES];
        let digest = by.digest(&request, Some(key))?.finalize().into_bytes();
        STANDARD.encode_slice(digest, &mut signature).ok()?;
        let (fields, added) = ([key, (SIGNATURE.as_bytes(), &signature)], &mut self.added);
        added.clear();
        let at = match request.head.encoding {
            Encoding::Json => json_fields(fields, frame, added)?,
            Encoding::Binary => binary_fields(fields, added),
        };
        let start = out.len();
        [frame.get(..at)?, added, &frame[at..]].iter().for_each(|it| out.extend_from_slice(it));
        let mut lengthen = |at: usize| {
            let word = out[start + at..].first_chunk_mut()?;
            *word = (u32::from_be_bytes(*word) + added.len() as u32).to_be_bytes();
            Some(())
        };
        lengthen(0)?;
        lengthen(4)?;
        if request.head.encoding == Encoding::Binary { lengthen(at - 4) } else { Some(()) }
    }
}

/// Writes the fields, and returns where in `frame` they go.
fn json_fields(fields: [Field; 2], frame: &[u8], out: &mut Vec<u8>) -> Option<usize> {
    const OPENING: &[u8] = br#""extFields":{"#;
    let at = memchr::memchr_iter(b'{', frame).find(|at| frame[..=*at].ends_with(OPENING))? + 1;
    for (name, value) in fields {
        [b"\"", name, b"\":\"", value, b"\","].iter().for_each(|it| out.extend_from_slice(it));
    }
    out.pop_if(|_| frame.get(at) == Some(&b'}'));
    Some(at)
}

fn binary_fields(fields: [Field; 2], out: &mut Vec<u8>) -> usize {
    for (name, value) in fields {
        out.extend_from_slice(&(name.len() as u16).to_be_bytes());
        out.extend_from_slice(name);
        out.extend_from_slice(&(value.len() as u32).to_be_bytes());
        out.extend_from_slice(value);
    }
    // The frame's two lengths, the fixed part, and the lengths of no remark and of the fields.
    8 + 13 + 4 + 4
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{FrameWriter, Head, RequestCode};

    #[test]
    fn a_signature_is_that_of_openssl_in_both_encodings() {
        let credentials = Credentials::new("key", "secret").unwrap();
        for encoding in [Encoding::Json, Encoding::Binary] {
            let (head, mut frame) = (Head::request(RequestCode::SEND, 1), Vec::new());
            let writer = FrameWriter::new(&mut frame, Head { encoding, ..head });
            writer.text("topic", "T\"").text("b", "2").text("bname", "3").finish(b"body");
            Signer::default().sign(&credentials, &mut frame).unwrap();
            let mut decoder = Decoder::default();
            let request = decoder.decode(&frame).unwrap();
            // printf 'key23T"body' | openssl sha1 -hmac secret -binary | base64
            assert_eq!(request.text(SIGNATURE), Ok("LgoLfpY3Oi0FWnVs8YjlMn3swnA="));
            assert!(credentials.has_signed(&request));
            assert!(!Credentials::new("key", "other").unwrap().has_signed(&request));
        }
    }

    #[test]
    fn repeats_of_a_field_count_once_and_must_agree() {
        let credentials = Credentials::new("key", "secret").unwrap();
        for (topics, is_valid) in
            [(["T\"", "T\""], true), (["T\"", "U"], false), (["U", "T\""], false)]
        {
            let (head, mut frame) = (Head::request(RequestCode::PULL, 1), Vec::new());
            FrameWriter::new(&mut frame, Head { encoding: Encoding::Binary, ..head })
                .text("topic", topics[0])
                .text("bname", "23")
                .text("bname", "23")
                .text("topic", topics[1])
                .text(ACCESS_KEY, "key")
                .text(SIGNATURE, "LgoLfpY3Oi0FWnVs8YjlMn3swnA=")
                .finish(b"body");
            let mut decoder = Decoder::default();
            let request = decoder.decode(&frame).unwrap();
            assert_eq!(credentials.has_signed(&request), is_valid, "{topics:?}");
        }
    }
}
