//! Objects as the live page shows them. These replies change with the page, and are not for others to use.

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use axum::{Json, extract::State};
use serde::Serialize;

use super::{
    Api, Failure,
    listing::{Listing, Paging},
    objects::{Address, missing},
};
use crate::{
    engine::{history::Curve, query::Summary},
    model::object::Name,
    rollout::ledger::{AckState, query},
};

/// How many different errors are given, and how many proxies are named for each.
const ERRORS: usize = 10;
const NAMED: usize = 12;

/// What a filter finds an object by.
pub(super) fn describe(name: &Name, state: &str, text: &mut String) {
    text.extend([name.kind.name, " ", name.kind.plural, " ", &name.namespace, "/", &name.name, " ", state]);
}

pub(super) fn order(name: &Name) -> impl Ord {
    (&name.namespace, &name.name, name.kind)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Objects {
    #[serde(flatten)]
    listing: Listing<Summary>,
    unreadable_files: usize,
    /// Those of the first few.
    file_errors: Vec<String>,
}

pub(super) async fn list(State(api): State<Api>, paging: Paging) -> Result<Json<Objects>, Failure> {
    api.check_loaded()?;
    api.check_listed(None)?;
    Ok(Json(api.shared.read(|engine, now| {
        let listing = paging.select(
            engine.unordered_records().map(|(id, record)| (id, record, record.state())),
            |(_, record, (state, group)), text| {
                describe(&record.meta.name, state, text);
                text.extend([
                    " ",
                    group.label(),
                    " ",
                    record.validation().filter(|found| *found != "Valid").unwrap_or_default(),
                ]);
            },
            |(.., (_, group))| group.as_str(),
            |&(_, record, (_, group))| {
                (group, record.validation() != Some("Warnings"), order(&record.meta.name))
            },
        );
        Objects {
            listing: listing.map(|(id, record, _)| engine.summary(id, record, now)),
            unreadable_files: engine.unreadable_files().len(),
            file_errors: engine.unreadable_files().iter().take(ERRORS).cloned().collect(),
        }
    })))
}

#[derive(Serialize)]
pub(super) struct Rollouts {
    #[serde(flatten)]
    summary: Summary,
    history: Vec<Curve>,
    rejections: Vec<Rejection>,
    behind: Listing<Laggard>,
}

/// One error, and who gave it.
#[derive(Serialize)]
struct Rejection {
    error: Arc<str>,
    count: usize,
    proxies: Vec<Arc<str>>,
}

#[derive(Serialize)]
struct Laggard {
    id: Arc<str>,
    state: query::State,
    error: Option<String>,
}

pub(super) async fn one(
    State(api): State<Api>,
    address: Address,
    paging: Paging,
) -> Result<Json<Rollouts>, Failure> {
    let name = api.resolve(address)?;
    let read = api.shared.read(|engine, now| {
        let id = engine.find(&name)?;
        let record = engine.record(id)?;
        let summary = engine.summary(id, record, now);
        let laggards = if summary.progress.is_some() { engine.ledger().laggards(id) } else { Vec::new() };
        Some((summary, record.curves(now), laggards))
    });
    let (summary, history, laggards) = read.ok_or_else(|| missing(&name))?;
    let behind = paging.select(
        laggards.iter().map(|(id, ack_state)| (query::State::from(ack_state), id, ack_state.text())),
        |(state, id, error), text| text.extend([id, " ", state.as_str(), " ", error.unwrap_or_default()]),
        |(state, ..)| state.as_str(),
        |&(state, id, _)| (state, id),
    );
    let behind =
        behind.map(|(state, id, error)| Laggard { id: id.clone(), state, error: error.map(str::to_owned) });
    Ok(Json(Rollouts { summary, history, rejections: rejections(&laggards), behind }))
}

/// The commonest errors first.
fn rejections(laggards: &[(Arc<str>, AckState)]) -> Vec<Rejection> {
    let mut by_error: HashMap<_, Vec<_>> = HashMap::new();
    for (proxy, ack_state) in laggards {
        if let AckState::Rejected(error) = ack_state {
            by_error.entry(error).or_default().push(proxy);
        }
    }
    let mut errors: Vec<_> = by_error.into_iter().collect();
    errors.sort_unstable_by_key(|(error, proxies)| (Reverse(proxies.len()), *error));
    let rejection = |(error, mut proxies): (&Arc<str>, Vec<&Arc<str>>)| {
        proxies.sort_unstable();
        let named = proxies.iter().take(NAMED).map(|proxy| Arc::clone(proxy)).collect();
        Rejection { error: error.clone(), count: proxies.len(), proxies: named }
    };
    errors.into_iter().take(ERRORS).map(rejection).collect()
}
