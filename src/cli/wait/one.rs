//! The wait for one object, and what the waits of one command share.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    time::Duration,
};

use futures::StreamExt;
use tokio::time::Instant;

use crate::{
    cli::{
        follow::{Follower, Reads},
        output::Meter,
        retry,
    },
    logging::describe,
    model::{object::Name, view::View},
    rollout::{
        goal,
        goal::{Goal, Step, Waiter},
    },
};

/// How long the first reads may go without any answer, even if the timeout is shorter.
const FIRST_LOOK: Duration = Duration::from_secs(5);

/// How a wait ended. The numbers are the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::cli) enum End {
    Done = 0,
    NeverSeen = 1,
    Failed = 3,
    TimedOut = 4,
}

pub(super) fn timed_out(timeout: Duration, last: &str) -> String {
    format!("Timed out after {}. {last}", humantime::format_duration(timeout))
}

pub(in crate::cli) struct Waits<'a> {
    follower: &'a Follower<'a>,
    goal: Goal,
    started: Instant,
    timeout: Duration,
    /// Each object as it was last read.
    views: RefCell<BTreeMap<Name, View>>,
    /// A server has answered, or has written a status during the wait.
    has_seen_server: Cell<bool>,
}

impl<'a> Waits<'a> {
    pub(in crate::cli) fn new(
        follower: &'a Follower<'a>,
        goal: Goal,
        started: Instant,
        timeout: Duration,
    ) -> Self {
        Self {
            follower,
            goal,
            started,
            timeout,
            views: RefCell::default(),
            has_seen_server: follower.asks_server().into(),
        }
    }

    /// The objects that exist, in order of name.
    pub(super) fn views(&self) -> Vec<View> {
        self.views.take().into_values().map(View::current).collect()
    }

    fn note(&self, name: &Name, view: Option<View>) {
        let mut views = self.views.borrow_mut();
        if let Some((before, after)) = views.remove(name).zip(view.as_ref()) {
            let has_news = after.reconciled().is_some_and(|it| before.reconciled() != Some(it));
            self.has_seen_server.set(self.has_seen_server.get() || has_news);
        }
        views.extend(view.map(|view| (name.clone(), view)));
    }

    /// Whether nothing shows that a server has seen the object since its awaited edit.
    fn lacks_server(&self, name: &Name) -> bool {
        let is_unanswered = |view: &View| {
            let mut conditions = [view.reconciled(), view.validation()].into_iter().flatten();
            conditions.all(|condition| condition.generation < view.generation)
        };
        !self.has_seen_server.get() && self.views.borrow().get(name).is_some_and(is_unanswered)
    }

    pub(in crate::cli) async fn wait_for(
        &self,
        name: &Name,
        mut reads: Reads<'_>,
        mut meter: Meter,
    ) -> anyhow::Result<End> {
        let (mut waiter, ends) = (Waiter::new(self.goal.clone()), self.started + self.timeout);
        // The last thing seen, as a timeout would put it.
        let (mut last, mut has_been_read, mut is_failing) = (None, false, false);
        loop {
            let is_first = last.is_none();
            let limit = || if is_first { ends.max(self.follower.last_answer() + FIRST_LOOK) } else { ends };
            let read = match tokio::time::timeout_at(limit(), reads.next()).await {
                Ok(Some(read)) => read,
                Err(_) if limit() > Instant::now() => continue,
                Ok(None) | Err(_) => break,
            };
            is_failing = read.is_err();
            let (view, step) = match read {
                Ok(seen) => {
                    has_been_read = true;
                    self.note(name, seen.view().cloned());
                    let step = waiter.judge_read(name, &seen);
                    (seen.into_view(), step)
                }
                // Later on, even a 403 or a 404 may only mean that the API server is starting again.
                Err(error) if !has_been_read && retry::pause_after(&error).is_none() => return Err(error),
                Err(error) => (None, Step::Waiting(format!("{}.", describe(&error)))),
            };
            let (end, message) = match step {
                Step::Done(message) => (End::Done, message),
                Step::Failed(message) => (End::Failed, message),
                Step::NeverSeen(message) => (End::NeverSeen, message),
                Step::Waiting(message) => {
                    meter.show(view.as_ref().and_then(|view| view.progress), &message)?;
                    let laggards = view.map(|view| goal::laggards(&view, &message)).unwrap_or_default();
                    last = Some(message + &laggards);
                    continue;
                }
            };
            meter.finish(end == End::Done, &message)?;
            return Ok(end);
        }
        let mut last = last.unwrap_or_else(|| "Nothing answered.".to_owned());
        if !is_failing && self.lacks_server(name) {
            last.push_str(" Is the server running, with PILOT_ENABLE_STATUS=true?");
        }
        meter.finish(false, &timed_out(self.timeout, &last))?;
        Ok(End::TimedOut)
    }
}
