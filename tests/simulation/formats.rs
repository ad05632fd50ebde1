//! What this build does with the record kinds, fields and sections of a later one.

use std::io::ErrorKind;

use ringmq::message::{GroupId, Timestamp};
use ringmq::store::catalog::{Change, Group, Topic};
use ringmq::store::disk::{Access, Disk};
use ringmq::store::format::{FORMAT_2, Tagged};

use crate::disk::SimulatedDisk;
use crate::scenes::{log, open, topic, try_open};

fn topic_with(field: Tagged) -> Change {
    Change::PutTopic(Topic { extensions: vec![field], ..topic() }.into())
}

fn group_with(id: u32, field: Tagged) -> Change {
    let group = Group {
        id: GroupId(id),
        name: id.to_string().into(),
        created_at: Timestamp(0),
        may_consume: true,
        may_broadcast: true,
        notify_members: true,
        retry_queues: 1,
        max_retries: 0,
        notes: Default::default(),
        resets: 0,
        extensions: vec![field],
    };
    Change::PutGroup(group.into())
}

fn store_with(changes: Vec<Change>, is_checkpointed: bool) -> SimulatedDisk {
    let disk = SimulatedDisk::new(None);
    let mut store = open(&disk);
    log(&disk, &mut store, changes);
    if is_checkpointed {
        store.maintenance.close().unwrap();
    }
    disk
}

/// The path and the bytes of the last file in a folder.
fn newest(disk: &SimulatedDisk, folder: &str) -> (String, Vec<u8>) {
    let path = format!("{folder}/{}", disk.list(folder).unwrap().pop().unwrap());
    let file = disk.open(&path, Access::Read).unwrap();
    let mut bytes = vec![0; file.size().unwrap() as usize];
    file.read_at(&mut bytes, 0).unwrap();
    (path, bytes)
}

fn sections(checkpoint: &[u8]) -> Vec<Tagged> {
    postcard::from_bytes(&checkpoint[12..]).unwrap()
}

fn edit_sections(disk: &SimulatedDisk, edit: impl FnOnce(&mut Vec<Tagged>)) {
    let (path, old) = newest(disk, "checkpoint");
    let mut sections = sections(&old);
    edit(&mut sections);
    let mut new = postcard::to_extend(&sections, old[..12].to_vec()).unwrap();
    new.extend(crc32fast::hash(&new).to_be_bytes());
    disk.remove(&path).unwrap();
    disk.open(&path, Access::Write).unwrap().write_at(&new, 0).unwrap();
}

#[track_caller]
fn assert_refused(disk: &SimulatedDisk, cause: &str) {
    let before = newest(disk, "commitlog");
    let error = try_open(disk).err().expect("the store opens");
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
    assert!(error.to_string().contains(cause), "{error}");
    assert!(newest(disk, "commitlog") == before, "the refusal changes the log");
}

#[test]
fn files_have_version_2_only_once_a_change_needs_it() {
    let (plain, hint) = (Change::PutTopic(topic().into()), Tagged::optional("hint", &1));
    for (change, version) in [(plain, 1), (topic_with(hint.clone()), 2), (Change::Tagged(hint), 2)]
    {
        let disk = store_with(vec![change], true);
        for folder in ["commitlog", "checkpoint"] {
            assert_eq!(newest(&disk, folder).1[8..12], [0, 0, 0, version], "{folder}");
        }
    }
}

#[test]
fn an_optional_kind_is_skipped_and_optional_fields_stay_with_their_owners() {
    let field = |value: u8| Tagged::optional("later", &value);
    let changes = vec![
        Change::Tagged(field(0)),
        topic_with(field(1)),
        group_with(1, field(2)),
        group_with(2, field(3)),
        Change::DeleteGroup { id: GroupId(2), name: "2".into(), keep_offsets: true },
    ];
    for is_checkpointed in [false, true] {
        let catalog = open(&store_with(changes.clone(), is_checkpointed)).catalog;
        assert_eq!(catalog.needed, [FORMAT_2.into()].into());
        assert_eq!(catalog.topic("T").unwrap().extensions, [field(1)]);
        assert_eq!(catalog.group("1").unwrap().extensions, [field(2)]);
        assert_eq!(catalog.group("2"), None);
        assert_eq!(catalog.group_or_retired("2").unwrap().extensions, [field(3)]);
    }
}

#[test]
fn a_field_on_any_other_change_is_skipped_or_refused() {
    const FIELDS: u8 = 11;
    let decode = |field| {
        let fields = postcard::to_stdvec(&(FIELDS, vec![field])).unwrap();
        Change::decode(&[fields, Change::Withhold(2).encode()].concat())
    };
    assert_eq!(decode(Tagged::optional("until", &1)), Ok(Change::Withhold(2)));
    let refusal = decode(Tagged::required("until", &1)).unwrap_err().to_string();
    assert!(refusal.contains(r#"the field "until""#), "{refusal}");
}

#[test]
fn a_required_kind_or_field_is_refused_by_name_in_the_log_and_in_a_checkpoint() {
    let later = Tagged::required("later", &1);
    let table = [
        (Change::Tagged(later.clone()), r#"the record kind "later""#),
        (topic_with(later.clone()), r#"the field "later""#),
        (group_with(1, later), r#"the field "later""#),
    ];
    for (change, cause) in table {
        assert_refused(&store_with(vec![change.clone()], false), cause);
        assert_refused(&store_with(vec![change], true), r#""later", which only a later release"#);
    }
}

#[test]
fn an_optional_section_is_skipped_and_left_out_of_the_next_checkpoint() {
    let disk = store_with(vec![topic_with(Tagged::optional("hint", &1))], true);
    let known = sections(&newest(&disk, "checkpoint").1);
    edit_sections(&disk, |sections| {
        sections.reverse();
        sections.insert(3, Tagged::optional("later", &"anything"));
    });
    // Without the log to fall back on, the topic can come only from that checkpoint.
    let segment = disk.open(&newest(&disk, "commitlog").0, Access::Write).unwrap();
    segment.write_at(&[0; 60], 4096).unwrap();

    let mut store = open(&disk);
    assert!(store.catalog.topic("T").is_some());
    store.maintenance.close().unwrap();
    assert_eq!(sections(&newest(&disk, "checkpoint").1), known);
}

#[test]
fn a_required_section_is_refused_by_name_even_where_it_replaces_a_known_one() {
    let edits: [fn(&mut Vec<Tagged>); 2] = [
        |sections| sections.push(Tagged::required("later", &1)),
        |sections| sections[2].name = "later".into(),
    ];
    for edit in edits {
        let disk = store_with(vec![Change::Tagged(Tagged::optional("hint", &1))], true);
        edit_sections(&disk, edit);
        assert_refused(&disk, r#"the section "later""#);
    }
}
