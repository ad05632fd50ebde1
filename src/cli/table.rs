//! Tables and numbers for people.

use std::io::{self, Write};

use comfy_table::{CellAlignment, Table, presets};

use super::escape::escape;
pub use crate::bench::format::thousands as grouped;

/// The first column is aligned to the left, and the others to the right.
pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    aligned(headings, rows, |at| at == 0)
}

/// A heading that starts with `>` marks a column of numbers. Cells may hold a peer's text.
pub fn listing(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let names: Vec<_> = headings.iter().map(|it| it.trim_start_matches('>')).collect();
    let rows = rows.into_iter().map(|row| row.iter().map(|cell| escape(cell)).collect());
    aligned(&names, rows, |at| headings.get(at).is_none_or(|it| !it.starts_with('>')))
}

/// Names and values, one pair to a line. A pair without a value is left out.
pub fn facts(pairs: &[(&str, String)]) -> String {
    let shown = || pairs.iter().filter(|(_, value)| !value.is_empty());
    let width = shown().map(|(name, _)| name.len()).max().unwrap_or_default();
    shown().map(|(name, value)| escape(&format!("{name:width$}  {value}")) + "\n").collect()
}

fn aligned(
    headings: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
    is_left: impl Fn(usize) -> bool,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(headings).add_rows(rows);
    for (at, column) in table.column_iter_mut().enumerate() {
        let alignment = if is_left(at) { CellAlignment::Left } else { CellAlignment::Right };
        column.set_padding((if at == 0 { 0 } else { 2 }, 0)).set_cell_alignment(alignment);
    }
    table.lines().map(|line| format!("{}\n", line.trim())).collect()
}

/// With a decimal, where the whole microseconds would say too little.
pub fn nanos_as_micros(nanos: u64) -> String {
    if nanos < 10_000 { format!("{:.1}", nanos as f64 / 1000.0) } else { grouped(nanos / 1000) }
}

/// `1 queue`, `2 queues`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// Writes to standard output. Unlike `print!`, it does not panic on a closed pipe.
pub fn print(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes()).and_then(|()| out.flush())
}

/// For a command that must neither stop nor count as a success just because its reader has left.
pub fn unless_reader_left(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
