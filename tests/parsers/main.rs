//! Gives the parsers nearly valid inputs. None may panic, hang or take much memory.
//!
//! The inputs follow from a fixed seed, so a failure repeats. `scripts/fuzz` searches further.

mod mutate;
mod targets;

use std::fs;
use std::path::Path;
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use targets::*;

/// For all the inputs of one test. It detects hangs, and is no measure of speed.
const PATIENCE: Duration = Duration::from_secs(120);
/// For the whole process. An allocation beyond it aborts.
const MAX_MEMORY_BYTES: u64 = 1 << 30;

/// Checks the seeds and `rounds` mutants. Both outcomes must be common, or they reach too little.
fn check_mutants(check: fn(&[u8]) -> bool, seeds: Vec<Vec<u8>>, rounds: usize) {
    let limit = Rlimit { current: Some(MAX_MEMORY_BYTES), ..getrlimit(Resource::Data) };
    setrlimit(Resource::Data, limit).unwrap();
    let (latest, (done, result)) = (Arc::new(Mutex::new(Vec::new())), channel());
    let (shared, inputs) = (latest.clone(), seeds.len() + rounds);
    std::thread::spawn(move || {
        let mut random = fastrand::Rng::with_seed(10911);
        let mutants = std::iter::repeat_with(|| mutate::mutant(&seeds, &mut random)).take(rounds);
        let inputs = seeds.iter().cloned().chain(mutants);
        let noted = inputs.inspect(|input| shared.lock().unwrap().clone_from(input));
        done.send(noted.filter(|input| check(input)).count())
    });
    let Ok(accepted) = result.recv_timeout(PATIENCE) else {
        panic!("a panic or a hang on b\"{}\"", latest.lock().unwrap().escape_ascii());
    };
    let usual = inputs / 50..inputs - inputs / 50;
    assert!(usual.contains(&accepted), "{accepted} of {inputs} inputs were accepted");
}

#[test]
fn the_seeds_of_the_protocol_are_valid() {
    assert!(frames::seeds().iter().all(|seed| frames::check(seed)));
    assert!(headers::seeds().iter().all(|seed| headers::check(seed)));
    assert!(bodies::seeds().iter().all(|seed| bodies::check(seed)));
    assert!(http2::seeds().iter().all(|seed| http2::check(seed)));
    assert!(filters::seeds().iter().all(|seed| filters::check(seed)));
    assert!(changes::seeds().iter().all(|seed| changes::check(seed)));
    assert!(elections::seeds().iter().all(|seed| elections::check(seed)));
    assert!(grpc::seeds().iter().all(|seed| grpc::check(seed)));
    assert!(texts::seeds().iter().all(|seed| texts::check(seed)));
}

#[test]
fn any_stream_is_cut_into_frames_or_refused() {
    check_mutants(frames::check, frames::seeds(), 50_000);
}

#[test]
fn any_header_reads_back_or_is_refused() {
    check_mutants(headers::check, headers::seeds(), 50_000);
}

#[test]
fn any_body_is_read_or_refused() {
    check_mutants(bodies::check, bodies::seeds(), 100_000);
}

#[test]
fn any_http_2_is_served_or_refused_however_it_is_cut() {
    check_mutants(http2::check, http2::seeds(), 30_000);
}

#[test]
fn any_filter_is_compiled_or_refused() {
    check_mutants(filters::check, filters::seeds(), 50_000);
}

#[test]
fn a_damaged_store_serves_only_what_was_stored() {
    check_mutants(store::check, store::seeds(), 10_000);
}

#[test]
fn no_number_in_a_checkpoint_is_trusted() {
    check_mutants(store::check, store::large_numbers(false), 2_000);
}

#[test]
fn no_number_in_a_checkpoint_of_format_2_is_trusted() {
    check_mutants(store::check, store::large_numbers(true), 2_000);
}

#[test]
fn a_log_that_ends_in_the_last_bytes_of_a_segment_is_refused() {
    assert!(!store::check(b"\x06\x1e\0\0\0\0\0\0\0\x15\xff\xff\xff"));
}

#[test]
fn any_change_record_reads_back_or_is_refused() {
    check_mutants(changes::check, changes::seeds(), 30_000);
}

#[test]
fn a_forged_object_serves_only_whole_records_at_their_offsets() {
    check_mutants(archive::check, archive::seeds(), 1_000);
}

#[test]
fn any_send_by_grpc_arrives_as_it_was_sent_or_is_refused() {
    check_mutants(grpc::check, grpc::seeds(), 30_000);
}

#[test]
fn any_setting_or_handle_reads_back_or_is_refused() {
    check_mutants(texts::check, texts::seeds(), 50_000);
}

#[test]
fn no_status_or_order_lowers_a_term() {
    check_mutants(elections::check, elections::seeds(), 3_000);
}

#[test]
#[ignore = "writes fuzz/corpus; scripts/fuzz runs it"]
fn write_the_corpora() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/corpus");
    for (target, seeds) in [
        ("frames", frames::seeds()),
        ("headers", headers::seeds()),
        ("bodies", bodies::seeds()),
        ("http2", http2::seeds()),
        ("filters", filters::seeds()),
        ("store", store::seeds()),
        ("archive", archive::seeds()),
        ("changes", changes::seeds()),
        ("elections", elections::seeds()),
        ("grpc", grpc::seeds()),
        ("texts", texts::seeds()),
    ] {
        fs::create_dir_all(root.join(target)).unwrap();
        for (number, seed) in seeds.iter().enumerate() {
            fs::write(root.join(format!("{target}/seed-{number}")), seed).unwrap();
        }
    }
    let escaped = |token: &[u8]| String::from_iter(token.iter().map(|it| format!("\\x{it:02x}")));
    let lines = mutate::TOKENS.iter().map(|token| format!("\"{}\"\n", escaped(token)));
    fs::write(root.join("dictionary"), String::from_iter(lines)).unwrap();
}
