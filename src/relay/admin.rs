//! Reads Envoy Gateway's admin port. It never asks for secrets.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context as _, ensure};

use super::shared::Shared;
use crate::{
    logging::{Outage, describe},
    model::gateway_kinds::KINDS,
    server::plain_http::{PlainHttp, is_refused},
    sources::relay::{
        ReadError,
        admin::{Listing, controller_name},
    },
};

/// 5,000 routes take about a twentieth of this.
const MAX_REPLY: usize = 64 << 20;
const TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(500);

pub(super) struct Admin {
    url: String,
    http: PlainHttp,
    outage: Outage,
}

impl Admin {
    pub(super) fn new(url: String) -> Self {
        Self { url, http: PlainHttp::new(), outage: Outage::new("reading Envoy Gateway's admin port") }
    }

    /// Returns the name of Envoy Gateway's controller once it can be read, and tells the relay of each try.
    pub(super) async fn await_controller(&self, shared: &Shared) -> String {
        loop {
            let name = self.noted(self.read("/api/server_info", controller_name).await);
            shared.update(|relay, _| relay.handle_controller(name.clone()));
            match name {
                Ok(name) => return name,
                Err(_) => tokio::time::sleep(RETRY).await,
            }
        }
    }

    pub(super) async fn list(&self, kinds: &BTreeSet<String>) -> Result<Listing, ReadError> {
        let read = async {
            let mut listing = Listing::default();
            for kind in kinds {
                ensure!(
                    KINDS.iter().any(|it| it.name.to_lowercase() == *kind),
                    "this relay does not know the kind {kind:?}"
                );
                self.read(&format!("/api/config_dump?resource={kind}"), |reply| listing.add(reply)).await?;
            }
            Ok(listing)
        };
        self.noted(read.await)
    }

    async fn read<T>(
        &self,
        path: &str,
        parse: impl FnOnce(&[u8]) -> serde_json::Result<T>,
    ) -> anyhow::Result<T> {
        let read = async {
            let reply =
                tokio::time::timeout(TIMEOUT, self.http.get(&format!("{}{path}", self.url), MAX_REPLY)).await;
            let (status, reply) = reply.context("no answer in time")??;
            ensure!(status.is_success(), "it answered {status}");
            parse(&reply).context("the reply has an unknown shape")
        };
        read.await.with_context(|| path.to_owned())
    }

    fn noted<T>(&self, result: anyhow::Result<T>) -> Result<T, ReadError> {
        self.outage
            .note_and_map(result, |error| ReadError { cause: describe(error), is_refused: is_refused(error) })
    }
}
