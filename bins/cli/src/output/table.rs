//! Columns that line up, as kubectl prints them.

use std::fmt;

use console::measure_text_width;

use crate::output::sanitize;

const GAP: usize = 2;

pub(crate) struct Table<const COLUMNS: usize> {
    rows: Vec<Row<COLUMNS>>,
}

struct Row<const COLUMNS: usize> {
    cells: [String; COLUMNS],
    /// Text that is too long for a column, and goes below the row.
    remark: Option<String>,
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub(crate) fn new(titles: [&str; COLUMNS]) -> Self {
        Self { rows: vec![Row { cells: titles.map(str::to_owned), remark: None }] }
    }

    pub(crate) fn add(&mut self, cells: [String; COLUMNS], remark: Option<&str>) {
        let cells = cells.map(|cell| cell.replace(char::is_control, " "));
        self.rows.push(Row { cells, remark: remark.map(|remark| sanitize(remark, 4)) });
    }
}

/// A cell for a value that may be missing. It is never empty, so that `awk` can count the columns.
pub(crate) fn or_dash(value: Option<impl fmt::Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

impl<const COLUMNS: usize> fmt::Display for Table<COLUMNS> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
            self.rows.iter().map(|row| measure_text_width(&row.cells[column])).max().unwrap_or(0)
        });
        for Row { cells, remark } in &self.rows {
            let mut line = String::new();
            for (cell, width) in cells.iter().zip(widths) {
                line += cell;
                line += &" ".repeat(width + GAP - measure_text_width(cell));
            }
            writeln!(out, "{}", line.trim_end())?;
            if let Some(remark) = remark {
                writeln!(out, "  {remark}")?;
            }
        }
        Ok(())
    }
}
