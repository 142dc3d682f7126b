//! The progress over time of an object's last few generations. It is sampled along with the verdict, so it adds nothing
//! to the cost of an ACK.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use serde::Serialize;

use crate::{
    model::status::{Progress, Reason},
    rollout::{
        ledger::{Phase, Rollout},
        verdict::Verdict,
    },
};

const GENERATIONS: usize = 5;
const POINTS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Point {
    /// Since the generation was first seen.
    pub seconds: f64,
    #[serde(flatten)]
    pub progress: Progress,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Curve {
    pub generation: i64,
    pub started_at: String,
    /// Until it converged or was replaced, or else until now.
    pub seconds: f64,
    /// The reason of `Reconciled` at the end of that time.
    pub reason: &'static str,
    /// Empty if no proxy counted, or if it had converged before this process looked.
    pub points: Vec<Point>,
}

struct Run {
    generation: i64,
    started: Instant,
    started_at: String,
    /// `None` while the rollout is under way.
    lasted: Option<Duration>,
    reason: Reason,
    points: Vec<Point>,
}

/// Newest first.
#[derive(Default)]
pub(super) struct History(VecDeque<Run>);

impl History {
    /// `was_true` says whether the status already had this generation as up to date.
    pub(super) fn note(
        &mut self,
        rollout: &Rollout,
        verdict: &Verdict,
        was_true: bool,
        now: Instant,
        time: &str,
    ) {
        if !verdict.applies {
            return;
        }
        if rollout.phase == Phase::Deleted {
            return self.end(now);
        }
        if self.0.front().is_none_or(|run| run.generation != verdict.generation) {
            // A first verdict is overdue only for a generation that is known to have converged earlier.
            let is_past = was_true || (self.0.is_empty() && rollout.overdue);
            self.end(now);
            self.0.truncate(GENERATIONS - 1);
            self.0.push_front(Run {
                generation: verdict.generation,
                started: now,
                started_at: time.to_owned(),
                lasted: is_past.then_some(Duration::ZERO),
                reason: Reason::UpToDate,
                points: Vec::new(),
            });
        }
        let run = &mut self.0[0];
        if run.lasted.is_some() {
            return;
        }
        if run.reason == Reason::NoProxies && run.points.is_empty() {
            // As in the metrics, the clock starts when there is a proxy to reach.
            (run.started, run.started_at) = (now, time.to_owned());
        }
        run.reason = verdict.reason;
        if let Some(progress) = verdict.progress.filter(|p| p.total > 0 && verdict.reason != Reason::Invalid)
        {
            run.add(Point { seconds: (now - run.started).as_secs_f64(), progress });
        }
        if verdict.reason == Reason::UpToDate {
            self.end(now);
        }
    }

    pub(super) fn curves(&self, now: Instant) -> Vec<Curve> {
        let curve = |run: &Run| Curve {
            generation: run.generation,
            started_at: run.started_at.clone(),
            seconds: run.lasted.unwrap_or(now - run.started).as_secs_f64(),
            reason: run.reason.as_str(),
            points: run.points.clone(),
        };
        self.0.iter().map(curve).collect()
    }

    fn end(&mut self, now: Instant) {
        if let Some(run) = self.0.front_mut() {
            run.lasted.get_or_insert(now - run.started);
            run.points.shrink_to_fit();
        }
    }
}

impl Run {
    /// Adds a point. When the curve is full, it drops the point whose loss changes the area under it least.
    #[expect(clippy::cast_precision_loss, reason = "the counts are far below 2^53")]
    fn add(&mut self, point: Point) {
        if self.points.last().is_some_and(|last| last.progress == point.progress) {
            return;
        }
        if self.points.len() == POINTS {
            let loss = |at: usize| {
                let (before, step) = (self.points[at - 1].progress, self.points[at]);
                let Progress { acked, total, rejected } = step.progress;
                let height = acked.abs_diff(before.acked)
                    + total.abs_diff(before.total)
                    + rejected.abs_diff(before.rejected);
                height as f64 * (self.points.get(at + 1).unwrap_or(&point).seconds - step.seconds)
            };
            let least = (1..POINTS).map(|at| (loss(at), at)).min_by(|a, b| a.0.total_cmp(&b.0));
            self.points.remove(least.map_or(1, |(_, at)| at));
        }
        self.points.push(point);
    }
}
