//! What commands print: lines, tables and progress bars.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use comfy_table::{Table, presets::NOTHING};
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::model::{status::Progress, text};

/// Longer than any message that we write, and short enough to stop a hostile one.
const LINE_LIMIT: usize = 2000;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    Table,
    Json,
}

/// Unlike `println!`, this does not panic when the reader has gone.
pub(super) fn say(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{line}")
}

/// Text from a cluster or a proxy, made safe for a terminal.
pub(super) fn plain(text: &str) -> String {
    text::both_ends(text, LINE_LIMIT)
}

/// Columns aligned as kubectl's are.
pub(super) fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| plain(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    table.trim_fmt()
}

/// Progress bars on a terminal, and otherwise a line for each change.
pub(super) struct Meters {
    bars: Option<MultiProgress>,
    is_on_stderr: bool,
}

impl Meters {
    pub(super) fn new() -> Self {
        let is_terminal = io::stdout().is_terminal() && !ProgressDrawTarget::stdout().is_hidden();
        let bars = is_terminal.then(|| MultiProgress::with_draw_target(ProgressDrawTarget::stdout()));
        Self { bars, is_on_stderr: false }
    }

    /// Lines on standard error, for a command whose standard output is JSON.
    pub(super) fn on_stderr() -> Self {
        Self { bars: None, is_on_stderr: true }
    }

    pub(super) fn add(&self, label: &str) -> Meter {
        let label = plain(label);
        let style = ProgressStyle::with_template("{prefix} [{bar:24.green}] {wide_msg}")
            .expect("the template is valid");
        let bar = || ProgressBar::new(1).with_style(style.progress_chars("=> ")).with_prefix(label.clone());
        Meter {
            bar: self.bars.as_ref().map(|bars| (bars.clone(), bars.add(bar()))),
            label,
            shown: String::new(),
            narrated: false,
            is_on_stderr: self.is_on_stderr,
        }
    }
}

pub(super) struct Meter {
    bar: Option<(MultiProgress, ProgressBar)>,
    label: String,
    shown: String,
    narrated: bool,
    is_on_stderr: bool,
}

impl Meter {
    /// For the demo: indented, and all on standard output.
    pub(super) fn narrated(mut self) -> Self {
        self.label.insert_str(0, "  ");
        self.bar.iter().for_each(|(_, bar)| bar.set_prefix(self.label.clone()));
        Self { narrated: true, ..self }
    }

    pub(super) fn show(&mut self, progress: Option<Progress>, message: &str) -> io::Result<()> {
        let message = plain(message);
        if let Some((_, bar)) = &self.bar {
            let Progress { acked, total, .. } = progress.unwrap_or_default();
            bar.set_length(total.max(1));
            bar.set_position(acked);
            bar.set_message(message);
        } else if message != self.shown {
            self.print(&message, false)?;
            self.shown = message;
        }
        Ok(())
    }

    fn print(&self, message: &str, is_failure: bool) -> io::Result<()> {
        let line = format_args!("{}: {message}", self.label);
        if is_failure || self.is_on_stderr { writeln!(io::stderr(), "{line}") } else { say(line) }
    }

    /// Replaces the bar with a line that stays, on standard error if it tells of a failure.
    pub(super) fn finish(self, succeeded: bool, message: &str) -> io::Result<()> {
        let print = || self.print(&plain(message), !(succeeded || self.narrated));
        let Some((bars, bar)) = &self.bar else { return print() };
        bar.finish_and_clear();
        bars.suspend(print)
    }
}
