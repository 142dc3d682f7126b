//! What replicas tell each other about which generations their proxies accepted or held up.

use std::{collections::BTreeMap, mem, sync::Arc};

use super::{Replicas, Role};
use crate::{
    model::{proto::replica as wire, resource::Digest},
    rollout::ledger::ObjectId,
    sources::ads::Mark,
};

/// Marks of objects that our watch never shows would pile up. Beyond this many, all are dropped.
const MAX_WAITING: usize = 10_000;

/// Other replicas' marks, by UID, generation and replica. They wait here until our own watch has shown that generation.
#[derive(Default)]
pub(super) struct Heard {
    waiting: BTreeMap<(String, i64, Arc<str>), Mark>,
    /// Some of them may be ready to apply.
    pub(super) needs_review: bool,
}

impl Heard {
    pub(super) fn add(&mut self, replica: &str, marks: Vec<wire::Mark>) {
        if self.waiting.len() > MAX_WAITING {
            self.waiting.clear();
        }
        for wire::Mark { uid, generation, spec_digest, accepted, held_up, selects } in marks {
            let mark =
                Mark { generation, spec_digest: Digest::parse(&spec_digest), accepted, held_up, selects };
            self.waiting.insert((uid, generation, replica.into()), mark);
            self.needs_review = true;
        }
    }
}

pub(super) fn encode(uid: &str, marks: &[Mark]) -> Vec<wire::Mark> {
    let encode = |mark: &Mark| wire::Mark {
        uid: uid.to_owned(),
        generation: mark.generation,
        spec_digest: mark.spec_digest.to_string(),
        accepted: mark.accepted,
        held_up: mark.held_up,
        selects: mark.selects,
    };
    marks.iter().map(encode).collect()
}

impl Replicas {
    pub fn announce_marks(&mut self, id: ObjectId, marks: Vec<Mark>) {
        let Some(config) = self.configs.set_marks(id, marks) else { return };
        match &mut self.role {
            Role::Following(None) => {}
            Role::Following(Some(follower)) => follower.note_marks(id),
            Role::Leading(leader) => leader.announce_marks(config),
        }
    }

    pub fn take_heard_marks(&mut self) -> Vec<(ObjectId, Arc<str>, Mark)> {
        let mut ready = Vec::new();
        if mem::take(&mut self.heard.needs_review) {
            self.heard.waiting.retain(|(uid, generation, replica), mark| {
                let seen = self.configs.find(uid).filter(|(_, config)| config.generation >= *generation);
                ready.extend(seen.map(|(id, _)| (id, replica.clone(), *mark)));
                seen.is_none()
            });
        }
        ready
    }
}
