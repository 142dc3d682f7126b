//! Envoy's Client Status Discovery Service, for the proxies of the built-in server.

mod matcher;

use std::{collections::HashMap, sync::Arc, time::Duration};

use envoy_types::pb::{
    envoy::{
        admin::v3::{ClientResourceStatus, UpdateFailureState},
        config::core::v3 as core,
        service::status::v3::{
            ClientConfig, ClientStatusRequest, ClientStatusResponse, ConfigStatus,
            client_config::GenericXdsConfig,
            client_status_discovery_service_client::ClientStatusDiscoveryServiceClient as Client,
            client_status_discovery_service_server::{
                ClientStatusDiscoveryService, ClientStatusDiscoveryServiceServer as Server,
            },
        },
    },
    google::protobuf::{Any, Struct, Value, value::Kind},
};
use futures::{StreamExt, future::try_join_all, stream::BoxStream};
use prost::Message as _;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Request, Response, Status, Streaming, metadata::MetadataValue};

use self::matcher::Matcher;
use crate::{
    model::{
        object::XDS_CONFIG,
        resource::{Key, ResourceType},
    },
    replication::election::Peer,
    server::{
        auth::{Dialer, Guards, Permission, Protected},
        shared_engine::SharedEngine,
    },
    sources::ads::{ResourceStatus, request::Node},
    validation::envoy::Schema,
};

/// A replica sends it to ask another for just its own streams.
const OWN_ONLY: &str = "rollcall-own-streams";
const MAX_REQUEST: usize = 64 << 10;
const MAX_REPLY: usize = 32 << 20;
/// How many replies are put together at a time.
const MAX_BUSY: usize = 8;
const PEER_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Csds {
    shared: Arc<SharedEngine>,
    schema: Arc<Schema>,
    dialer: Dialer,
    stop: CancellationToken,
    places: Arc<Semaphore>,
}

impl Csds {
    pub fn service(
        shared: Arc<SharedEngine>,
        schema: Arc<Schema>,
        guards: &Guards,
        stop: CancellationToken,
    ) -> Protected<Server<Self>> {
        let csds = Self {
            shared,
            schema,
            dialer: guards.dialer.clone(),
            stop,
            places: Arc::new(Semaphore::new(MAX_BUSY)),
        };
        let permission = Permission::List { resource: XDS_CONFIG.resource(), namespace: String::new() };
        guards.grpc.protect(Server::new(csds).max_decoding_message_size(MAX_REQUEST), permission)
    }

    async fn answer(
        &self,
        request: ClientStatusRequest,
        own_only: bool,
    ) -> Result<ClientStatusResponse, Status> {
        if !own_only && !self.shared.leadership.is_admitted() {
            return Err(Status::unavailable("this replica has not joined the others yet"));
        }
        // The permit goes with the work, which runs on if the caller disconnects.
        let place = self.places.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!("{MAX_BUSY} requests are being answered already; try again"))
        })?;
        let peers = if own_only { Vec::new() } else { self.shared.leadership.others() };
        let (shared, schema, asked) = (self.shared.clone(), self.schema.clone(), request.clone());
        let own = tokio::task::spawn_blocking(move || (own_streams(&shared, &schema, &asked), place)).await;
        let (own, _place) = own.map_err(|_| Status::unavailable("the server is stopping"))?;
        let mut reply = ClientStatusResponse { config: own? };
        let parts = try_join_all(peers.iter().map(|peer| self.ask(peer, request.clone()))).await?;
        reply.config.extend(parts.into_iter().flat_map(|part| part.config));
        if reply.encoded_len() > MAX_REPLY {
            return Err(too_large());
        }
        reply.config.sort_by_cached_key(|config| config.node.as_ref().map(|node| node.id.clone()));
        Ok(reply)
    }

    async fn ask(&self, peer: &Peer, request: ClientStatusRequest) -> Result<ClientStatusResponse, Status> {
        let call = async {
            let mut request = self.dialer.request(request)?;
            request.metadata_mut().insert(OWN_ONLY, MetadataValue::from_static("true"));
            let mut client =
                Client::new(self.dialer.channel(&peer.address)?).max_decoding_message_size(MAX_REPLY);
            anyhow::Ok(tokio::time::timeout(PEER_TIMEOUT, client.fetch_client_status(request)).await?)
        };
        let cause = match call.await {
            Ok(Ok(reply)) => return Ok(reply.into_inner()),
            Ok(Err(status)) if status.code() == Code::ResourceExhausted => return Err(status),
            Ok(Err(status)) => status.message().to_owned(),
            Err(error) => crate::logging::describe(&error),
        };
        Err(Status::unavailable(format!(
            "the replica at {} did not answer for its proxies: {cause}",
            peer.address
        )))
    }
}

