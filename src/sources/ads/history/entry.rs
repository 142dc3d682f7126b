//! One valid generation, and whether proxies accepted it.

use std::{collections::BTreeSet, sync::Arc};

use crate::sources::ads::{LEADER, Mark, Marks, Revision, discarded::Discarded};

/// How many of the proxies that hold up a generation are remembered by name. The others report it again later.
const MAX_NAMED: usize = 16;

#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub(in crate::sources::ads) struct Entry {
    pub(in crate::sources::ads) revision: Arc<Revision>,
    pub(in crate::sources::ads) converged: bool,
    /// Some proxy has accepted all of it.
    pub(in crate::sources::ads) accepted: bool,
    /// This server's proxies that rejected this generation or are blocked from taking it, and have not accepted it
    /// since.
    held_up_by: BTreeSet<Arc<str>>,
    /// The replicas that have such proxies. [`LEADER`] stands for the leader, and for an earlier run.
    held_up_elsewhere: BTreeSet<Arc<str>>,
    /// It was read from the store, or the leader has reported on it.
    pub(super) is_known_to_leader: bool,
    /// Its selector has changed, and is not known to match any proxy.
    pub(in crate::sources::ads) selects_nobody: bool,
    /// The next generation took away something that other resources may name.
    pub(super) has_dropped: bool,
    /// The next generation made Envoy drain a listener that names something which the new one does not.
    pub(in crate::sources::ads) drains: bool,
}

impl Entry {
    pub(super) fn new(revision: Arc<Revision>, marks: Marks) -> Self {
        Self {
            revision,
            converged: marks.converged,
            accepted: marks.accepted || marks.converged,
            held_up_by: BTreeSet::new(),
            held_up_elsewhere: marks.held_up.then(|| LEADER.into()).into_iter().collect(),
            is_known_to_leader: marks != Marks::default(),
            selects_nobody: false,
            has_dropped: false,
            drains: false,
        }
    }

    pub(in crate::sources::ads) fn is_held_up(&self) -> bool {
        !(self.converged || self.held_up_elsewhere.is_empty() && self.held_up_by.is_empty())
    }

    pub(in crate::sources::ads) fn is_held_up_by(&self, proxy: &str) -> bool {
        self.held_up_by.contains(proxy)
    }

    /// Proxies have accepted it, and none has rejected it.
    pub(in crate::sources::ads) fn is_proven(&self) -> bool {
        self.accepted && !self.is_held_up()
    }

    /// Whether a proxy that arrives with config may have this generation.
    pub(in crate::sources::ads) fn may_be_running(&self) -> bool {
        !self.selects_nobody && (self.accepted || !self.is_held_up())
    }

    pub(super) fn into_discarded(self) -> Discarded {
        Discarded { revision: self.revision, accepted: self.accepted, object: None }
    }

    pub(super) fn marks(&self) -> Marks {
        Marks {
            converged: self.converged,
            accepted: self.accepted,
            held_up: self.is_held_up(),
            ..Marks::default()
        }
    }

    /// Records whether one proxy accepted or holds up this generation. Returns whether the generation's marks
    /// changed.
    pub(in crate::sources::ads) fn note(
        &mut self,
        proxy: &Arc<str>,
        is_accepted: bool,
        is_held_up: bool,
    ) -> bool {
        let before = (self.accepted, self.held_up_by.is_empty());
        self.accepted |= is_accepted;
        if is_held_up && !self.converged && self.held_up_by.len() < MAX_NAMED {
            self.held_up_by.insert(proxy.clone());
        } else if is_accepted && !is_held_up {
            self.held_up_by.remove(proxy);
        }
        before != (self.accepted, self.held_up_by.is_empty())
    }

    /// The mark to send to other replicas. A follower reports only on its own proxies, so that it does not echo the
    /// leader.
    pub(in crate::sources::ads) fn to_mark(&self, is_leading: bool) -> Mark {
        Mark {
            generation: self.revision.generation,
            spec_digest: self.revision.spec_digest,
            accepted: self.accepted,
            held_up: !self.held_up_by.is_empty() || (is_leading && !self.held_up_elsewhere.is_empty()),
            selects: !self.selects_nobody,
        }
    }

    /// Applies another replica's mark. Returns whether the generation's marks changed.
    pub(in crate::sources::ads) fn hear(&mut self, replica: &Arc<str>, mark: &Mark) -> bool {
        let before = (self.accepted, self.held_up_elsewhere.is_empty(), self.selects_nobody);
        self.accepted |= mark.accepted;
        self.is_known_to_leader |= &**replica == LEADER;
        self.selects_nobody &= !mark.selects;
        if !mark.held_up {
            self.held_up_elsewhere.remove(replica);
        } else if self.held_up_elsewhere.len() < MAX_NAMED {
            self.held_up_elsewhere.insert(replica.clone());
        }
        before != (self.accepted, self.held_up_elsewhere.is_empty(), self.selects_nobody)
    }
}
