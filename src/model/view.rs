//! An object's rollout as the HTTP API and `rollcall status` give it.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    ledger::{Progress, Rejection},
    object::{Kind, Meta},
    verdict::{
        Reason,
        conditions::{self, PASSED_VALIDATION, RECONCILED, Status},
    },
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct View {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub generation: i64,
    /// `None` while the total is not whole.
    pub progress: Option<Progress>,
    pub conditions: Vec<Value>,
    pub waiting_for: Vec<String>,
    pub rejections: Vec<Rejection>,
    /// The object is deleted, and some proxy has yet to drop it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
    /// Why what is served may not be what its file or the cluster says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_error: Option<String>,
    /// The proxy that was asked about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy: Option<ProxyView>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ProxyView {
    /// It is connected, and the object concerns it.
    pub counts: bool,
    pub up_to_date: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// One condition, read leniently.
#[derive(Clone, Copy, Debug)]
pub struct Said<'a> {
    pub status: &'a str,
    pub reason: &'a str,
    pub message: &'a str,
    pub generation: i64,
}

impl View {
    pub fn new(meta: &Meta, status: &Status) -> Self {
        fn read<T: DeserializeOwned + Default>(value: &Value) -> T {
            T::deserialize(value).unwrap_or_default()
        }
        Self {
            kind: meta.name.kind.name.to_owned(),
            namespace: meta.name.namespace.clone(),
            name: meta.name.name.clone(),
            uid: meta.uid.clone(),
            generation: meta.generation,
            progress: read::<Option<_>>(status.field("progress"))
                // In another's schema the field may mean something else, or have been pruned in part.
                .filter(|progress: &Progress| {
                    !meta.name.kind.reported || *status.field("proxies") == progress.to_string()
                })
                .or_else(|| count_in(conditions::find(status.conditions(), RECONCILED)?)),
            conditions: status.conditions().to_vec(),
            waiting_for: read(status.field("waitingFor")),
            rejections: read(status.field("rejections")),
            ..Self::default()
        }
    }

    /// False for a kind that gets no `Reconciled`.
    pub fn is_pushed(&self) -> bool {
        Kind::find(&self.kind).is_none_or(|kind| kind.pushed)
    }

    pub fn reconciled(&self) -> Option<Said<'_>> {
        self.said(RECONCILED)
    }

    pub fn validation(&self) -> Option<Said<'_>> {
        self.said(PASSED_VALIDATION)
    }

    fn said(&self, ty: &str) -> Option<Said<'_>> {
        let condition = conditions::find(&self.conditions, ty)?;
        let text = |field| condition[field].as_str().unwrap_or_default();
        let generation = conditions::observed_generation(condition).unwrap_or(0);
        Some(Said { status: text("status"), reason: text("reason"), message: text("message"), generation })
    }

    /// This view without what was said of earlier generations, so that nobody pairs an old True
    /// with the new one.
    #[must_use]
    pub fn current(mut self) -> Self {
        let generation = self.generation;
        if !self.is_pushed() {
            self.conditions.retain(|c| conditions::observed_generation(c).is_none_or(|g| g >= generation));
        } else if self.reconciled().is_none_or(|said| said.generation < generation) {
            self.conditions.retain(|c| {
                c["type"] != RECONCILED && conditions::observed_generation(c).is_none_or(|g| g >= generation)
            });
            self.conditions.push(json!({
                "type": RECONCILED,
                "status": Reason::Settling.status(),
                "reason": Reason::Settling.as_str(),
                "message": "No status has been written for this generation yet.",
                "observedGeneration": generation,
            }));
            (self.progress, self.waiting_for, self.rejections) = Default::default();
        }
        self
    }
}

/// A status that is not ours as a whole has the figures only in the message of `Reconciled`.
fn count_in(reconciled: &Value) -> Option<Progress> {
    let (count, rest) = reconciled["message"].as_str()?.split_once(" proxies up to date.")?;
    let (acked, total) = count.split_once('/')?;
    let rejected = rest.strip_prefix(" Rejected by ").map_or(0, |rest| {
        let who = rest.split_once(": ").map_or(rest, |(who, _)| who);
        let more = who.strip_suffix(" more").and_then(|who| who.rsplit_once(" and ")?.1.parse().ok());
        more.unwrap_or(0_u64).saturating_add(1)
    });
    Some(Progress { acked: acked.parse().ok()?, total: total.parse().ok()?, rejected })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_figures_are_read_from_a_message_whatever_the_proxy_put_in_it() {
        let count =
            |message: &str| count_in(&json!({"message": message})).map(|p| (p.acked, p.total, p.rejected));
        assert_eq!(count("3/4 proxies up to date. Waiting for a and 7 more."), Some((3, 4, 0)));
        assert_eq!(count("3/4 proxies up to date. Rejected by shop/a: this and 9 more"), Some((3, 4, 1)));
        assert_eq!(count("1/4 proxies up to date. Rejected by shop/a and 2 more: no"), Some((1, 4, 3)));
        assert_eq!(count("Cannot read istiod: 4/4 proxies up to date."), None);
    }
}
