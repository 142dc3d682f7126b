//! What the leader has yet to tell one member. It only names what has changed, so its size is bounded by the state.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    sync::Arc,
};

use super::{assignments::ProxyAssignments, configs::Configs, marks};
use crate::model::proto::{replica as wire, replica::LeaderUpdate};

/// With more changed entries than this, a table is sent whole.
const MAX_CHANGED_ENTRIES: usize = 100_000;

pub(super) struct Outbox {
    member: Arc<str>,
    has_spoken: bool,
    echo: u64,
    /// The member trusts no table before the first echo, so the first echo is sent without waiting for a heartbeat.
    owes_echo: bool,
    /// For each table, the entries that have changed. `None` stands for all of them.
    tables: BTreeMap<Arc<str>, Option<BTreeSet<Arc<str>>>>,
    pub(super) converged: HashMap<String, i64>,
    pub(super) released: BTreeSet<String>,
    /// By UID.
    pub(super) marks: BTreeMap<Arc<str>, Vec<wire::Mark>>,
}

impl Outbox {
    pub(super) fn new(member: Arc<str>, assignments: &ProxyAssignments, configs: &Configs) -> Self {
        let tables = assignments
            .0
            .keys()
            .filter(|table| **table != member)
            .map(|table| (table.clone(), None))
            .collect();
        let converged = configs
            .iter()
            .filter_map(|(_, config)| Some((config.uid.to_string(), config.converged?)))
            .collect();
        Self {
            member,
            has_spoken: false,
            echo: 0,
            owes_echo: false,
            tables,
            converged,
            released: BTreeSet::new(),
            marks: (configs.iter().filter(|(_, config)| !config.marks.is_empty()))
                .map(|(_, config)| (config.uid.clone(), marks::encode(&config.uid, &config.marks)))
                .collect(),
        }
    }

    pub(super) fn note_stamp(&mut self, stamp: u64) {
        self.owes_echo |= mem::replace(&mut self.echo, stamp) == 0 && stamp > 0;
    }

    /// Notes a change to one entry, or with `None` to the whole table.
    pub(super) fn note_table(&mut self, table: &Arc<str>, entry: Option<&Arc<str>>) {
        if *table == self.member {
            return;
        }
        let changed = self.tables.entry(table.clone()).or_insert_with(|| Some(BTreeSet::new()));
        match changed.as_mut().zip(entry) {
            Some((proxies, entry)) if proxies.len() < MAX_CHANGED_ENTRIES => {
                _ = proxies.insert(entry.clone());
            }
            _ => *changed = None,
        }
    }

    pub(super) fn has_news(&self) -> bool {
        self.owes_echo
            || !(self.tables.is_empty()
                && self.converged.is_empty()
                && self.released.is_empty()
                && self.marks.is_empty())
    }

    pub(super) fn take(&mut self, assignments: &ProxyAssignments, census_met: bool) -> LeaderUpdate {
        let encode = |(member, changed): (Arc<str>, Option<BTreeSet<Arc<str>>>)| {
            let Some(table) = assignments.0.get(&member) else {
                return wire::Table { member: member.to_string(), forgotten: true, ..wire::Table::default() };
            };
            let entry = |proxy: &Arc<str>| wire::ProxyEntry {
                proxy: proxy.to_string(),
                live: table.proxies.get(proxy).copied(),
                instances: table.shared.get(proxy).copied().unwrap_or(0),
            };
            wire::Table {
                member: member.to_string(),
                restated: changed.is_none(),
                proxies: changed.map_or_else(
                    || table.proxies.keys().map(entry).collect(),
                    |proxies| proxies.iter().map(entry).collect(),
                ),
                partial: table.heard.is_none(),
                forgotten: false,
                relayed: table.is_relayed,
            }
        };
        self.owes_echo = false;
        let is_first = !mem::replace(&mut self.has_spoken, true);
        LeaderUpdate {
            member: if is_first { self.member.to_string() } else { String::new() },
            tables: mem::take(&mut self.tables).into_iter().map(encode).collect(),
            converged: mem::take(&mut self.converged),
            released: mem::take(&mut self.released).into_iter().collect(),
            marks: mem::take(&mut self.marks).into_values().flatten().collect(),
            census_met,
            echo: Some(self.echo),
        }
    }
}
