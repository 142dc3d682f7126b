//! Large reports, put aside so that equal ones are recorded together.
//!
//! A proxy that connects to a mesh reports on every object, and the next proxy says the same. Going over all objects
//! for each of them misses the CPU's cache at every step. The backlog is recorded before any object is changed or
//! can converge, so until then the ledger is as it would be had those proxies come a little later.

use std::{
    mem,
    time::{Duration, Instant},
};

use super::{AckState, Ledger, ObjectId, StreamId};

/// An object, one of its generations, and a stream's ACK state for that.
pub(super) type Report = (ObjectId, i64, Option<AckState>);

/// Fewer reports than this are recorded at once.
const LARGE: usize = 256;
/// Reports wait this long for each one of them, which is about the time that twenty proxies take to sync.
const WAIT_FOR_EACH: Duration = Duration::from_micros(25);
const LONGEST_WAIT: Duration = Duration::from_millis(250);
/// These bound the memory, and the time that recording takes.
const MAX_GROUPS: usize = 8;
const MAX_STREAMS: usize = 64;

struct Group {
    reports: Vec<Report>,
    streams: Vec<StreamId>,
}

pub(super) struct Backlog {
    /// Oldest first.
    groups: Vec<Group>,
    /// Streams that have finished subscribing. That can end a wait for their proxies, so it comes after their reports.
    introductions: Vec<StreamId>,
    due: Option<Instant>,
    large: usize,
}

impl Default for Backlog {
    fn default() -> Self {
        Self { groups: Vec::new(), introductions: Vec::new(), due: None, large: LARGE }
    }
}

impl Backlog {
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.due
    }

    pub(super) fn has(&self, stream: StreamId) -> bool {
        self.groups.iter().any(|group| group.streams.contains(&stream))
    }

    /// Returns false if the stream has no reports here, and so need not wait.
    pub(super) fn add_introduction(&mut self, stream: StreamId) -> bool {
        let has_reports = self.has(stream);
        self.introductions.extend(has_reports.then_some(stream));
        has_reports
    }

    /// A stream's reports keep their order.
    fn add(&mut self, stream: StreamId, reports: Vec<Report>) {
        let mut later = self.groups.iter_mut().rev().take_while(|group| !group.streams.contains(&stream));
        if let Some(group) = later.find(|group| group.reports == reports) {
            return group.streams.push(stream);
        }
        self.groups.push(Group { reports, streams: vec![stream] });
    }

    fn is_full(&self) -> bool {
        self.groups.len() >= MAX_GROUPS || self.groups.iter().any(|group| group.streams.len() >= MAX_STREAMS)
    }
}

impl Ledger {
    /// Like [`Ledger::report`], for several objects. If they are many, they are recorded a little later.
    pub fn report_soon(&mut self, stream: StreamId, reports: Vec<Report>, now: Instant) {
        // Recording a stream's few later reports at once would take the whole backlog along.
        if reports.is_empty() || (reports.len() < self.backlog.large && !self.backlog.has(stream)) {
            return self.report_now(stream, &reports);
        }
        let wait = WAIT_FOR_EACH.saturating_mul(reports.len().try_into().unwrap_or(u32::MAX));
        self.backlog.due.get_or_insert(now + wait.min(LONGEST_WAIT));
        self.backlog.add(stream, reports);
        if self.backlog.is_full() {
            self.record_backlog();
        }
    }

    /// Records all reports that were put aside. Returns false if there were none.
    pub fn record_backlog(&mut self) -> bool {
        if self.backlog.due.take().is_none() {
            return false;
        }
        for Group { reports, streams } in mem::take(&mut self.backlog.groups) {
            self.record(&streams, &reports);
        }
        for stream in mem::take(&mut self.backlog.introductions) {
            self.introduce_stream(stream);
        }
        true
    }

    /// Call it before the streams that have changed are copied to another ledger, which would count without their
    /// reports.
    pub fn record_backlog_of_changed_streams(&mut self) {
        let mut streams = self.backlog.groups.iter().flat_map(|group| &group.streams);
        if streams.any(|stream| self.registry.has_changed(*stream)) {
            self.record_backlog();
        }
    }

    /// For tests: reports of any size are put aside.
    pub fn delay_all_reports(&mut self) {
        self.backlog.large = 1;
    }

    pub(super) fn report_now(&mut self, stream: StreamId, reports: &[Report]) {
        if !reports.is_empty() {
            self.record_backlog_of(stream);
            self.record(&[stream], reports);
        }
    }

    pub(super) fn record_backlog_of(&mut self, stream: StreamId) {
        if self.backlog.has(stream) {
            self.record_backlog();
        }
    }
}
