//! Tables and numbers for people.

use std::io::{self, Write};

use comfy_table::{CellAlignment, Table, presets};

use crate::display::escape::escape;
pub use crate::display::format::{counted, thousands as grouped};

/// A heading that starts with `>` marks a column of numbers. Cells may hold a peer's text.
pub fn listing(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let names = headings.iter().map(|it| it.trim_start_matches('>'));
    let rows = rows.into_iter().map(|row| Vec::from_iter(row.iter().map(|cell| escape(cell))));
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(names).add_rows(rows);
    for (at, (column, heading)) in table.column_iter_mut().zip(headings).enumerate() {
        column.set_padding((if at == 0 { 0 } else { 2 }, 0));
        if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.lines().map(|line| format!("{}\n", line.trim())).collect()
}

/// A table of any length. It is aligned in memory, so a long one is printed in parts.
pub struct Rows<'a> {
    headings: &'a [&'a str],
    rows: Vec<Vec<String>>,
}

impl<'a> Rows<'a> {
    const PART: usize = 10_000;

    pub fn new(headings: &'a [&'a str]) -> Self {
        Self { headings, rows: Vec::new() }
    }

    pub fn push(&mut self, row: Vec<String>) -> io::Result<()> {
        self.rows.push(row);
        if self.rows.len() < Self::PART { Ok(()) } else { self.flush() }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if self.rows.is_empty() {
            Ok(())
        } else {
            print(&listing(self.headings, self.rows.drain(..)))
        }
    }
}

/// The headings over the figures of `Distribution::percentiles`.
pub const PERCENTILES: [&str; 7] =
    [">p50", ">p90", ">p99", ">p99.9", ">p99.99", ">p99.999", ">max"];

/// Names and values, one pair to a line. A pair without a value is left out.
pub fn facts(pairs: &[(&str, String)]) -> String {
    let shown = || pairs.iter().filter(|(_, value)| !value.is_empty());
    let width = shown().map(|(name, _)| name.len()).max().unwrap_or_default();
    shown().map(|(name, value)| escape(&format!("{name:width$}  {value}")) + "\n").collect()
}

/// With a decimal, where the whole microseconds would say too little.
pub fn nanos_as_micros(nanos: u64) -> String {
    if nanos < 10_000 { format!("{:.1}", nanos as f64 / 1000.0) } else { grouped(nanos / 1000) }
}

/// Writes to standard output. Unlike `print!`, it does not panic on a closed pipe.
pub fn print(text: &str) -> io::Result<()> {
    print_bytes(text.as_bytes())
}

pub fn print_bytes(bytes: &[u8]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush())
}

/// For a command that must neither stop nor count as a success just because its reader has left.
pub fn unless_reader_left(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
