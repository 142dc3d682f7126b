//! Whether what `wait` or a gate has just seen is what it waits for.

#[cfg(test)]
mod tests;

use crate::model::{
    object::Name,
    status::{Progress, Reason, message},
    text,
    view::{Condition, View},
};

/// How many proxies the message of a timeout names.
const NAMED: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Done(String),
    /// Waiting longer would not help.
    Failed(String),
    /// The server knows nothing of the object or the proxy, so it cannot say that a deletion has arrived.
    NeverSeen(String),
    Waiting(String),
}

/// What one read of an object showed.
#[derive(Clone, Debug, PartialEq)]
pub enum Seen {
    Object(Box<View>),
    Missing(Missing),
}

/// What a server says of an object that it does not have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Missing {
    /// It was deleted, and every proxy has dropped it.
    pub deleted: bool,
    /// The server has the proxy that was asked about.
    pub proxy_known: bool,
}

impl Seen {
    pub fn view(&self) -> Option<&View> {
        match self {
            Self::Object(view) => Some(view),
            Self::Missing(_) => None,
        }
    }

    pub fn into_view(self) -> Option<View> {
        match self {
            Self::Object(view) => Some(*view),
            Self::Missing(_) => None,
        }
    }
}

impl From<Option<View>> for Seen {
    fn from(view: Option<View>) -> Self {
        view.map_or(Self::Missing(Missing::default()), |view| Self::Object(Box::new(view)))
    }
}

#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent flags")]
pub struct Goal {
    pub deletion: bool,
    /// A proxy that drains is not done yet.
    pub drain: bool,
    /// An object or a proxy that the server has never seen counts as deleted.
    pub ignore_not_found: bool,
    /// Only this proxy counts.
    pub proxy: Option<String>,
    /// The share of proxies that is enough.
    pub threshold: f64,
    /// `None` for the one that the object has when it is first seen.
    pub generation: Option<i64>,
    pub allow_empty: bool,
    pub strict: bool,
}

impl Default for Goal {
    fn default() -> Self {
        Self {
            deletion: false,
            drain: false,
            ignore_not_found: false,
            proxy: None,
            threshold: 1.0,
            generation: None,
            allow_empty: false,
            strict: false,
        }
    }
}

/// Parses a threshold.
pub fn share(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|share| *share > 0.0 && *share <= 1.0)
        .ok_or("it must be above 0 and at most 1, such as 0.99")
}

/// One object's wait.
#[derive(Clone)]
pub struct Waiter {
    goal: Goal,
    followed: Followed,
    has_known_proxy: bool,
}

/// What a wait remembers of the object. A new UID or a restore of etcd resets it.
#[derive(Clone, Default)]
struct Followed {
    uid: String,
    first_generation: i64,
    last_generation: i64,
    /// The generation from which on validation has been seen to pass. It is not below the awaited one.
    valid_since: Option<i64>,
}

impl Waiter {
    pub fn new(goal: Goal) -> Self {
        Self { goal, followed: Followed::default(), has_known_proxy: false }
    }

    /// Like [`Waiter::judge`], with what a server says of an object that it does not have.
    pub fn judge_read(&mut self, name: &Name, seen: &Seen) -> Step {
        match seen {
            Seen::Object(view) => self.judge(Some(view)),
            Seen::Missing(missing) if self.goal.deletion => {
                self.has_known_proxy |= missing.proxy_known;
                if missing.deleted || self.goal.ignore_not_found {
                    self.if_proxy_is_known("Deleted, and no proxy holds it.")
                } else {
                    never_seen(&format!("The server has never seen {name}, or it went over an hour ago."))
                }
            }
            Seen::Missing(_) => does_not_exist(&name.namespace),
        }
    }

    /// The first view must come from a fresh read, and so must any with another UID or a lower generation. `None` never
    /// ends a wait.
    pub fn judge(&mut self, view: Option<&View>) -> Step {
        let view = match view {
            None => return does_not_exist(""),
            Some(view) if self.goal.deletion => return self.judge_deletion(view),
            Some(view) if view.deleted => return does_not_exist(&view.namespace),
            Some(view) => view,
        };
        let awaited = self.follow(view);
        if let Some(error) = &view.source_error {
            return Step::Waiting(format!("What is served may be out of date: {error}"));
        }
        let is_relevant = |condition: &Condition| (awaited..=view.generation).contains(&condition.generation);
        let validation = view.validation().filter(is_relevant);
        if let Some(Condition { reason, generation, .. }) = validation {
            let since = self.followed.valid_since.unwrap_or(generation);
            self.followed.valid_since = (reason == "Valid").then_some(since);
        }
        let step = if view.is_pushed() {
            let reconciled = view.reconciled().filter(is_relevant);
            reconciled.and_then(|condition| self.judge_rollout(view, condition, validation, awaited))
        } else {
            validation.map(|condition| self.judge_validation(condition))
        };
        step.unwrap_or_else(|| {
            Step::Waiting(if view.generation < awaited {
                format!("It is still at generation {}.", view.generation)
            } else {
                format!("No status has been written for generation {awaited} yet.")
            })
        })
    }

