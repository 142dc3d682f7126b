//! A copy of the registry, for the API.

use std::sync::Arc;

use super::{ProxyIndex, ProxyRegistry, Stream};
use crate::rollout::ledger::StreamId;

/// One stream of a proxy.
pub(in crate::rollout::ledger) struct StreamInfo {
    pub(in crate::rollout::ledger) name: Arc<str>,
    pub(in crate::rollout::ledger) proxy: ProxyIndex,
    pub(in crate::rollout::ledger) stream: StreamId,
    pub(in crate::rollout::ledger) source: &'static str,
    pub(in crate::rollout::ledger) live: bool,
}

impl ProxyRegistry {
    pub(in crate::rollout::ledger) fn stream_infos(&self) -> Vec<StreamInfo> {
        self.streams.iter().map(|(id, stream)| self.info(*id, stream)).collect()
    }

    pub(in crate::rollout::ledger) fn stream_infos_of(&self, proxy: ProxyIndex) -> Vec<StreamInfo> {
        self.streams_of(proxy).iter().map(|id| self.info(*id, &self.streams[id])).collect()
    }

    pub(in crate::rollout::ledger) fn has_streams(&self, source: &str, namespace: Option<&str>) -> bool {
        let counts = self.namespaces.get(source);
        counts.is_some_and(|counts| namespace.map_or(!counts.is_empty(), |it| counts.contains_key(it)))
    }

    pub(in crate::rollout::ledger) fn turnover(&self) -> u64 {
        self.turnover
    }

    pub(in crate::rollout::ledger) fn names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.indexes.keys()
    }

    pub(in crate::rollout::ledger) fn shared_name(&self, proxy: ProxyIndex) -> Arc<str> {
        self.proxies[&proxy].name.clone()
    }

    fn info(&self, stream: StreamId, &Stream { proxy, source, live, .. }: &Stream) -> StreamInfo {
        StreamInfo { name: self.shared_name(proxy), proxy, stream, source, live }
    }
}
