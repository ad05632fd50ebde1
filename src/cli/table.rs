//! Tables and numbers for people.

use std::io::{self, Write};

use comfy_table::{CellAlignment, Table, presets};

/// The first column is aligned to the left, and the others to the right.
pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(headings).add_rows(rows);
    for (at, column) in table.column_iter_mut().enumerate() {
        let alignment = if at == 0 { CellAlignment::Left } else { CellAlignment::Right };
        column.set_padding((if at == 0 { 0 } else { 2 }, 0)).set_cell_alignment(alignment);
    }
    table.lines().map(|line| format!("{}\n", line.trim())).collect()
}

/// A count with its thousands set apart.
pub fn grouped(count: u64) -> String {
    match count / 1000 {
        0 => count.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), count % 1000),
    }
}

/// Writes to standard output. Unlike `print!`, it does not panic on a closed pipe.
pub fn print(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes()).and_then(|()| out.flush())
}
