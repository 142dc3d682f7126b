//! Proxies on one thread, each with its own connection. They ask as Envoy does, ACK a response only
//! once all of it has arrived, and fail the run if it is not what the workload calls for.

use std::{
    cell::RefCell,
    collections::HashMap,
    io::ErrorKind,
    net::Ipv4Addr,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Instant,
};

use envoy_types::pb::{
    envoy::{
        config::core::v3::Node,
        service::discovery::v3::{DeltaDiscoveryRequest, DiscoveryRequest},
    },
    google::protobuf::{Struct, Value, value::Kind},
};
use parking_lot::{Condvar, Mutex};
use rollcall::model::resource::{Protocol, ResourceType};
use tokio::{
    io::{AsyncWriteExt, Interest},
    net::TcpStream,
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

use crate::{
    http2::Connection,
    response::{Reader, Response},
    support::PATIENCE,
    workload::World,
};

thread_local! {
    static INPUT: RefCell<Vec<u8>> = RefCell::new(vec![0; 256 << 10]);
}

#[derive(Default)]
struct Edit {
    acks: usize,
    last: Option<Instant>,
    awaited: usize,
}

/// Who has ACKed what. Edit 0 is the config that they start with.
#[derive(Default)]
struct Record {
    edits: Mutex<HashMap<u32, Edit>>,
    complete: Condvar,
}

impl Record {
    fn note(&self, number: u32) {
        let mut edits = self.edits.lock();
        let edit = edits.entry(number).or_default();
        (edit.acks, edit.last) = (edit.acks + 1, Some(Instant::now()));
        if edit.acks == edit.awaited {
            self.complete.notify_all();
        }
    }
}

pub(crate) struct Fleet {
    record: Arc<Record>,
    stop: CancellationToken,
    thread: Option<JoinHandle<()>>,
}

impl Fleet {
    /// Connects them all at once.
    pub(crate) fn start(port: u16, world: World) -> Self {
        let (record, stop) = (Arc::<Record>::default(), CancellationToken::new());
        let (shared, stopped) = (record.clone(), stop.clone());
        let thread = thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
            runtime.block_on(async {
                let proxies = (0..world.proxies).map(|index| Proxy::new(index, world, shared.clone()));
                let proxies: JoinSet<_> = proxies.map(|proxy| proxy.run(port)).collect();
                stopped.run_until_cancelled(proxies.join_all()).await;
            });
        });
        Self { record, stop, thread: Some(thread) }
    }

    /// Waits until exactly that many have ACKed the edit, and says when the last one did.
    pub(crate) fn await_acks(&self, number: u32, proxies: usize) -> Instant {
        let mut edits = self.record.edits.lock();
        edits.entry(number).or_default().awaited = proxies;
        self.record.complete.wait_while_for(&mut edits, |edits| edits[&number].acks < proxies, PATIENCE);
        assert_eq!(edits[&number].acks, proxies, "ACKs of edit {number}");
        edits[&number].last.unwrap()
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.stop.cancel();
        let ended = self.thread.take().unwrap().join();
        assert!(ended.is_ok() || thread::panicking(), "a proxy failed");
    }
}

struct Proxy {
    world: World,
    record: Arc<Record>,
    connection: Connection,
    /// How many clusters it holds.
    clusters: usize,
    /// Which, in delta and until it has them all. A server that has waited a second for an answer repeats some.
    names: ahash::HashSet<u64>,
    edit: u32,
    wants_listeners: bool,
}

