//! Draws the reports of `status --watch`.

use crate::args::Format;
use crate::commands::status::view::{Report, View};
use crate::output;

/// On a terminal, each report is drawn over the last. A pipe gets one line for each runtime at each
/// step, and the whole report at the end.
#[derive(Default)]
pub(super) struct Screen {
    shown: String,
    /// How many rows of the terminal to clear before the next report.
    rows: usize,
}

impl Screen {
    pub(super) fn show(
        &mut self,
        report: &Report,
        format: Format,
        is_last: bool,
    ) -> std::io::Result<()> {
        self.draw(match format {
            Format::Text if !is_last && !console::user_attended() => {
                report.runtimes.iter().map(View::line).collect()
            }
            Format::Yaml => format!("---\n{}", output::yaml(report)?),
            _ => output::render(report, format)?,
        })?;
        if format != Format::Text {
            self.rows = 0;
        }
        Ok(())
    }

    pub(super) fn draw(&mut self, text: String) -> std::io::Result<()> {
        if text == self.shown {
            return Ok(());
        }
        let terminal = console::Term::stdout();
        if terminal.is_term() {
            let (height, width) = terminal.size();
            terminal.clear_last_lines(self.rows.min(usize::from(height).saturating_sub(1)))?;
            self.rows = text
                .lines()
                .map(|line| {
                    console::measure_text_width(line).div_ceil(usize::from(width).max(1)).max(1)
                })
                .sum();
        }
        output::write(&text)?;
        self.shown = text;
        Ok(())
    }
}
