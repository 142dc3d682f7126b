//! How far a stream is with its opening requests, and whether its proxy arrived with config.

use std::{
    hash::{Hash, Hasher},
    time::{Duration, Instant},
};

/// The time within which a client's opening requests are assumed to arrive.
const OPENING: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Stage {
    /// The server has yet to read its opening requests. It counts meanwhile, however long that takes.
    Queued,
    Opening,
    /// An Envoy that has asked for only one of clusters and listeners. It asks for listeners once
    /// its clusters are ready, and on reconnecting leaves out clusters while any is warming.
    Warming,
    Introduced,
}

/// When the stream's first and last requests were read. No cached step reads these, so they are left out of the hash.
#[derive(Clone, Copy)]
pub(super) struct Moments {
    opened: Instant,
    heard: Instant,
}

impl Hash for Moments {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

#[derive(Clone, Hash)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub(super) struct Startup {
    pub(super) moments: Moments,
    /// How long an Envoy may stay `Warming`.
    warm_up: Duration,
    stage: Stage,
    /// The proxy arrived with config from an earlier stream.
    pub(super) resumed: bool,
    /// Some of that is not what this server would have given it.
    pub(super) has_unknown_config: bool,
    /// Its last stream ended with something unanswered, which it may have and not declare.
    pub(super) was_interrupted: bool,
    /// All of the proxy's listeners and routes are versions that this server knows.
    pub(super) caught_up: bool,
}

impl Startup {
    pub(super) fn new(patience: Duration, now: Instant) -> Self {
        Self {
            moments: Moments { opened: now, heard: now },
            // This is well below the patience, after which a new proxy that is still pending turns True to False.
            warm_up: patience * 2 / 3,
            stage: Stage::Queued,
            resumed: false,
            has_unknown_config: false,
            was_interrupted: false,
            caught_up: false,
        }
    }

    pub(super) fn hear(&mut self, now: Instant) {
        self.moments.heard = now;
        if self.stage == Stage::Queued {
            (self.stage, self.moments.opened) = (Stage::Opening, now);
        }
    }

    /// A stream that has made all its opening requests stays so.
    pub(super) fn queue(&mut self) {
        if self.stage != Stage::Introduced {
            self.stage = Stage::Queued;
        }
    }

    /// Returns true when the stream is first assumed to have made all its opening requests. `may_ask_more` is set for
    /// an Envoy that has not asked for both clusters and listeners.
    pub(super) fn tick(&mut self, may_ask_more: bool, has_answered: bool, now: Instant) -> bool {
        if self.stage == Stage::Opening && now >= self.moments.opened + OPENING {
            // Endpoints that a warming cluster waits for are sent only now, however late this tick is.
            (self.stage, self.moments.heard) = (Stage::Warming, now);
        }
        let is_waiting = may_ask_more && self.deadline(has_answered).is_none_or(|until| now < until);
        let ends = self.stage == Stage::Warming && !is_waiting;
        if ends {
            self.stage = Stage::Introduced;
        }
        ends
    }

    /// When the present stage ends. An Envoy that owes an answer is still starting.
    pub(super) fn deadline(&self, has_answered: bool) -> Option<Instant> {
        let Moments { opened, heard } = self.moments;
        match self.stage {
            Stage::Opening => Some(opened + OPENING),
            Stage::Warming => has_answered.then(|| (opened + self.warm_up).max(heard + OPENING)),
            Stage::Queued | Stage::Introduced => None,
        }
    }

    pub(super) fn is_opening(&self) -> bool {
        matches!(self.stage, Stage::Queued | Stage::Opening)
    }

    pub(super) fn is_introduced(&self) -> bool {
        self.stage == Stage::Introduced
    }

    /// Whether the proxy may be routing to any cluster, because its listeners or routes are not known yet.
    pub(super) fn has_unknown_routing(&self) -> bool {
        self.resumed && !self.caught_up
    }
}
