//! `src/` is as docs/architecture.md says: its modules import one way, and its files are there.

use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn files_under(path: PathBuf) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path];
    }
    fs::read_dir(path).unwrap().flat_map(|entry| files_under(entry.unwrap().path())).collect()
}

#[test]
fn a_module_imports_only_from_those_above_it() {
    let source = Path::new(ROOT).join("src");
    let root = fs::read_to_string(source.join("lib.rs")).unwrap();
    let modules = Vec::from_iter(root.lines().filter_map(|line| {
        line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';')
    }));
    let folders = fs::read_dir(&source).unwrap().filter(|it| it.as_ref().unwrap().path().is_dir());
    assert_eq!(modules.len(), folders.count(), "each folder is one of {modules:?}");

    for (at, module) in modules.iter().enumerate() {
        for file in files_under(source.join(module)) {
            let text = fs::read_to_string(&file).unwrap();
            for path in text.split("crate::").skip(1) {
                let first = path.split(|it: char| !it.is_ascii_lowercase()).next().unwrap();
                assert!(modules[..=at].contains(&first), "{file:?} imports from `crate::{first}`");
            }
        }
    }
}

#[test]
fn the_files_that_the_architecture_names_exist() {
    let files = files_under(Path::new(ROOT).join("src"));
    let page = fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    let names = Vec::from_iter(page.split('`').filter(|it| it.ends_with(".rs")));
    assert!(!names.is_empty());
    for name in names {
        assert!(files.iter().any(|file| file.ends_with(name)), "src/ has no {name}");
    }
}
