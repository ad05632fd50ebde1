//! Directories and the names in them. Each name becomes durable by itself, so even the two halves
//! of a rename can be parted: that is less than ext4 or XFS promise.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};

use super::content::Content;
use super::versions::{Luck, Moment, Versions};

#[derive(Clone, Copy)]
pub enum Node {
    File(usize),
    Directory(usize),
}

type Names = BTreeMap<String, Versions<Option<Node>>>;

/// Nodes outlive their names, since an open file or a power cut may still reach them.
pub struct Tree {
    pub files: Vec<Content>,
    /// The first is the root.
    directories: Vec<Names>,
}

impl Tree {
    pub fn new() -> Self {
        Self { files: Vec::new(), directories: vec![Names::new()] }
    }

    pub fn find(&self, path: &str) -> Option<Node> {
        if path.is_empty() {
            return Some(Node::Directory(0));
        }
        let (parent, name) = split(path);
        *self.directories[self.directory(parent).ok()?].get(name)?.current()
    }

    fn directory(&self, path: &str) -> io::Result<usize> {
        match self.find(path) {
            Some(Node::Directory(directory)) => Ok(directory),
            _ => Err(missing(path)),
        }
    }

    pub fn list(&self, path: &str) -> Vec<String> {
        let names = self.directory(path).into_iter().flat_map(|at| &self.directories[at]);
        names.filter(|(_, node)| node.current().is_some()).map(|(name, _)| name.clone()).collect()
    }

    /// The size of a file, or of all those under a directory.
    pub fn bytes(&self, path: &str) -> usize {
        self.find(path).map_or(0, |node| self.bytes_under(node))
    }

    fn bytes_under(&self, node: Node) -> usize {
        match node {
            Node::File(file) => self.files[file].size(),
            Node::Directory(at) => {
                let nodes = self.directories[at].values().filter_map(|name| *name.current());
                nodes.map(|node| self.bytes_under(node)).sum()
            }
        }
    }

    /// Points `path` at a node, or at nothing.
    pub fn link(&mut self, path: &str, node: Option<Node>) -> io::Result<()> {
        let (parent, name) = split(path);
        let parent = self.directory(parent)?;
        self.directories[parent].entry(name.into()).or_default().set(node, 0);
        Ok(())
    }

    pub fn create_file(&mut self, path: &str) -> io::Result<usize> {
        let file = self.files.len();
        self.link(path, Some(Node::File(file)))?;
        self.files.push(Content::default());
        Ok(file)
    }

    pub fn create_directory(&mut self, path: &str) -> io::Result<()> {
        self.link(path, Some(Node::Directory(self.directories.len())))?;
        self.directories.push(Names::new());
        Ok(())
    }

    pub fn sync_directory(&mut self, path: &str) -> io::Result<()> {
        let directory = self.directory(path)?;
        self.directories[directory].values_mut().for_each(|name| name.sync(Moment::MAX));
        Ok(())
    }

    pub fn sync_everything(&mut self) {
        self.names().for_each(|name| name.sync(Moment::MAX));
        self.files.iter_mut().for_each(|file| file.sync(Moment::MAX));
    }

    pub fn cut_power(&mut self, luck: &mut Luck) {
        self.names().for_each(|name| name.cut_power(luck));
        self.files.iter_mut().for_each(|file| file.cut_power(luck));
    }

    fn names(&mut self) -> impl Iterator<Item = &mut Versions<Option<Node>>> {
        self.directories.iter_mut().flat_map(Names::values_mut)
    }
}

fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

pub fn missing(path: &str) -> io::Error {
    io::Error::new(ErrorKind::NotFound, format!("{path} does not exist"))
}
