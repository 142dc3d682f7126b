//! One proxy's side of a stream. It asks as Envoy does, ACKs a response only once all of it has arrived, and fails the
//! run if that is not what the workload calls for.

use std::mem;

use bytes::Bytes;
use envoy_types::pb::{
    envoy::{
        config::core::v3::Node,
        service::discovery::v3::{DeltaDiscoveryRequest, DiscoveryRequest},
    },
    google::protobuf::{Struct, Value, value::Kind},
};
use prost::Message as _;
use rollcall::model::resource::{
    Protocol, ResourceType,
    ResourceType::{Cluster, Endpoints, Listener, Routes},
};

use crate::{
    http2::Connection,
    response::Response,
    workload::{EDGE, NEIGHBOUR, World},
};

/// `resource_names` in state-of-the-world, and `resource_names_subscribe` in delta.
const NAMES: u32 = 3;
/// Each unanswered push doubles the wait for the next, so more would take over a minute.
const MAX_UNANSWERED: usize = 6;

#[derive(Default)]
struct Subscription {
    /// Encoded, in an order of this proxy's own.
    names: Vec<u8>,
    version: String,
    /// In delta, what this stream has been sent until that is all. A server that has waited a second for an answer
    /// repeats some.
    received: ahash::HashMap<u64, Bytes>,
    /// In a delta mesh, what the next stream declares.
    declared: Vec<u8>,
    is_asked: bool,
    is_complete: bool,
}

pub(crate) struct Proxy {
    world: World,
    node: Node,
    pub(crate) connection: Connection,
    subscriptions: [Subscription; ResourceType::ALL.len()],
    /// Answers to clusters, which Envoy holds back until their endpoints have come.
    withheld: Vec<Response>,
    /// What to note once this stream has had everything.
    sync: Option<u32>,
    edit: u32,
}

impl Proxy {
    pub(crate) fn new(index: usize, world: World) -> Self {
        let text = |text| Value { kind: Some(Kind::StringValue(text)) };
        let id = format!("proxy-{index}");
        let own = world.is_mesh.then(|| ("pod".to_owned(), text(id.clone())));
        let labels = Value { kind: Some(Kind::StructValue(Struct { fields: own.into_iter().collect() })) };
        let fields = [("NAMESPACE".to_owned(), text(world.namespace(index))), ("LABELS".to_owned(), labels)];
        let metadata = Some(Struct { fields: fields.into() });
        let node = Node { id, user_agent_name: "envoy".to_owned(), metadata, ..Node::default() };
        let mut subscriptions: [Subscription; _] = Default::default();
        if world.is_mesh {
            let mut names: Vec<_> = (0..world.objects).map(|index| world.target(index).name).collect();
            fastrand::shuffle(&mut names);
            prost::encoding::string::encode_repeated(
                NAMES,
                &names,
                &mut subscriptions[Endpoints as usize].names,
            );
            prost::encoding::string::encode(
                NAMES,
                &EDGE.to_owned(),
                &mut subscriptions[Routes as usize].names,
            );
        }
        Self {
            world,
            node,
            connection: Connection::default(),
            subscriptions,
            withheld: Vec::new(),
            sync: None,
            edit: 0,
        }
    }

    /// Starts a stream. A proxy that has had config asks for every type at once.
    pub(crate) fn open(&mut self, sync: u32) {
        let method = if self.is_delta() { "Delta" } else { "Stream" };
        let path =
            format!("/envoy.service.discovery.v3.AggregatedDiscoveryService/{method}AggregatedResources");
        (self.connection, self.sync) = (Connection::open(&path), Some(sync));
        let had = self
            .subscriptions
            .each_mut()
            .map(|it| mem::take(&mut it.is_asked) & mem::take(&mut it.is_complete));
        self.ask_for(Cluster);
        for ty in [Endpoints, Listener, Routes].into_iter().filter(|ty| had[*ty as usize]) {
            self.ask_for(ty);
        }
    }

    fn is_delta(&self) -> bool {
        self.world.protocol == Protocol::Delta
    }

