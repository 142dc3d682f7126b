//! The observer's share of a Gateway API object, which may have proxies under Envoy Gateway too.
//!
//! The observer reports its proxies to the ledger as for any object. But only the Gateway API source may say that the
//! object has a count, or is done.

use std::{mem, time::Instant};

use super::{Edit, Observer};
use crate::{
    model::{object::Name, source::Source},
    rollout::ledger::{Ledger, ObjectId, UnknownReason},
    sources::istio::reach::Spec,
};

/// What the Gateway API source asks of the observer.
#[derive(Clone, Debug)]
pub enum Request {
    Follow {
        edit: Box<Edit>,
        /// What every version since the last True has reached, or `None` if that is not known.
        reach: Option<Box<Spec>>,
    },
    Forget(Name),
}

/// How far Istio's proxies have got with a generation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Share {
    Unknown(UnknownReason),
    Counting,
    /// With the number of proxies.
    Done(u64),
    /// Every proxy has this generation or a later one.
    Reached,
}

impl Observer {
    /// Takes a request of the Gateway API source.
    pub fn handle_request(&mut self, ledger: &mut Ledger, id: ObjectId, request: Request, now: Instant) {
        match request {
            Request::Follow { edit, reach } => {
                match reach {
                    Some(spec) => self.handle_spec(&edit.name, Some(*spec), now),
                    None => self.handle_unseen_versions(&edit.name, now),
                }
                // The request has all earlier versions, so the index need keep none once this one is done.
                self.handle_spec(&edit.name, None, now);
                self.handle_edit(ledger, id, *edit, now);
            }
            Request::Forget(name) => {
                self.forget(id);
                self.handle_spec(&name, None, now);
            }
        }
    }

    /// What the last [`Observer::advance`] found of each such object, with the generation.
    pub fn take_shares(&mut self) -> Vec<(ObjectId, i64, Share)> {
        mem::take(&mut self.shares)
    }
}

/// Where the conclusions about one object go.
pub(super) struct Conclusions<'a> {
    pub(super) ledger: &'a mut Ledger,
    pub(super) shares: &'a mut Vec<(ObjectId, i64, Share)>,
}

impl Conclusions<'_> {
    pub(super) fn tell(&mut self, (id, name): (ObjectId, &Name), generation: i64, share: Share) {
        match share {
            _ if name.kind.source == Source::GatewayApi => self.shares.push((id, generation, share)),
            Share::Unknown(why) => self.ledger.set_unknown(id, Some(why)),
            Share::Counting => self.ledger.set_unknown(id, None),
            Share::Done(total) => self.ledger.freeze(id, total),
            Share::Reached => self.ledger.mark_reached(id, generation),
        }
    }
}
