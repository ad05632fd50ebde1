//! `src/` is as docs/architecture.md says: its modules import one way, each layer knows only its
//! own business, and the files that the page names are there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A path from the crate's root, such as `["store", "catalog", "Topic"]`.
type ItemPath = Vec<String>;

struct Module {
    path: ItemPath,
    /// Without its comments and its tests.
    code: String,
}

fn files_under(path: PathBuf) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path];
    }
    fs::read_dir(path).unwrap().flat_map(|entry| files_under(entry.unwrap().path())).collect()
}

fn modules() -> Vec<Module> {
    let source = Path::new(ROOT).join("src");
    let files = files_under(source.clone()).into_iter();
    let all = files.filter(|file| file.extension().is_some_and(|it| it == "rs")).map(|file| {
        let name = file.strip_prefix(&source).unwrap().with_extension("");
        let parts = name.iter().map(|it| it.to_str().unwrap().to_string());
        let text = fs::read_to_string(&file).unwrap();
        let lines =
            text.lines().take_while(|line| !(line.starts_with("mod ") && line.ends_with('{')));
        let code = Vec::from_iter(lines.filter(|line| !line.trim_start().starts_with("//")));
        Module {
            path: parts.filter(|it| it != "mod" && it != "lib").collect(),
            code: code.join("\n"),
        }
    });
    all.filter(|module| !module.path.iter().any(|it| it == "tests")).collect()
}

impl Module {
    fn is_in(&self, folder: &str) -> bool {
        (self.path.join("/") + "/").starts_with(&format!("{folder}/"))
    }

    /// All of this crate that the module names by a path, in a `use` or elsewhere.
    fn imports(&self) -> Vec<ItemPath> {
        let statements = self.code.split(';').filter_map(|it| it.rsplit_once("use "));
        let trees =
            statements.filter(|(before, _)| before.ends_with(['\n', ' ']) || before.is_empty());
        let mut texts = Vec::from_iter(trees.flat_map(|(_, tree)| leaves(tree)));
        let words = self.code.split(|it: char| !it.is_alphanumeric() && !"_:".contains(it));
        let is_path = |it: &&str| it.starts_with("crate::") || it.starts_with("super::");
        texts.extend(words.filter(is_path).filter(|it| !it.ends_with(':')).map(String::from));
        texts.iter().filter_map(|text| self.absolute(text)).collect()
    }

    fn absolute(&self, text: &str) -> Option<ItemPath> {
        let first = text.split("::").next()?;
        let is_own =
            ["crate", "self", "super"].contains(&first) || self.children().contains(&first);
        let mut path = is_own.then(|| self.path.clone())?;
        for part in text.split("::") {
            match part {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                "self" => {}
                name => path.push(name.into()),
            }
        }
        Some(path)
    }

    /// In the order of their declaration.
    fn children(&self) -> Vec<&str> {
        let declared =
            self.code.lines().filter_map(|it| it.rsplit_once("mod ")?.1.strip_suffix(';'));
        declared.collect()
    }
}

/// The paths in the tree of a `use`: `a::{b, c::d}` has `a::b` and `a::c::d`.
fn leaves(tree: &str) -> Vec<String> {
    let (mut prefixes, mut word, mut all) = (Vec::new(), String::new(), Vec::new());
    for letter in tree.chars().chain([',']) {
        match letter {
            '{' => prefixes.push(std::mem::take(&mut word).trim().to_string()),
            ',' | '}' => {
                all.extend(word.split_whitespace().next().map(|name| prefixes.concat() + name));
                word.clear();
                prefixes.pop_if(|_| letter == '}');
            }
            _ => word.push(letter),
        }
    }
    all
}

