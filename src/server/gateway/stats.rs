//! Reads from each proxy's stats port whether a listener is warming.

use std::{net::SocketAddr, time::Duration};

use futures::{StreamExt, stream};
use http::StatusCode;

use crate::{
    server::{
        plain_http::{PlainHttp, is_refused},
        shared_engine::SharedEngine,
    },
    sources::gateway::warming::{STATS_PATH, Stats},
};

const TIMEOUT: Duration = Duration::from_secs(2);
const PARALLEL_READS: usize = 256;
/// The reply is two lines.
const MAX_REPLY: usize = 64 << 10;

/// It never returns.
pub(super) async fn run(shared: &SharedEngine) {
    let http = &PlainHttp::new();
    let wanted = stream::repeat(()).then(async |()| {
        shared.stats_wanted.notified().await;
        stream::iter(shared.update(|engine, _| engine.gateway_api_mut().take_stats_to_read()))
    });
    let reads = wanted.flatten().map(async |(proxy, address)| (proxy, read(http, address).await));
    let mut batches = reads.buffer_unordered(PARALLEL_READS).ready_chunks(PARALLEL_READS).boxed();
    while let Some(batch) = batches.next().await {
        shared.update(|engine, now| {
            for (proxy, stats) in batch {
                engine.gateway_api_mut().handle_stats(proxy, stats, now);
            }
        });
    }
}

async fn read(http: &PlainHttp, address: SocketAddr) -> Stats {
    match tokio::time::timeout(TIMEOUT, http.get(&format!("http://{address}{STATS_PATH}"), MAX_REPLY)).await {
        Ok(Ok((StatusCode::OK, reply))) => Stats::parse(&String::from_utf8_lossy(&reply)),
        Ok(Ok((StatusCode::NOT_FOUND, _))) => Stats::Hidden,
        Ok(Err(error)) if is_refused(&error) => Stats::Hidden,
        _ => Stats::Unanswered,
    }
}
