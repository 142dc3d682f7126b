//! An object's rollout as the HTTP API and `rollcall status` give it.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::model::{
    object::{Kind, Meta},
    status,
    status::{
        PASSED_VALIDATION, Progress, RECONCILED, Reason, Rejection, Status, message, ownership::find_ours,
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
    /// `None` while some proxies may be missing from the total.
    pub progress: Option<Progress>,
    /// How many proxies may still use earlier config on a draining listener. Only a server knows that, and only while
    /// `progress` is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub draining: Option<u64>,
    /// Every proxy that counts has this generation or a later one, though not all have the present one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reached_generation: Option<i64>,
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
#[expect(clippy::struct_excessive_bools, reason = "they are fields of the API")]
pub struct ProxyView {
    /// The server has a proxy of this name.
    pub known: bool,
    /// It is connected, and the object concerns it.
    pub counts: bool,
    pub up_to_date: bool,
    /// One of its draining listeners may still use earlier config.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub draining: bool,
    /// It has this generation or a later one, though not the present one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reached_generation: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// One of our conditions, read leniently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition<'a> {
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
        let reconciled = find_ours(status.conditions(), RECONCILED);
        let in_message =
            reconciled.and_then(|condition| message::parse_count(condition["message"].as_str()?));
        // The fields may be left from an earlier generation, or in another's schema mean something else.
        let generation = reconciled.and_then(status::observed_generation);
        let in_fields = read::<Option<Progress>>(status.field("progress")).filter(|progress| {
            generation.is_some_and(|generation| *status.field("observedGeneration") == generation)
                && in_message.is_some_and(|condition| {
                    (condition.acked, condition.total) == (progress.acked, progress.total)
                })
        });
        let field = |name| if in_fields.is_some() { status.field(name) } else { &Value::Null };
        Self {
            kind: meta.name.kind.name.to_owned(),
            namespace: meta.name.namespace.clone(),
            name: meta.name.name.clone(),
            uid: meta.uid.clone(),
            generation: meta.generation,
            progress: in_fields.or(in_message),
            reached_generation: status.reached_generation().filter(|reached| *reached < meta.generation),
            conditions: status.conditions().to_vec(),
            waiting_for: read(field("waitingFor")),
            rejections: read(field("rejections")),
            ..Self::default()
        }
    }

    /// False for a kind that gets no `Reconciled`.
    pub fn is_pushed(&self) -> bool {
        Kind::find(&self.kind).is_none_or(|kind| kind.pushed)
    }

    pub fn reconciled(&self) -> Option<Condition<'_>> {
        self.condition(RECONCILED)
    }

    pub fn validation(&self) -> Option<Condition<'_>> {
        self.condition(PASSED_VALIDATION)
    }

    fn condition(&self, ty: &str) -> Option<Condition<'_>> {
        let condition = find_ours(&self.conditions, ty)?;
        let text = |field| condition[field].as_str().unwrap_or_default();
        let generation = status::observed_generation(condition).unwrap_or(0);
        Some(Condition {
            status: text("status"),
            reason: text("reason"),
            message: text("message"),
            generation,
        })
    }

    /// This view without the conditions about earlier generations, so that nobody pairs an old True with the new
    /// generation.
    #[must_use]
    pub fn current(mut self) -> Self {
        let generation = self.generation;
        if !self.is_pushed() {
            self.conditions.retain(|c| status::observed_generation(c).is_none_or(|g| g >= generation));
        } else if self.reconciled().is_none_or(|condition| condition.generation < generation) {
            self.conditions.retain(|c| {
                c["type"] != RECONCILED && status::observed_generation(c).is_none_or(|g| g >= generation)
            });
            self.conditions.push(json!({
                "type": RECONCILED,
                "status": Reason::Settling.status(),
                "reason": Reason::Settling.as_str(),
                "message": "No status has been written for this generation yet.",
                "observedGeneration": generation,
            }));
            (self.progress, self.draining, self.waiting_for, self.rejections) = Default::default();
        }
        self
    }
}
