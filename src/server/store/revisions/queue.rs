//! Which object is stored next. It holds one slot for each UID.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    time::{Duration, Instant},
};

use crate::{engine::LastGoodUpdate, model::backoff::doubled};

/// A generation that has not converged waits this long, so that a quick rollout is stored once.
const UNCONVERGED_DELAY: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const MAX_RETRY: Duration = Duration::from_secs(10);
/// At most one of these is a retry, so that objects which keep failing leave room for the others.
const MAX_IN_FLIGHT: usize = 4;

pub(super) struct Job {
    pub(super) uid: String,
    /// `None` for an object that is gone, and of which only the UID is known.
    pub(super) last_good: Option<LastGoodUpdate>,
    is_retry: bool,
}

impl Job {
    /// Whether it may delete content that another object has inherited.
    fn may_be_replaced(&self) -> bool {
        self.last_good.as_ref().is_none_or(|last_good| last_good.replaced_by.is_some())
    }
}

#[derive(Default)]
pub(super) struct Queue {
    jobs: HashMap<String, (Instant, Job)>,
    /// First tries, and retries, each by when it is due.
    lanes: [BTreeSet<(Instant, String)>; 2],
    /// Whether each is a retry.
    in_flight: HashMap<String, bool>,
    /// How often each has failed in a row.
    failures: HashMap<String, u32>,
    /// The objects with inherited content that may not be stored yet.
    replacements: HashSet<String>,
    /// Paces all retries together, for an outage in which every object fails.
    next_retry: Option<Instant>,
}

impl Queue {
    pub(super) fn put(&mut self, uid: String, last_good: Option<LastGoodUpdate>, now: Instant) {
        let generations = last_good.as_ref().map_or(&[][..], |last_good| &last_good.generations);
        let is_unconverged = generations.last().is_some_and(|newest| !newest.marks.converged);
        let due = if is_unconverged { now + UNCONVERGED_DELAY } else { now };
        if generations.iter().any(|kept| kept.revision.generation == 0) {
            self.replacements.insert(uid.clone());
        }
        let due = self.remove(&uid).map_or(due, |(earlier, _)| earlier.min(due));
        self.insert(due, Job { uid, last_good, is_retry: false });
    }

    /// Replaces every job. Nothing may be in flight.
    pub(super) fn reset(&mut self, last_good_updates: BTreeMap<String, LastGoodUpdate>, now: Instant) {
        let mut failures = std::mem::take(self).failures;
        for (uid, last_good) in last_good_updates {
            self.put(uid, Some(last_good), now);
        }
        failures.retain(|uid, _| self.jobs.contains_key(uid));
        self.failures = failures;
    }

    fn insert(&mut self, due: Instant, job: Job) {
        self.lanes[usize::from(job.is_retry)].insert((due, job.uid.clone()));
        self.jobs.insert(job.uid.clone(), (due, job));
    }

    fn remove(&mut self, uid: &str) -> Option<(Instant, Job)> {
        let (due, job) = self.jobs.remove(uid)?;
        self.lanes[usize::from(job.is_retry)].remove(&(due, job.uid.clone()));
        Some((due, job))
    }

    fn front(&self) -> Option<(Instant, &String)> {
        let [first, retry] = self.lanes.each_ref().map(|lane| lane.first().map(|(due, uid)| (*due, uid)));
        let retry = (retry.filter(|_| !self.in_flight.values().any(|is_retry| *is_retry)))
            .map(|(due, uid)| (due.max(self.next_retry.unwrap_or(due)), uid));
        first.into_iter().chain(retry).min().filter(|_| self.in_flight.len() < MAX_IN_FLIGHT)
    }

