//! Proxies of every source, and what each lacks.

use std::collections::BTreeSet;

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use serde::{Deserialize, Serialize};

use super::{
    Api, Failure,
    listing::{Listing, Paging},
    rollouts::{describe, order},
    unavailable,
};
use crate::{
    engine::{Engine, query::Identity},
    model::text,
    replication,
    rollout::{
        ledger::{AckState, fleet::FleetSnapshot, query, query::Summary},
        verdict::NAMED_PROXIES,
    },
    sources::ads,
};

/// The longest id in a message, in bytes.
const ID_LIMIT: usize = 600;

#[derive(Serialize, Deserialize)]
pub struct Proxies {
    #[serde(flatten)]
    pub listing: Listing<Summary>,
    /// The number of objects of which it is not known who lacks them.
    pub unsettled: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Proxy {
    #[serde(flatten)]
    pub summary: Summary,
    pub objects: Listing<Holding>,
    pub unsettled: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Holding {
    #[serde(flatten)]
    pub object: Identity,
    pub state: query::State,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub draining: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// The source's name for users. A proxy on another replica is shown like one on the leader.
fn public(source: &str) -> &str {
    if source == replication::SOURCE { ads::SOURCE } else { source }
}

fn with_public_sources(summary: Summary) -> Summary {
    let sources: BTreeSet<_> = summary.sources.iter().map(|source| public(source).to_owned()).collect();
    Summary { sources: sources.into_iter().collect(), ..summary }
}

pub(super) async fn list(State(api): State<Api>, paging: Paging) -> Result<Json<Proxies>, Failure> {
    api.check_loaded()?;
    api.check_listed(None)?;
    let snapshot = api.shared.read(|engine, _| engine.ledger().snapshot());
    // With no limit, this counts all that the whole fleet lacks.
    let count = tokio::task::spawn_blocking(move || {
        let fleet = FleetSnapshot::new(snapshot);
        let drains = fleet.drain_test();
        let listing = paging.select(
            fleet.members(),
            |(state, proxy), text| {
                let gone = if proxy.is_connected() { "" } else { "disconnected" };
                let draining = if drains(*proxy) { "draining" } else { "" };
                let label = if *state == query::State::Rejected { "rejecting" } else { "" };
                let words = [proxy.id(), state.as_str(), label, gone, draining].into_iter();
                text.extend(words.flat_map(|word| [word, " "]));
                text.extend(proxy.sources().flat_map(|source| [public(source), " "]));
            },
            |(state, _)| state.as_str(),
            |(state, proxy)| (*state, proxy.id()),
        );
        let Listing { items, offset, matched, groups } = listing;
        let items = fleet.summaries(&items).into_iter().map(with_public_sources).collect();
        Proxies { listing: Listing { items, offset, matched, groups }, unsettled: fleet.unsettled }
    });
    count.await.map(Json).map_err(|_| unavailable("the server is stopping"))
}

pub(super) async fn one(
    State(api): State<Api>,
    Path(id): Path<String>,
    paging: Paging,
) -> Result<Json<Proxy>, Failure> {
    api.check_loaded()?;
    api.check_listed(None)?;
    let shown = text::line(&id, ID_LIMIT);
    let missing = || Failure(StatusCode::NOT_FOUND, "NoSuchProxy", format!("no proxy {shown} is connected"));
    api.shared.read(|engine, _| match &mut engine.ledger().proxies_called(&id, None)[..] {
        [] => Err(missing()),
        [id] => proxy(engine, id, &paging).map(Json).ok_or_else(missing),
        several => {
            several.sort_unstable();
            let first: Vec<_> =
                several.iter().take(NAMED_PROXIES).map(|id| text::line(id, ID_LIMIT)).collect();
            let names = text::names(&first, several.len() as u64);
            Err(Failure(
                StatusCode::CONFLICT,
                "Ambiguous",
                format!("{shown} may mean {names}: add its namespace"),
            ))
        }
    })
}

fn proxy(engine: &Engine, id: &str, paging: &Paging) -> Option<Proxy> {
    let (summary, holdings) = engine.ledger().holdings(id)?;
    let objects = paging.select(
        holdings.iter().filter_map(|held| Some((held, engine.record(held.object)?))),
        |(held, record), text| describe(&record.meta.name, held.state.as_str(), text),
        |(held, _)| held.state.as_str(),
        |&(held, record)| (held.state, order(&record.meta.name), held.object),
    );
    let objects = objects.map(|(held, record)| {
        let draining = held.ack_state == AckState::Draining;
        let note = match (record.deleted, draining) {
            _ if held.state == query::State::Invalid => {
                Some("This generation is invalid. The proxy keeps the last good one, if there is one.")
            }
            (true, true) => Some("It is deleted, and a draining listener may still use it."),
            (true, false) => Some("It is deleted, and the proxy has yet to drop it."),
            (false, true) => Some("A draining listener may still use earlier config."),
            (false, false) => None,
        };
        Holding {
            object: record.identity(),
            state: held.state,
            draining,
            message: held.ack_state.text().or(note).map(str::to_owned),
        }
    });
    Some(Proxy { summary: with_public_sources(summary), objects, unsettled: engine.ledger().unsettled() })
}
