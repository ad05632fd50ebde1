//! The golden stores stay as they were released, and together lack nothing that the code writes.

use std::collections::BTreeSet;

use bytes::Buf;
use ringmq::store::catalog::Change;
use ringmq::store::deferred::{Deferral, DeferredId, Kind};
use ringmq::store::format::archive::ArchiveChange;

use super::*;

/// Each store, and the CRC-32 of the names and contents of its files. None of these ever changes.
const FROZEN: [(&str, u32); 8] = [
    ("v1", 2_602_753_533),
    ("v2", 4_023_268_192),
    (pop::NAME, 4_008_727_917),
    (failover::NODE, 3_710_324_039),
    (failover::CONTROLLER, 2_854_386_402),
    (sharing::NAME, 4_191_905_415),
    (elections::NODE, 3_695_360_949),
    (elections::CONTROLLER, 1_984_460_696),
];

const BLOCK_BYTES: usize = 4096;
const FRAME_HEADER_BYTES: usize = 60;
const CHANGE: u8 = 2;

kinds!(
    CHANGE_KINDS,
    kind_of,
    Change,
    [
        Change::PutTopic(_),
        Change::DeleteTopic { .. },
        Change::PutGroup(_),
        Change::DeleteGroup { keep_offsets: true, .. },
        Change::DeleteGroup { keep_offsets: false, .. },
        Change::Offsets(_),
        Change::Defer(Deferral { kind: Kind::Timer, .. }),
        Change::Defer(Deferral { kind: Kind::Half, .. }),
        Change::Finish(DeferredId { kind: Kind::Timer, .. }),
        Change::Finish(DeferredId { kind: Kind::Half, .. }),
        Change::Checked(_),
        Change::Withhold(_),
        Change::Roster(_),
        Change::Pop(_),
        Change::Locks(_),
        Change::Archive(ArchiveChange::Loose(_)),
        Change::Archive(ArchiveChange::Put(_)),
        Change::Archive(ArchiveChange::Floors { .. }),
        Change::Archive(ArchiveChange::Expire { .. }),
        Change::Archive(ArchiveChange::Deleted(_)),
        Change::Account(_, Some(_)),
        Change::Account(_, None),
        Change::Tagged(_),
    ]
);

/// Read as docs/disk-format.md describes it, with no code of the broker's.
struct Frame<'a> {
    /// What lies between its records and the next frame.
    gap: usize,
    term: u32,
    run_id: u64,
    /// The kind and the content of each.
    records: Vec<(u8, &'a [u8])>,
}

fn frames(segment: &[u8]) -> Vec<Frame<'_>> {
    let (base, mut at, mut frames) = ((&segment[28..]).get_u64(), BLOCK_BYTES, Vec::new());
    // A recycled segment ends in frames that name other offsets.
    while let Some(header) = segment.get(at..at + FRAME_HEADER_BYTES)
        && header.starts_with(b"RQFR")
        && (&header[8..]).get_u64() == base + at as u64
    {
        let [stride, length, term] = [16, 20, 32].map(|field| (&header[field..]).get_u32());
        let mut payload = &segment[at + FRAME_HEADER_BYTES..][..length as usize];
        let mut records = Vec::new();
        while let Some(envelope) = payload.split_off(..12) {
            let length = (&envelope[5..]).get_uint(3) as usize;
            records.push((envelope[4], payload.split_off(..length).unwrap()));
        }
        let gap = (stride - length) as usize - FRAME_HEADER_BYTES;
        frames.push(Frame { gap, term, run_id: (&header[36..]).get_u64(), records });
        at += stride as usize;
    }
    frames
}

fn log(files: &Files) -> Vec<Frame<'_>> {
    let segments = files.iter().filter(|(path, _)| path.starts_with("commitlog"));
    segments.flat_map(|(_, segment)| frames(segment)).collect()
}

/// The kinds of envelope are private to the store, where they are its constants of one byte.
fn envelope_kinds() -> BTreeSet<u8> {
    let source = include_str!("../../../src/store/commit_log/envelope.rs");
    let kind = |line: &str| line.split_once(": u8 = ")?.1.strip_suffix(';')?.parse().ok();
    source.lines().filter_map(kind).collect()
}

#[test]
fn no_version_has_changed() {
    for (version, frozen) in FROZEN {
        let mut hasher = crc32fast::Hasher::new();
        for (path, bytes) in read_files(&directory(version)) {
            hasher.update(path.as_os_str().as_encoded_bytes());
            hasher.update(&bytes);
        }
        assert_eq!(hasher.finalize(), frozen, "tests/golden/{version} is not as it was written");
    }
}

#[test]
fn the_versions_have_every_kind_of_record() {
    let versions = FROZEN.map(|(version, _)| read_files(&directory(version)));
    let records = Vec::from_iter(versions.iter().flat_map(log).flat_map(|frame| frame.records));
    assert_eq!(BTreeSet::from_iter(records.iter().map(|it| it.0)), envelope_kinds());

    let changes = records.iter().filter(|it| it.0 == CHANGE);
    let found = changes.map(|(_, content)| kind_of(&Change::decode(content).unwrap()));
    assert_eq!(BTreeSet::from_iter(found), CHANGE_KINDS.iter().copied().collect());
}

#[test]
fn every_change_is_encoded_as_it_was_written() {
    for files in FROZEN.map(|(version, _)| read_files(&directory(version))) {
        let records = log(&files).into_iter().flat_map(|frame| frame.records);
        for (_, content) in records.filter(|it| it.0 == CHANGE) {
            assert_eq!(Change::decode(content).unwrap().encode(), content);
        }
    }
}

#[test]
fn version_1_has_every_kind_of_frame() {
    let files = read_files(&directory("v1"));
    let (mended, written): (Vec<_>, Vec<_>) =
        log(&files).into_iter().partition(|it| it.run_id == 0);
    assert!(mended.iter().any(|it| it.gap > 0), "one that leads over damage");
    assert!(written.iter().any(|it| it.gap == 0), "a packed one");
    assert!(written.iter().any(|it| (1..BLOCK_BYTES).contains(&it.gap)), "a padded one");
    assert!(written.iter().any(|it| it.gap >= BLOCK_BYTES), "one that ends a segment");
    assert!(written.iter().any(|it| it.records.is_empty()), "an empty one");
    assert_eq!(BTreeSet::from_iter(written.iter().map(|it| it.term)), [0, 1].into());
}

#[test]
fn version_1_has_every_kind_of_file_that_the_manual_lists() {
    let manual = include_str!("../../../docs/disk-format.md");
    let listing = manual.split("```").nth(1).unwrap().lines().skip(1);
    let mut listed = BTreeSet::from_iter(listing.filter_map(|it| it.split(['/', ' ']).next()));
    let files = read_files(&directory("v1"));
    let mut found = BTreeSet::from_iter(files.keys().filter_map(|it| it.iter().next()?.to_str()));
    // These have no content, and come and go.
    for names in [&mut listed, &mut found] {
        names.retain(|name| !["spare-segment", "rebuilding-index"].contains(name));
    }
    assert_eq!(found, listed);
}