/// For each folder, which of its entries import from which others. An item that a folder's `mod.rs`
/// only passes on counts for the entry that it comes from.
fn imports_among_siblings() -> BTreeMap<ItemPath, BTreeSet<ItemPath>> {
    let modules = modules();
    let mut passed_on = BTreeMap::new();
    for module in &modules {
        for item in module.imports().into_iter().filter(|it| it.starts_with(&module.path)) {
            passed_on.insert([&module.path[..], &item[item.len() - 1..]].concat(), item);
        }
    }
    let known = BTreeSet::from_iter(modules.iter().map(|module| &module.path[..]));
    let mut edges = BTreeMap::<_, BTreeSet<_>>::new();
    for module @ Module { path: from, .. } in &modules {
        for item in module.imports() {
            let item = passed_on.get(&item).unwrap_or(&item);
            let shared = from.iter().zip(item).take_while(|(a, b)| a == b).count();
            if let (Some(from), Some(to)) = (from.get(..=shared), item.get(..=shared))
                && known.contains(to)
            {
                edges.entry(from.to_vec()).or_default().insert(to.to_vec());
            }
        }
    }
    edges
}

#[test]
fn the_crate_and_the_broker_import_only_from_the_modules_declared_above() {
    let (modules, edges) = (modules(), imports_among_siblings());
    for folder in ["", "broker"] {
        let parent = modules.iter().find(|it| it.path.join("/") == folder).unwrap();
        let order = parent.children();
        for (at, name) in order.iter().enumerate() {
            let from = [&parent.path[..], &[name.to_string()]].concat();
            for to in edges.get(&from).into_iter().flatten() {
                assert!(order[..at].contains(&&**to.last().unwrap()), "{from:?} imports {to:?}");
            }
        }
    }
    assert!(edges[&vec!["broker".into(), "threads".into()]].len() >= 4, "imports are found");
}

#[test]
fn no_files_of_a_folder_import_each_other_in_a_circle() {
    let mut edges = imports_among_siblings();
    // Whatever imports nothing that is left, or is imported by nothing, is in no circle.
    loop {
        let before = edges.clone();
        edges.values_mut().for_each(|all| all.retain(|to| before.contains_key(to)));
        edges.retain(|from, all| !all.is_empty() && before.values().any(|it| it.contains(from)));
        if edges == before {
            break;
        }
    }
    let lines = edges.iter().flat_map(|(from, all)| {
        all.iter().map(|to| format!("{} imports {}\n", from.join("/"), to.last().unwrap()))
    });
    assert!(edges.is_empty(), "these are in circles:\n{}", String::from_iter(lines));
}

#[test]
fn each_layer_knows_only_its_own_business() {
    let remoting = ["protocol", "remoting", "crate::client"];
    let io =
        ["tokio", "crossbeam", "async ", "Mutex", "std::fs", "TcpStream", "::now()", ".elapsed()"];
    let rules = [
        ("broker/api", &remoting[..]),
        ("broker/features", &remoting),
        ("broker/features", &io),
        ("election", &remoting),
        ("election", &io),
        ("broker/inboxes", &["protocol", "dyn Fn", ": fn(", "(fn("]),
        ("store", &remoting),
        ("store", &["clap", "tokio"]),
        ("runtime", &remoting),
    ];
    let (modules, mut broken) = (modules(), Vec::new());
    for (folder, words) in rules {
        let layer = Vec::from_iter(modules.iter().filter(|module| module.is_in(folder)));
        assert!(!layer.is_empty(), "there is no {folder}");
        for Module { path, code } in layer {
            let used = words.iter().filter(|word| code.contains(**word));
            broken.extend(used.map(|word| format!("{} uses `{word}`", path.join("/"))));
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_files_that_the_architecture_names_exist() {
    let files = files_under(Path::new(ROOT).join("src"));
    let page = fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    let names = Vec::from_iter(page.split('`').filter(|it| it.ends_with(".rs")));
    assert!(!names.is_empty());
    for name in names.into_iter().filter(|name| !name.starts_with("tests/")) {
        assert!(files.iter().any(|file| file.ends_with(name)), "src/ has no {name}");
    }
}
