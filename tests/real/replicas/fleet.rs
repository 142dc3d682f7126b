//! Simulated proxies that note when they apply each generation, and a watcher that notes when it is told True.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use envoy_types::pb::envoy::config::cluster::v3::Cluster as EnvoyCluster;
use futures::StreamExt;
use kube::{
    Api,
    api::{DynamicObject, Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use parking_lot::Mutex;
use prost::Message as _;
use rollcall::{
    kubernetes::Access,
    model::{
        object::{Meta, XDS_CONFIG},
        resource::Protocol,
        status::Reason,
    },
    sim,
    sim::{
        Proxy,
        client::{Client, Pace},
    },
};

use super::set::Set;
use crate::{
    cluster::Cluster,
    support::{config, eventually},
};

/// Some proxies of each replica take this long, so that a True which leaves a replica out comes too soon.
const SLOW: Pace = Pace::After(Duration::from_millis(200));

/// By object and generation, when something happened.
type Times = Arc<Mutex<BTreeMap<(String, i64), Instant>>>;

/// Edits objects of one cluster each, whose timeout in seconds is the generation.
#[derive(Clone)]
pub(crate) struct Editor {
    api: Api<DynamicObject>,
    generations: Arc<tokio::sync::Mutex<BTreeMap<String, u32>>>,
}

impl Editor {
    pub(crate) async fn edit(&self, name: &str) -> i64 {
        let mut generations = self.generations.lock().await;
        let generation = *generations.entry(name.to_owned()).and_modify(|last| *last += 1).or_insert(1);
        let object = Patch::Apply(config::object(name, &[config::cluster(name, generation)]));
        let stored = self.api.patch(name, &PatchParams::apply("editor"), &object).await.unwrap();
        assert_eq!(stored.metadata.generation, Some(generation.into()));
        generation.into()
    }
}

pub(crate) struct Fleet {
    pub(crate) editor: Editor,
    pub(crate) clients: Vec<Client>,
    applied: Vec<Times>,
    told_true: Times,
}

impl Fleet {
    /// The proxies start evenly spread, and move to the next replica whenever they lose one.
    pub(crate) fn start(cluster: &Cluster, set: &Set, size: usize) -> Self {
        rlimit::increase_nofile_limit(u64::MAX).unwrap();
        let access = Access { kubeconfig: Some(cluster.kubeconfig("admin")), context: None };
        let api = rollcall::kubernetes::api(
            &set.runtime.block_on(access.client()).unwrap(),
            &XDS_CONFIG,
            Some("default"),
        );
        let _runtime = set.runtime.enter();
        let editor = Editor { api: api.clone(), generations: Arc::default() };
        let mut fleet =
            Self { editor, clients: Vec::new(), applied: Vec::new(), told_true: Times::default() };

        let told_true = fleet.told_true.clone();
        tokio::spawn(
            rollcall::kubernetes::watch(api, watcher::Config::default()).applied_objects().for_each(
                move |object| {
                    if let Ok(meta) = object.map(|object| Meta::of(&XDS_CONFIG, &object))
                        && meta.status.reason_at(meta.generation) == Some(Reason::UpToDate)
                    {
                        told_true
                            .lock()
                            .entry((meta.name.name, meta.generation))
                            .or_insert_with(Instant::now);
                    }
                    std::future::ready(())
                },
            ),
        );

        let mut servers: Vec<_> = set
            .replicas
            .iter()
            .map(|replica| SocketAddr::from(([127, 0, 0, 1], replica.server.xds)))
            .collect();
        for index in 0..size {
            let applied = Times::default();
            fleet.applied.push(applied.clone());
            let mut proxy = Proxy::new([Protocol::Delta, Protocol::StateOfTheWorld][index % 2]);
            proxy.set_judge(Arc::new(move |key, loaded| {
                let generation =
                    EnvoyCluster::decode(loaded.body.clone()).unwrap().connect_timeout.unwrap().seconds;
                applied.lock().entry((key.name.to_string(), generation)).or_insert_with(Instant::now);
                None
            }));
            let client =
                Client::start_among(servers.clone(), sim::node("default", &format!("p{index}"), &[]), proxy);
            client.set_pace(if index < 2 * servers.len() { SLOW } else { Pace::PROMPT });
            fleet.clients.push(client);
            servers.rotate_left(1);
        }
        eventually("every proxy", || {
            set.proxies().iter().filter_map(|count| count.parse::<usize>().ok()).sum::<usize>() == size
        });
        fleet
    }

    /// When the watcher was told that this generation is True.
    pub(crate) fn told_true(&self, name: &str, generation: i64) -> Option<Instant> {
        self.told_true.lock().get(&(name.to_owned(), generation)).copied()
    }

    /// Makes an edit and waits for it to be True.
    pub(crate) fn roll_out(&self, set: &Set, name: &str) -> Instant {
        let generation = set.runtime.block_on(self.editor.edit(name));
        eventually(&format!("True for generation {generation} of {name}"), || {
            self.told_true(name, generation).is_some()
        });
        self.told_true(name, generation).unwrap()
    }

    /// Checks every True against every proxy's own record, and returns how many there were.
    pub(crate) fn assert_no_early_true(&self) -> usize {
        let told_true = self.told_true.lock();
        for ((name, generation), told) in &*told_true {
            for (index, applied) in self.applied.iter().enumerate() {
                let first = applied
                    .lock()
                    .range((name.clone(), *generation)..(name.clone(), i64::MAX))
                    .map(|(_, at)| *at)
                    .min();
                assert!(
                    first.is_some_and(|at| at <= *told),
                    "generation {generation} of {name} was True before p{index} had it"
                );
            }
        }
        told_true.len()
    }
}
