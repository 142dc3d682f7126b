//! An engine with the Gateway `shop/edge`, whose proxies `a` and `b` are each behind a relay of their own.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use rollcall::{
    engine::Engine,
    model::{
        object::{Kind, Name},
        proto::relay::{Beacon, Check, Refusal, Stream, Update},
    },
    sources::{
        ads,
        gateway::{Pod, RelayId, Settings, warming::Stats},
    },
};
use serde_json::{Value, json};

use crate::support::process::verdict;

pub(super) const CONTROLLER: &str = "gateway.envoyproxy.io/gatewayclass-controller";
pub(super) const PATIENCE: Duration = Duration::from_secs(30);
pub(super) const SECOND: Duration = Duration::from_secs(1);

pub(super) fn condition(ty: &str, status: &str, generation: i64) -> Value {
    json!({"type": ty, "status": status, "reason": "Why", "message": "In its words.", "observedGeneration": generation})
}

pub(super) fn object(name: &str, generation: i64, spec: Value, status: Value) -> Value {
    let mut object =
        json!({"metadata": {"name": name, "namespace": "shop", "uid": name, "generation": generation}});
    (object["spec"], object["status"]) = (spec, status);
    object
}

/// With the status of a control plane that has accepted it.
pub(super) fn route(name: &str, generation: i64, gateways: &[&str]) -> Value {
    let parents: Vec<_> = gateways.iter().map(|name| json!({"name": name})).collect();
    let conditions =
        [condition("Accepted", "True", generation), condition("ResolvedRefs", "True", generation)];
    let entry = |parent| json!({"parentRef": parent, "controllerName": CONTROLLER, "conditions": conditions});
    object(
        name,
        generation,
        json!({"parentRefs": parents}),
        json!({"parents": parents.iter().map(entry).collect::<Value>()}),
    )
}

pub(super) fn gateway(name: &str, listeners: Value) -> Value {
    let mut spec = json!({"gatewayClassName": "eg"});
    spec["listeners"] = listeners;
    object(name, 1, spec, json!({}))
}

pub(super) struct Bench {
    pub(super) engine: Engine,
    pub(super) now: Instant,
    pub(super) relays: [RelayId; 2],
    /// What the relays have been asked.
    pub(super) checks: BTreeMap<u32, Check>,
    pub(super) beacons: Vec<Beacon>,
    /// What every stats port shows.
    pub(super) stats: Stats,
}

impl Bench {
    /// `routes` are there before the start.
    pub(super) fn start(routes: &[Value]) -> Self {
        let mut engine = Engine::new(ads::Settings::default(), None, false);
        let source = engine.gateway_api_mut();
        source.reset(Some(Settings { patience: PATIENCE, ..Settings::default() }));
        source.set_classes(&[("eg".to_owned(), CONTROLLER.to_owned())].into());
        let relays = [(); 2].map(|()| source.open_link().unwrap());
        let (checks, beacons) = Default::default();
        let mut bench =
            Self { engine, now: Instant::now(), relays, checks, beacons, stats: Stats::NoneWarming };
        bench.put("gtw", &gateway("edge", json!([{"name": "http", "port": 80, "protocol": "HTTP"}])));
        for route in routes {
            bench.put("httproute", route);
        }
        bench.engine.gateway_api_mut().set_loaded(bench.now);
        (0..2).for_each(|relay| {
            bench.update(relay, Update { streams: vec![stream(relay)], ..Update::default() });
        });
        bench.wait(3 * SECOND);
        bench
    }

    pub(super) fn wait(&mut self, time: Duration) {
        self.now += time;
        self.engine.settle(self.now);
        let source = self.engine.gateway_api_mut();
        for orders in
            self.relays.into_iter().filter_map(|relay| source.next_orders(relay)).collect::<Vec<_>>()
        {
            self.checks.extend(orders.checks.into_iter().map(|check| (check.id, check)));
            self.checks.retain(|id, _| !orders.withdrawn.contains(id));
            self.beacons = orders.beacons.map_or(self.beacons.clone(), |it| it.all);
        }
        for (proxy, _) in source.take_stats_to_read() {
            source.handle_stats(proxy, self.stats, self.now);
        }
        self.engine.settle(self.now);
    }

    pub(super) fn put(&mut self, kind: &str, object: &Value) {
        let object = serde_json::from_value(object.clone()).unwrap();
        self.engine.put_gateway_object(Kind::find(kind).unwrap(), &object, self.now);
        self.wait(Duration::ZERO);
    }

    pub(super) fn delete(&mut self, name: &str) {
        self.engine.delete_gateway_object(name, self.now);
        self.wait(Duration::ZERO);
    }

    pub(super) fn put_pod(&mut self, name: &str, is_serving: bool) {
        let pod = Pod {
            namespace: "system".to_owned(),
            ip: None,
            stats_port: None,
            is_serving,
            is_terminating: false,
        };
        self.engine.gateway_api_mut().put_pod(name.to_owned(), ("shop/edge", name), pod, self.now);
        self.wait(Duration::ZERO);
    }

    pub(super) fn update(&mut self, relay: usize, update: Update) {
        let update = Update { relay: format!("relay-{relay}"), ..update };
        self.engine.gateway_api_mut().handle_update(self.relays[relay], update, self.now).unwrap();
        self.wait(Duration::ZERO);
    }

    pub(super) fn see(&mut self, relay: usize) {
        self.update(relay, Update { seen: self.checks.keys().copied().collect(), ..Update::default() });
    }

    /// The relay's proxy passes every check, and refuses routes if there is an `error`.
    pub(super) fn pass(&mut self, relay: usize, error: Option<&str>) {
        let refusals = Vec::from_iter(
            error.map(|error| Refusal { r#type: "routes".to_owned(), error: error.to_owned() }),
        );
        let passed: Vec<_> = self.checks.keys().copied().collect();
        let streams = vec![Stream { passed: passed.clone(), refusals, ..stream(relay) }];
        self.update(relay, Update { seen: passed, streams, ..Update::default() });
    }

    pub(super) fn pass_all(&mut self, error: Option<&str>) {
        (0..2).for_each(|relay| self.pass(relay, error));
    }

    /// An `HTTPRoute`'s verdict, or `gone`.
    pub(super) fn verdict(&mut self, name: &str) -> String {
        self.engine.publish(self.now, "2030-01-01T00:00:00Z");
        let name = Name {
            kind: Kind::find("httproute").unwrap(),
            namespace: "shop".to_owned(),
            name: name.to_owned(),
        };
        self.engine.brief(&name).map_or("gone".to_owned(), |view| verdict(&json!(view.conditions)))
    }

    #[track_caller]
    pub(super) fn expect(&mut self, name: &str, start: &str) {
        let said = self.verdict(name);
        assert!(said.starts_with(start), "{said:?} should start with {start:?}");
    }
}

pub(super) fn stream(relay: usize) -> Stream {
    let [fleet, node, namespace, address] =
        ["shop/edge", ["a", "b"][relay], "system", "192.0.2.1"].map(str::to_owned);
    Stream { id: 1, fleet, node, namespace, address, ..Stream::default() }
}