impl Proxy {
    fn new(index: usize, world: World, record: Arc<Record>) -> Self {
        let method = if world.protocol == Protocol::Delta { "Delta" } else { "Stream" };
        let path =
            format!("/envoy.service.discovery.v3.AggregatedDiscoveryService/{method}AggregatedResources");
        let (connection, names) = (Connection::open(&path), ahash::HashSet::default());
        let mut proxy =
            Self { world, record, connection, clusters: 0, names, edit: 0, wants_listeners: false };
        let namespace = Value { kind: Some(Kind::StringValue(world.namespace(index))) };
        let id = format!("proxy-{index}");
        let own = world
            .has_own_labels
            .then(|| ("pod".to_owned(), Value { kind: Some(Kind::StringValue(id.clone())) }));
        let labels = Value { kind: Some(Kind::StructValue(Struct { fields: own.into_iter().collect() })) };
        let node = Node {
            id,
            user_agent_name: "envoy".to_owned(),
            metadata: Some(Struct {
                fields: [("NAMESPACE".to_owned(), namespace), ("LABELS".to_owned(), labels)].into(),
            }),
            ..Node::default()
        };
        proxy.ask_for(ResourceType::Cluster, Some(node));
        proxy
    }

    async fn run(mut self, port: u16) {
        let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.unwrap();
        socket.set_nodelay(true).unwrap();
        // Ten thousand closed connections would otherwise keep their ports from the next run.
        socket.set_zero_linger().unwrap();
        let (mut reader, mut responses) = (Reader::default(), Vec::new());
        loop {
            socket.write_all(&self.connection.output).await.unwrap();
            self.connection.output.clear();
            socket.readable().await.unwrap();
            reader.notes_names =
                self.world.protocol == Protocol::Delta && self.clusters < self.world.clusters_per_proxy();
            INPUT.with_borrow_mut(|input| match socket.try_read(input) {
                Ok(0) => panic!("the server closed a connection"),
                Ok(length) => {
                    self.connection.receive(&input[..length], |data| reader.read(data, &mut responses));
                    if length < input.len() {
                        // The socket is drained, which saves the read that would say so.
                        _ = socket.try_io(Interest::READABLE, || Err::<(), _>(ErrorKind::WouldBlock.into()));
                    }
                }
                Err(error) => assert_eq!(error.kind(), ErrorKind::WouldBlock, "{error}"),
            });
            responses.drain(..).for_each(|response| self.take(response));
        }
    }

    fn take(&mut self, mut response: Response) {
        if response.type_url != ResourceType::Cluster.url() {
            assert_eq!(response.resources, 0, "there are only clusters");
            return self.request(response, None);
        }
        let all = self.world.clusters_per_proxy();
        let is_delta = self.world.protocol == Protocol::Delta;
        if self.clusters < all {
            self.names.extend(response.names.drain(..));
            self.clusters = if is_delta { self.names.len() } else { response.resources };
            assert!(self.clusters <= all, "there are too many clusters");
            assert!(
                response.resources == 0 || response.bytes / response.resources > 500,
                "clusters are too small"
            );
            if self.clusters == all {
                (self.edit, self.names) = (response.edit, ahash::HashSet::default());
                self.record.note(0);
            }
        } else {
            assert_eq!(response.resources, if is_delta { 1 } else { all }, "clusters in a push");
            assert!(response.edit > self.edit, "a push without a new edit");
            self.edit = response.edit;
            self.record.note(self.edit);
        }
        self.request(response, None);
        if !std::mem::replace(&mut self.wants_listeners, true) {
            self.ask_for(ResourceType::Listener, None);
        }
    }

    fn ask_for(&mut self, ty: ResourceType, node: Option<Node>) {
        self.request(Response { type_url: ty.url().to_owned(), ..Response::default() }, node);
    }

    fn request(&mut self, answered: Response, node: Option<Node>) {
        let Response { version: version_info, type_url, nonce: response_nonce, .. } = answered;
        match self.world.protocol {
            Protocol::Delta => {
                self.connection.send(&DeltaDiscoveryRequest {
                    node,
                    type_url,
                    response_nonce,
                    ..Default::default()
                });
            }
            Protocol::StateOfTheWorld => self.connection.send(&DiscoveryRequest {
                version_info,
                node,
                type_url,
                response_nonce,
                ..Default::default()
            }),
        }
    }
}
