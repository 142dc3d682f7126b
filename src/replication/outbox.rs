//! What the leader has yet to tell one member. It names what has changed, and so cannot outgrow that.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    sync::Arc,
};

use super::{configs::Configs, seating::Seating};
use crate::proto::replica::{self as wire, Guidance};

/// With more changed seats than this, a table is sent whole.
const MAX_CHANGED_SEATS: usize = 100_000;

pub(super) struct Outbox {
    member: Arc<str>,
    has_spoken: bool,
    echo: u64,
    /// The member trusts no table before the first echo, so that one does not wait for a heartbeat.
    owes_echo: bool,
    /// By table, the seats that have changed; `None` for all of it.
    tables: BTreeMap<Arc<str>, Option<BTreeSet<Arc<str>>>>,
    pub(super) converged: HashMap<String, i64>,
    pub(super) released: BTreeSet<String>,
}

impl Outbox {
    pub(super) fn new(member: Arc<str>, seating: &Seating, configs: &Configs) -> Self {
        let tables =
            seating.0.keys().filter(|table| **table != member).map(|table| (table.clone(), None)).collect();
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
        }
    }

    pub(super) fn note_stamp(&mut self, stamp: u64) {
        self.owes_echo |= mem::replace(&mut self.echo, stamp) == 0 && stamp > 0;
    }

    /// Notes a change to one seat, or else to the whole table.
    pub(super) fn note_table(&mut self, table: &Arc<str>, seat: Option<&Arc<str>>) {
        if *table == self.member {
            return;
        }
        let changed = self.tables.entry(table.clone()).or_insert_with(|| Some(BTreeSet::new()));
        match changed.as_mut().zip(seat) {
            Some((seats, seat)) if seats.len() < MAX_CHANGED_SEATS => _ = seats.insert(seat.clone()),
            _ => *changed = None,
        }
    }

    pub(super) fn has_news(&self) -> bool {
        self.owes_echo || !(self.tables.is_empty() && self.converged.is_empty() && self.released.is_empty())
    }

    pub(super) fn take(&mut self, seating: &Seating, census_met: bool) -> Guidance {
        let encode = |(member, changed): (Arc<str>, Option<BTreeSet<Arc<str>>>)| {
            let Some(table) = seating.0.get(&member) else {
                return wire::Table { member: member.to_string(), forgotten: true, ..wire::Table::default() };
            };
            let seat = |proxy: &Arc<str>| wire::Seat {
                proxy: proxy.to_string(),
                live: table.seats.get(proxy).copied(),
            };
            wire::Table {
                member: member.to_string(),
                restated: changed.is_none(),
                seats: changed.map_or_else(
                    || table.seats.keys().map(seat).collect(),
                    |seats| seats.iter().map(seat).collect(),
                ),
                partial: table.heard.is_none(),
                forgotten: false,
                relayed: table.is_relayed,
            }
        };
        self.owes_echo = false;
        let is_first = !mem::replace(&mut self.has_spoken, true);
        Guidance {
            member: if is_first { self.member.to_string() } else { String::new() },
            tables: mem::take(&mut self.tables).into_iter().map(encode).collect(),
            converged: mem::take(&mut self.converged),
            released: mem::take(&mut self.released).into_iter().collect(),
            census_met,
            echo: Some(self.echo),
        }
    }
}
