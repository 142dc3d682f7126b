//! Objects as `rollcall status` prints them.

use std::{
    collections::{BTreeMap, HashMap},
    iter,
};

use crate::{
    cli::{
        output::{Format, plain, say, table},
        reader::News,
    },
    logging::describe,
    model::{object::Kind, status::message, text, view::View},
};

/// How many proxies the table of one object names. JSON has them all.
const LISTED_PROXIES: usize = 20;

pub(super) fn details(view: &View) -> String {
    let mut rows = vec![
        (
            "Object:",
            format!(
                "{} {}{}{}{}",
                view.kind,
                view.namespace,
                if view.namespace.is_empty() { "" } else { "/" },
                view.name,
                if view.deleted { " (deleted)" } else { "" }
            ),
        ),
        ("Generation:", view.generation.to_string()),
    ];
    for (label, condition) in [("PassedValidation:", view.validation()), ("Reconciled:", view.reconciled())] {
        rows.extend(condition.map(|condition| {
            (label, format!("{} ({}) {}", condition.status, condition.reason, condition.message))
        }));
    }
    let draining = view.draining.filter(|count| *count > 0).zip(view.progress);
    rows.extend(
        draining.map(|(count, progress)| ("Draining:", format!("{count}/{} proxies", progress.total))),
    );
    rows.extend(view.source_error.clone().map(|error| ("Source error:", error)));
    if let Some(progress) = view.progress.filter(|_| !view.waiting_for.is_empty()) {
        let first = &view.waiting_for[..view.waiting_for.len().min(LISTED_PROXIES)];
        rows.push((
            "Waiting for:",
            text::names(first, progress.total.saturating_sub(progress.acked + progress.rejected)),
        ));
    }
    rows.extend(
        view.rejections
            .iter()
            .take(LISTED_PROXIES)
            .map(|r| ("Rejected by:", format!("{}: {}", r.proxy, r.error))),
    );
    table(rows.into_iter().map(|(label, value)| vec![label.to_owned(), value]))
}

/// A table of objects, as `kubectl get` shows them.
pub(in crate::cli) fn overview(views: &[View]) -> String {
    table([header(false)].into_iter().chain(views.iter().map(|view| row(view, false, None))))
}

fn header(with_namespace: bool) -> Vec<String> {
    let all = ["NAMESPACE", "NAME", "GENERATION", "VALID", "RECONCILED", "PROXIES", "REASON"];
    all.into_iter().skip(usize::from(!with_namespace)).map(str::to_owned).collect()
}

fn row(view: &View, with_namespace: bool, kind: Option<&Kind>) -> Vec<String> {
    let or_dash = |text: Option<&str>| text.unwrap_or("-").to_owned();
    let reason =
        if view.deleted { Some("Deleted") } else { view.reconciled().map(|condition| condition.reason) };
    let is_draining = view.reconciled().is_some_and(|condition| message::parse_draining(condition.message));
    let all = [
        view.namespace.clone(),
        kind.map_or_else(|| view.name.clone(), |kind| format!("{}/{}", kind.word(), view.name)),
        view.generation.to_string(),
        or_dash(view.validation().map(|condition| condition.status)),
        or_dash(view.reconciled().filter(|_| !view.deleted).map(|condition| condition.status)),
        or_dash(view.progress.map(|progress| progress.to_string()).as_deref()),
        or_dash(reason)
            + if view.validation().is_some_and(|it| it.reason == "Warnings") { " (warnings)" } else { "" }
            + if is_draining { " (draining)" } else { "" }
            + if view.source_error.is_some() { " (source error)" } else { "" },
    ];
    all.into_iter().skip(usize::from(!with_namespace)).collect()
}

/// Prints each object when it differs from what was last printed of it.
pub(super) struct Printer {
    format: Format,
    with_namespace: bool,
    with_kind: bool,
    /// By kind and UID, until the object is gone.
    printed: HashMap<&'static Kind, BTreeMap<String, View>>,
    /// The widest cell so far of each column, which keeps later rows in line with the first.
    widest: Vec<String>,
    failing: bool,
}

impl Printer {
    pub(super) fn new(format: Format, with_namespace: bool, with_kind: bool) -> Self {
        Self {
            format,
            with_namespace,
            with_kind,
            printed: HashMap::new(),
            widest: Vec::new(),
            failing: false,
        }
    }

    pub(super) fn print_news(&mut self, news: anyhow::Result<News>) -> anyhow::Result<()> {
        let was_failing = std::mem::replace(&mut self.failing, news.is_err());
        match news {
            Ok(news) => self.print_changes(vec![news])?,
            Err(error) if !was_failing => eprintln!("{}; trying again", describe(&error)),
            Err(_) => {}
        }
        Ok(())
    }

    /// Each view that is to be shown, with what was last shown of that object.
    fn remember(&mut self, News { kind, views, is_whole }: News) -> Vec<(Option<View>, View)> {
        let printed = self.printed.entry(kind).or_default();
        let mut unlisted = if is_whole { std::mem::take(printed) } else { BTreeMap::new() };
        let mut changes = Vec::new();
        for view in views.into_iter().map(View::current) {
            let before = unlisted.remove(&view.uid).or_else(|| printed.remove(&view.uid));
            // A server lists a deleted object for as long as some proxy holds it.
            if is_whole || !view.deleted {
                printed.insert(view.uid.clone(), view.clone());
            }
            changes.push((before, view));
        }
        let gone = unlisted.into_values().map(|last| (Some(last.clone()), View { deleted: true, ..last }));
        gone.chain(changes).collect()
    }

    pub(super) fn print_changes(&mut self, news: Vec<News>) -> anyhow::Result<()> {
        let changes: Vec<_> =
            news.into_iter().flat_map(|news| iter::repeat(news.kind).zip(self.remember(news))).collect();
        let mut rows = Vec::new();
        for (kind, (before, view)) in changes {
            let cells = |view: &View| row(view, self.with_namespace, self.with_kind.then_some(kind));
            match self.format {
                Format::Json if before.as_ref() != Some(&view) => say(serde_json::to_string(&view)?)?,
                Format::Table if before.as_ref().map(cells) != Some(cells(&view)) => rows.push(cells(&view)),
                Format::Json | Format::Table => {}
            }
        }
        if rows.is_empty() {
            return Ok(());
        }
        let first = self.widest.is_empty();
        rows.insert(0, if first { header(self.with_namespace) } else { self.widest.clone() });
        let widest = |column: usize| {
            rows.iter().map(|row| plain(&row[column])).max_by_key(String::len).unwrap_or_default()
        };
        self.widest = (0..rows[0].len()).map(widest).collect();
        Ok(table(rows).lines().skip(usize::from(!first)).try_for_each(say)?)
    }
}
