//! What commands print: lines, tables and progress bars.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use comfy_table::{Table, presets::NOTHING};
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::{ledger::Progress, text};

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
    text::line(text, LINE_LIMIT)
}

/// Columns aligned as kubectl's are.
pub(super) fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| plain(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    table.trim_fmt()
}

/// Progress bars on a terminal, and otherwise a line for each change.
pub(super) struct Meters(Option<MultiProgress>);

impl Meters {
    pub(super) fn new() -> Self {
        let is_terminal = io::stdout().is_terminal() && !ProgressDrawTarget::stdout().is_hidden();
        Self(is_terminal.then(|| MultiProgress::with_draw_target(ProgressDrawTarget::stdout())))
    }

    pub(super) fn add(&self, label: &str) -> Meter {
        let label = plain(label);
        let style = ProgressStyle::with_template("{prefix} [{bar:24.green}] {wide_msg}")
            .expect("the template is valid");
        let bar = || ProgressBar::new(1).with_style(style.progress_chars("=> ")).with_prefix(label.clone());
        Meter {
            bar: self.0.as_ref().map(|bars| (bars.clone(), bars.add(bar()))),
            label,
            shown: String::new(),
            narrated: false,
        }
    }
}

pub(super) struct Meter {
    bar: Option<(MultiProgress, ProgressBar)>,
    label: String,
    shown: String,
    narrated: bool,
}

impl Meter {
    /// Makes it part of a story: indented, and all on standard output.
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
            say(format_args!("{}: {message}", self.label))?;
            self.shown = message;
        }
        Ok(())
    }

    /// Replaces the bar with a line that stays, on standard error if it tells of a failure.
    pub(super) fn finish(self, succeeded: bool, message: &str) -> io::Result<()> {
        let line = format!("{}: {}", self.label, plain(message));
        let print = || if succeeded || self.narrated { say(&line) } else { writeln!(io::stderr(), "{line}") };
        let Some((bars, bar)) = &self.bar else { return print() };
        bar.finish_and_clear();
        bars.suspend(print)
    }
}
