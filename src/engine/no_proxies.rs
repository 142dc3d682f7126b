//! Why an object reaches no proxy. That can change while its count stays 0/0, so it is reviewed as proxies come and go.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::Engine;
use crate::{
    model::{object::SECRET, source::Source},
    replication,
    rollout::ledger::ObjectId,
    sources::ads,
};

const REVIEW_AFTER: Duration = Duration::from_secs(1);
/// A review tries each object's selector on its namespace's proxies, so more objects are reviewed less often.
const DELAY_PER_OBJECT: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct NoProxies {
    /// The cause that each such object's verdict gives.
    causes: BTreeMap<ObjectId, String>,
    reviewed_turnover: u64,
    pub(super) deadline: Option<Instant>,
}

impl NoProxies {
    pub(super) fn set(&mut self, id: ObjectId, cause: Option<String>) {
        match cause {
            Some(cause) => self.causes.insert(id, cause),
            None => self.causes.remove(&id),
        };
    }
}

impl Engine {
    pub(super) fn why_no_proxies(&self, id: ObjectId) -> Option<String> {
        let name = &self.objects.get(id).filter(|record| !record.deleted)?.meta.name;
        let namespace = Some(&*name.namespace).filter(|it| *it != self.ads.settings().root_namespace);
        let has_proxies =
            [ads::SOURCE, replication::SOURCE].iter().any(|it| self.ledger.has_streams(it, namespace));
        let cause = match (name.kind.source, namespace) {
            (Source::Istio, _) => "No istiod has a proxy for it.",
            (Source::GatewayApi, _) => "Its parents have no proxies.",
            (Source::Report, _) => "No reporter has a proxy that gets it.",
            (Source::Ads, Some(it)) if !has_proxies => {
                return Some(format!("No proxy of namespace {it} is connected."));
            }
            (Source::Ads, None) if !has_proxies => "No proxy is connected.",
            _ if *name.kind == SECRET => "No proxy asks for it under a name that secretsFrom gives it.",
            _ if self.ads.selects_some_stream(id) => {
                "None of the proxies that it selects asks for its resources."
            }
            // Other replicas do not share their proxies' labels, so this cannot say that none matches.
            _ => "The selector matches no proxy that asks for its resources.",
        };
        Some(cause.to_owned())
    }

    pub(super) fn review_no_proxies(&mut self, now: Instant) {
        let (turnover, idle) = (self.ledger.turnover(), &mut self.no_proxies);
        if idle.causes.is_empty() {
            (idle.reviewed_turnover, idle.deadline) = (turnover, None);
        } else if idle.deadline.take_if(|at| *at <= now).is_some() {
            idle.reviewed_turnover = turnover;
            let causes = std::mem::take(&mut idle.causes);
            for (id, cause) in causes {
                if self.why_no_proxies(id).as_ref() == Some(&cause) {
                    self.no_proxies.set(id, Some(cause));
                } else if self.objects.get(id).is_some() {
                    self.objects.stale.insert(id);
                }
            }
        } else if idle.reviewed_turnover != turnover {
            let delay = DELAY_PER_OBJECT * u32::try_from(idle.causes.len()).unwrap_or(u32::MAX);
            idle.deadline.get_or_insert(now + REVIEW_AFTER + delay);
        }
    }
}