    /// Returns the awaited generation.
    fn follow(&mut self, view: &View) -> i64 {
        let followed = &mut self.followed;
        if followed.last_generation == 0
            || followed.uid != view.uid
            || view.generation < followed.last_generation
        {
            *followed =
                Followed { uid: view.uid.clone(), first_generation: view.generation, ..Followed::default() };
        }
        followed.last_generation = view.generation;
        // A condition that names no generation reads as 0.
        self.goal.generation.unwrap_or(followed.first_generation).max(1)
    }

    /// `None` if the condition is not one that rollcall writes.
    fn judge_rollout(
        &self,
        view: &View,
        condition: Condition,
        validation: Option<Condition>,
        awaited: i64,
    ) -> Option<Step> {
        let reason = Reason::parse(condition.reason).filter(|reason| reason.status() == condition.status)?;
        let validation = validation.filter(|validation| validation.generation == condition.generation);
        let findings = validation.filter(|validation| validation.reason != "Valid");
        let with_findings = |message: String| match findings {
            Some(findings) => format!("{message} {}: {}", findings.reason, findings.message),
            None => message,
        };
        let mut message = condition.message.to_owned();
        if condition.generation > awaited {
            message = format!("Generation {} replaced {awaited}. {message}", condition.generation);
        }
        let (arrived, out_of_reach) = self.count(view, reason);
        let is_done = arrived && (!self.goal.drain || self.is_drained(view, condition, reason));
        let earlier = self.reached(view).filter(|reached| {
            (awaited..condition.generation).contains(reached)
                && !arrived
                && reason != Reason::NoProxies
                && !self.goal.drain
        });
        let fails_strict = self.goal.strict && findings.is_some() && (arrived || earlier.is_some());
        if let Some(reached) = earlier
            && (!self.goal.strict || self.followed.valid_since.is_some_and(|since| since <= reached))
        {
            let who = if self.goal.proxy.is_some() { "That proxy" } else { "Every proxy" };
            return Some(Step::Done(format!("{who} has generation {reached} or a later one.")));
        }
        let proxy = view.proxy.as_ref();
        Some(if reason == Reason::Invalid || out_of_reach || fails_strict {
            match proxy.and_then(|proxy| proxy.error.as_ref()) {
                // The next generation may mend it.
                _ if condition.generation < view.generation => Step::Waiting(message),
                Some(error) => Step::Failed(format!("That proxy rejected it: {error}")),
                None => Step::Failed(with_findings(message)),
            }
        } else if arrived && self.goal.strict && validation.is_none() {
            Step::Waiting(format!("{message} It has not been validated yet."))
        } else if is_done {
            Step::Done(with_findings(message))
        } else if proxy.is_some_and(|proxy| !proxy.counts) {
            Step::Waiting(format!("{message} That proxy is not connected, or the object does not reach it."))
        } else if self.goal.drain && proxy.is_some_and(|proxy| proxy.draining) {
            Step::Waiting(format!("{message} That proxy is draining."))
        } else {
            Step::Waiting(message)
        })
    }

    /// Whether enough of the proxies that have the generation are known to drain nothing.
    fn is_drained(&self, view: &View, condition: Condition, reason: Reason) -> bool {
        if self.goal.proxy.is_some() {
            // Without a count, as after a restart, one stream of the proxy may have yet to come back.
            return view.draining.is_some() && view.proxy.as_ref().is_some_and(|proxy| !proxy.draining);
        }
        match (reason, view.progress.zip(view.draining)) {
            (Reason::NoProxies, _) => true,
            (_, Some((Progress { acked, total, .. }, draining))) => {
                self.is_enough(acked.saturating_sub(draining), total)
            }
            (Reason::UpToDate, None) => {
                message::parse_count(condition.message).is_some()
                    && !message::parse_draining(condition.message)
            }
            _ => false,
        }
    }