    /// When [`Queue::start`] next has a job, unless one finishes first.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.front().map(|(due, _)| due)
    }

    pub(super) fn start(&mut self, now: Instant) -> Option<Job> {
        loop {
            let uid = self.front().filter(|(due, _)| *due <= now)?.1.clone();
            let (_, job) = self.remove(&uid)?;
            if self.in_flight.contains_key(&uid) || self.awaits_replacement(&job) {
                self.insert(now + FIRST_RETRY, job);
            } else {
                self.in_flight.insert(uid, job.is_retry);
                return Some(job);
            }
        }
    }

    fn awaits_replacement(&self, job: &Job) -> bool {
        match &job.last_good {
            Some(last_good) => (last_good.replaced_by.as_ref()).is_some_and(|replacement| {
                self.jobs.contains_key(replacement) || self.in_flight.contains_key(replacement)
            }),
            None => self.replacements.iter().any(|replacement| *replacement != job.uid),
        }
    }

    pub(super) fn finish(&mut self, job: Job, is_stored: bool, now: Instant) {
        self.in_flight.remove(&job.uid);
        let is_superseded = self.jobs.contains_key(&job.uid);
        if is_stored {
            self.failures.remove(&job.uid);
            if !is_superseded {
                self.replacements.remove(&job.uid);
            }
            return;
        }
        if job.is_retry {
            self.next_retry = Some(now + FIRST_RETRY);
        }
        let failures = self.failures.entry(job.uid.clone()).or_default();
        let due = now + doubled(FIRST_RETRY, *failures, MAX_RETRY);
        *failures = failures.saturating_add(1);
        if !is_superseded {
            self.insert(due, Job { is_retry: true, ..job });
        }
    }

    /// How many objects' last try failed.
    pub(super) fn failing(&self) -> usize {
        self.failures.len()
    }

    /// What to store before a stop, first tries first. The next start deletes the revisions of replaced objects.
    pub(super) fn drain(&mut self) -> Vec<Job> {
        let uids: Vec<_> = self.lanes.iter().flatten().map(|(_, uid)| uid.clone()).collect();
        let jobs = uids.iter().filter_map(|uid| self.remove(uid)).map(|(_, job)| job);
        jobs.filter(|job| !job.may_be_replaced()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::object::{Name, XDS_CONFIG};

    fn put(queue: &mut Queue, uid: &str, replaced_by: Option<&str>, now: Instant) {
        let name = Name { kind: &XDS_CONFIG, namespace: "shop".into(), name: "x".into() };
        let replaced_by = replaced_by.map(str::to_owned);
        queue.put(
            uid.into(),
            Some(LastGoodUpdate { name, created: 0, generations: Vec::new(), replaced_by }),
            now,
        );
    }

    #[test]
    fn objects_that_fail_or_hang_hold_up_no_other() {
        let (mut queue, mut now) = (Queue::default(), Instant::now());
        for uid in ["a", "b", "c", "d", "e"] {
            put(&mut queue, uid, None, now);
            let job = queue.start(now).unwrap();
            queue.finish(job, false, now);
        }
        assert_eq!((queue.failing(), queue.deadline()), (5, Some(now + FIRST_RETRY)));

        now += MAX_RETRY;
        let hanging = queue.start(now).unwrap();
        assert!(queue.start(now).is_none());
        put(&mut queue, "healthy", None, now);
        assert_eq!(queue.start(now).unwrap().uid, "healthy");

        queue.finish(hanging, false, now);
        assert_eq!(queue.deadline(), Some(now + FIRST_RETRY));
    }

    #[test]
    fn a_replaced_object_is_deleted_only_once_its_heir_is_stored() {
        let (mut queue, mut now) = (Queue::default(), Instant::now());
        put(&mut queue, "a-old", Some("b-new"), now);
        put(&mut queue, "b-new", None, now);
        for is_stored in [false, true] {
            let replacement = queue.start(now).unwrap();
            assert!(replacement.uid == "b-new" && queue.start(now).is_none());
            queue.finish(replacement, is_stored, now);
            now += MAX_RETRY;
        }
        assert_eq!((&*queue.start(now).unwrap().uid, queue.failing()), ("a-old", 0));
    }

    #[test]
    fn a_failed_write_does_not_replace_a_later_one() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        put(&mut queue, "a", None, now);
        let first = queue.start(now).unwrap();
        put(&mut queue, "a", Some("later"), now);
        assert!(queue.start(now).is_none());
        queue.finish(first, false, now);
        assert!(queue.start(now + MAX_RETRY).unwrap().may_be_replaced());
    }
}
