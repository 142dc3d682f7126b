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
    ads,
    engine::{Engine, query::Identity},
    ledger::{
        query::{self, Summary},
        roll::Roll,
    },
    replica, text,
    verdict::NAMED_PROXIES,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// Which replica happens to lead says nothing about a proxy.
fn public(source: &str) -> &str {
    if source == replica::SOURCE { ads::SOURCE } else { source }
}

fn with_public_sources(summary: Summary) -> Summary {
    let sources: BTreeSet<_> = summary.sources.iter().map(|source| public(source).to_owned()).collect();
    Summary { sources: sources.into_iter().collect(), ..summary }
}

pub(super) async fn list(State(api): State<Api>, paging: Paging) -> Result<Json<Proxies>, Failure> {
    api.check_loaded()?;
    api.check_listed(None)?;
    let snapshot = api.hub.read(|engine, _| engine.ledger.snapshot());
    // With no limit, this counts all that the whole fleet lacks.
    let count = tokio::task::spawn_blocking(move || {
        let roll = Roll::new(snapshot);
        let listing = paging.select(
            roll.members(),
            |(state, proxy), text| {
                let gone = if proxy.is_connected() { "" } else { "disconnected" };
                let words = [proxy.id(), state.as_str(), gone].into_iter();
                text.extend(words.flat_map(|word| [word, " "]));
                text.extend(proxy.sources().flat_map(|source| [public(source), " "]));
            },
            |(state, _)| state.as_str(),
            |(state, proxy)| (*state, proxy.id()),
        );
        let Listing { items, offset, matched, groups } = listing;
        let items = roll.summaries(&items).into_iter().map(with_public_sources).collect();
        Proxies { listing: Listing { items, offset, matched, groups }, unsettled: roll.unsettled }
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
    api.hub.read(|engine, _| match &mut engine.ledger.proxies_called(&id)[..] {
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
    let (summary, holdings) = engine.ledger.holdings(id)?;
    let objects = paging.select(
        holdings.iter().filter_map(|held| Some((held, engine.record(held.object)?))),
        |(held, record), text| describe(&record.meta.name, held.state.as_str(), text),
        |(held, _)| held.state.as_str(),
        |&(held, record)| (held.state, order(&record.meta.name), held.object),
    );
    let objects = objects.map(|(held, record)| {
        let deleted = record.deleted.then_some("It is deleted, and the proxy has yet to drop it.");
        Holding {
            object: record.identity(),
            state: held.state,
            message: held.standing.text().or(deleted).map(str::to_owned),
        }
    });
    Some(Proxy { summary: with_public_sources(summary), objects, unsettled: engine.ledger.unsettled() })
}