    /// Whether enough proxies have the generation of the verdict, and whether too many have rejected it.
    fn count(&self, view: &View, reason: Reason) -> (bool, bool) {
        if self.goal.proxy.is_some() {
            return view
                .proxy
                .as_ref()
                .map_or((false, false), |proxy| (proxy.up_to_date, proxy.error.is_some()));
        }
        match (reason, view.progress) {
            (Reason::UpToDate, _) => (true, false),
            (Reason::NoProxies, _) => (self.goal.allow_empty, false),
            (
                Reason::Propagating | Reason::Rejected | Reason::Blocked,
                Some(Progress { acked, total, rejected }),
            ) if self.goal.threshold < 1.0 => (
                self.is_enough(acked, total),
                rejected > 0 && !self.is_enough(total.saturating_sub(rejected), total),
            ),
            _ => (false, reason == Reason::Rejected),
        }
    }

    /// The proxies that matter to this wait all have this generation or a later one.
    fn reached(&self, view: &View) -> Option<i64> {
        if self.goal.proxy.is_some() {
            view.proxy.as_ref().filter(|proxy| proxy.counts)?.reached_generation
        } else {
            view.reached_generation
        }
    }

    /// For a kind that goes to no proxy, there is only its validation to wait for.
    fn judge_validation(&self, condition: Condition) -> Step {
        if condition.reason == "Valid" {
            return Step::Done("It is valid, and goes to no proxy.".to_owned());
        }
        let message = format!("It goes to no proxy. {}: {}", condition.reason, condition.message);
        if self.goal.strict { Step::Failed(message) } else { Step::Done(message) }
    }

    #[expect(clippy::cast_precision_loss, reason = "the counts are far below 2^53")]
    fn is_enough(&self, proxies: u64, total: u64) -> bool {
        total > 0 && proxies as f64 / total as f64 >= self.goal.threshold
    }

    fn judge_deletion(&mut self, view: &View) -> Step {
        self.has_known_proxy |= view.proxy.as_ref().is_some_and(|proxy| proxy.known || proxy.counts);
        match view {
            View { deleted: false, .. } => Step::Waiting("It has not been deleted.".to_owned()),
            View { proxy: Some(proxy), progress: Some(_), .. } if !proxy.counts => {
                self.if_proxy_is_known("That proxy does not hold it.")
            }
            View { progress: Some(Progress { total, .. }), .. } => {
                Step::Waiting(format!("Deleted; proxies that still hold it: {total}."))
            }
            _ => Step::Waiting(format!(
                "Deleted. {}",
                view.reconciled().map_or("", |condition| condition.message)
            )),
        }
    }

    /// A mistyped proxy holds nothing either, so success needs a proxy that the server knows.
    fn if_proxy_is_known(&self, done: &str) -> Step {
        match &self.goal.proxy {
            Some(proxy) if !self.has_known_proxy && !self.goal.ignore_not_found => {
                never_seen(&format!("This wait has never seen a proxy {proxy}."))
            }
            _ => Step::Done(done.to_owned()),
        }
    }
}

fn does_not_exist(namespace: &str) -> Step {
    Step::Waiting(match namespace {
        "" => "It does not exist.".to_owned(),
        _ => format!("It does not exist. Looked in namespace {namespace}."),
    })
}

fn never_seen(what: &str) -> Step {
    Step::NeverSeen(format!("{what} Check the name, or add --ignore-not-found to succeed all the same."))
}

/// What to add to the last message when time has run out: who is behind, and why if the message does not say.
pub fn laggards(view: &View, message: &str) -> String {
    let Some(reconciled) = view.reconciled().filter(|condition| condition.generation >= view.generation)
    else {
        return String::new();
    };
    let first = &view.waiting_for[..view.waiting_for.len().min(NAMED)];
    let behind =
        view.progress.map_or(0, |progress| progress.total.saturating_sub(progress.acked + progress.rejected));
    let are_named = first.iter().all(|proxy| message.contains(proxy));
    let who = if are_named { String::new() } else { format!(" Behind: {}.", text::names(first, behind)) };
    match behind {
        0 => who,
        _ if view.deleted || Reason::parse(reconciled.reason) != Some(Reason::Propagating) => who,
        1 => who + " It has not ACKed this generation.",
        _ => who + " They have not ACKed this generation.",
    }
}