    pub(crate) fn needs_names(&self) -> bool {
        self.is_delta() && self.sync.is_some()
    }

    fn expected(&self, ty: ResourceType) -> usize {
        match ty {
            Cluster => self.world.clusters_per_proxy(),
            Endpoints if self.world.is_mesh => self.world.objects,
            Listener | Routes => self.world.is_mesh.into(),
            _ => 0,
        }
    }

    fn has_all(&self, ty: ResourceType) -> bool {
        self.subscriptions[ty as usize].is_complete || self.expected(ty) == 0
    }

    /// Returns the number of the edit that it has just ACKed, or of the sync that it has completed.
    pub(crate) fn take(&mut self, mut response: Response) -> Option<u32> {
        let ty = ResourceType::from_url(&response.type_url).unwrap();
        let (all, is_delta) = (self.expected(ty), self.is_delta());
        if self.sync.is_none() && all > 0 {
            // A state-of-the-world server may repeat the endpoints that have not changed.
            let may_be_all = !is_delta && response.resources == all;
            // A server that is too busy to read an answer within a second repeats the edits before.
            let most = if self.world.team == NEIGHBOUR { MAX_UNANSWERED } else { 1 };
            let is_edit = (1..=most).contains(&response.resources);
            assert!(may_be_all || (is_edit && (is_delta || ty == Endpoints)), "resources in a push");
            assert!(response.edit > self.edit, "a push without a new edit");
            self.edit = response.edit;
            self.request(response);
            return Some(self.edit);
        }
        let subscription = &mut self.subscriptions[ty as usize];
        subscription.received.extend(response.versions.drain(..));
        let count = if is_delta { subscription.received.len() } else { response.resources };
        assert!(count <= all, "there are too many resources");
        assert!(self.world.is_mesh || response.bytes >= 500 * response.resources, "clusters are too small");
        if count == all && !mem::replace(&mut subscription.is_complete, true) {
            let declared = mem::take(&mut subscription.received).into_values().filter(|_| self.world.is_mesh);
            subscription.declared = declared.collect::<Vec<_>>().concat();
        }
        self.edit = self.edit.max(response.edit);
        if self.world.is_mesh && ty.is_root() {
            self.ask_for(if ty == Cluster { Endpoints } else { Routes });
        }
        if ty == Cluster {
            self.withheld.push(response);
        } else {
            self.request(response);
        }
        if self.has_all(Endpoints) || self.sync != Some(0) {
            for answer in mem::take(&mut self.withheld) {
                self.request(answer);
            }
            self.ask_for(Listener);
        }
        let is_synced = [Cluster, Endpoints, Listener, Routes].into_iter().all(|ty| self.has_all(ty));
        self.sync.take_if(|_| is_synced)
    }

    fn ask_for(&mut self, ty: ResourceType) {
        let Subscription { is_asked, version, .. } = &self.subscriptions[ty as usize];
        if !is_asked {
            self.request(Response {
                type_url: ty.url().to_owned(),
                version: version.clone(),
                ..Response::default()
            });
        }
    }

    fn request(&mut self, answered: Response) {
        let Response { version: version_info, type_url, nonce: response_nonce, .. } = answered;
        let (ty, is_delta) = (ResourceType::from_url(&type_url).unwrap(), self.is_delta());
        let subscription = &mut self.subscriptions[ty as usize];
        let is_first = !mem::replace(&mut subscription.is_asked, true);
        let node = (is_first && ty == Cluster).then(|| self.node.clone());
        if is_delta {
            let head = DeltaDiscoveryRequest { node, type_url, response_nonce, ..Default::default() };
            let parts = [&head.encode_to_vec()[..], &subscription.names, &subscription.declared];
            self.connection.send(&parts[..if is_first { 3 } else { 1 }]);
        } else {
            subscription.version.clone_from(&version_info);
            let head =
                DiscoveryRequest { version_info, node, type_url, response_nonce, ..Default::default() };
            self.connection.send(&[&head.encode_to_vec(), &subscription.names]);
        }
    }
}