#[tonic::async_trait]
impl ClientStatusDiscoveryService for Csds {
    type StreamClientStatusStream = BoxStream<'static, Result<ClientStatusResponse, Status>>;

    async fn stream_client_status(
        &self,
        requests: Request<Streaming<ClientStatusRequest>>,
    ) -> Result<Response<Self::StreamClientStatusStream>, Status> {
        let (csds, stop) = (self.clone(), self.stop.clone());
        let replies = requests.into_inner().then(move |request| {
            let csds = csds.clone();
            async move { csds.answer(request?, false).await }
        });
        Ok(Response::new(replies.take_until(stop.cancelled_owned()).boxed()))
    }

    async fn fetch_client_status(
        &self,
        request: Request<ClientStatusRequest>,
    ) -> Result<Response<ClientStatusResponse>, Status> {
        let own_only = request.metadata().contains_key(OWN_ONLY);
        self.answer(request.into_inner(), own_only).await.map(Response::new)
    }
}

fn too_large() -> Status {
    Status::resource_exhausted(format!(
        "the reply would be larger than {} MiB: narrow node_matchers, or set exclude_resource_contents",
        MAX_REPLY >> 20
    ))
}

/// It takes the engine's lock for one stream at a time, and matches and copies outside it.
fn own_streams(
    shared: &SharedEngine,
    schema: &Schema,
    request: &ClientStatusRequest,
) -> Result<Vec<ClientConfig>, Status> {
    let matcher = Matcher::new(&request.node_matchers)?;
    let (mut configs, mut size) = (Vec::new(), 0);
    // Most streams have the same resources.
    let mut redacted = HashMap::new();
    for id in shared.read(|engine, _| engine.ads().live_streams()) {
        let node = shared.read(|engine, _| engine.ads().node(id).cloned());
        let Some(node) = node.filter(|node| matcher.matches(node)) else { continue };
        let entries = shared.read(|engine, _| engine.ads().resources(id));
        let mut config = ClientConfig { node: Some(describe(node)), ..ClientConfig::default() };
        size += config.encoded_len();
        for (key, entry) in entries.into_iter().flatten() {
            let is_shown = !request.exclude_resource_contents && key.ty != ResourceType::Secret;
            let contents = entry.item.as_ref().filter(|_| is_shown).map(|item| {
                redacted
                    .entry((key.ty, item.digest))
                    .or_insert_with(|| schema.redact(&item.resource))
                    .to_vec()
            });
            let resource = resource(&key, entry, contents);
            size += resource.encoded_len();
            if size > MAX_REPLY {
                return Err(too_large());
            }
            config.generic_xds_configs.push(resource);
        }
        configs.push(config);
    }
    Ok(configs)
}

fn id_of(node: &Node) -> &str {
    &node.name[node.namespace.len() + 1..]
}

fn describe(node: Node) -> core::Node {
    let text = |text| Value { kind: Some(Kind::StringValue(text)) };
    let id = id_of(&node).to_owned();
    let labels = Struct { fields: node.labels.into_iter().map(|(key, value)| (key, text(value))).collect() };
    let fields = HashMap::from([
        ("NAMESPACE".to_owned(), text(node.namespace.to_string())),
        ("LABELS".to_owned(), Value { kind: Some(Kind::StructValue(labels)) }),
    ]);
    core::Node { id, metadata: Some(Struct { fields }), ..core::Node::default() }
}

fn resource(key: &Key, entry: ResourceStatus, contents: Option<Vec<u8>>) -> GenericXdsConfig {
    let version_info = entry.version.map(|version| version.to_string()).unwrap_or_default();
    let client_status = match entry.status {
        ConfigStatus::Synced => ClientResourceStatus::Acked,
        ConfigStatus::Error => ClientResourceStatus::Nacked,
        _ => ClientResourceStatus::Unknown,
    };
    let type_url = key.ty.url().to_owned();
    GenericXdsConfig {
        name: key.name.to_string(),
        xds_config: contents.map(|value| Any { type_url: type_url.clone(), value }),
        config_status: entry.status.into(),
        client_status: client_status.into(),
        error_state: entry.error.map(|error| UpdateFailureState {
            details: error.to_string(),
            version_info: version_info.clone(),
            ..UpdateFailureState::default()
        }),
        type_url,
        version_info,
        ..GenericXdsConfig::default()
    }
}
