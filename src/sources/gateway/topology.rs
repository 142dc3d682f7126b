//! The classes and the Gateways: which control plane each parent is under, and which fleets it has.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;

use super::{
    object::{Acceptance, Object, Parent},
    placement::{self, Listener, Namespaces},
};
use crate::model::{gateway_kinds::GROUP, proto::relay::Beacon, text};

/// Envoy Gateway's `controllerName`, unless its relays say another.
pub(super) const DEFAULT_CONTROLLER: &str = "gateway.envoyproxy.io/gatewayclass-controller";
const ISTIO_CONTROLLERS: &str = "istio.io/";
/// Gateways of this controller have their proxies in another cluster.
const ISTIO_REMOTE: &str = "istio.io/unmanaged-gateway";
const NAME_LIMIT: usize = 200;

/// The proxies with one `node.cluster`: a Gateway's `NAMESPACE/NAME`, or a class whose Gateways are merged.
pub(super) type Fleet = Arc<str>;
pub(super) type Controller = Arc<str>;

#[derive(Clone, Debug, PartialEq)]
pub struct Gateway {
    uid: String,
    generation: i64,
    class: String,
    listeners: Vec<Listener>,
}

impl Gateway {
    /// `data` has its `spec` and `status`.
    pub fn read(uid: String, generation: i64, data: &Value) -> Self {
        let class = data["spec"]["gatewayClassName"].as_str().unwrap_or_default().to_owned();
        Self { uid, generation, class, listeners: Listener::read_all(data) }
    }
}

/// An object's parents under Istio.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct IstioParents {
    pub(super) has_gateway: bool,
    pub(super) services: BTreeSet<(String, String)>,
    pub(super) has_service_entry: bool,
    /// It may have had any.
    pub(super) is_unknown: bool,
}

/// The proxies that an object goes to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Reach {
    pub(super) fleets: BTreeMap<Fleet, Controller>,
    pub(super) istio: Option<IstioParents>,
}

impl Reach {
    /// Returns whether that added anything.
    pub(super) fn add(&mut self, other: &Self) -> bool {
        let before = self.clone();
        self.fleets.extend(other.fleets.clone());
        if let Some(theirs) = &other.istio {
            let own = self.istio.get_or_insert_default();
            own.has_gateway |= theirs.has_gateway;
            own.has_service_entry |= theirs.has_service_entry;
            own.is_unknown |= theirs.is_unknown;
            own.services.extend(theirs.services.iter().cloned());
        }
        *self != before
    }
}

/// Why no rollout can start, from the least to the most important.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Obstacle {
    /// A control plane has yet to write its status.
    Unaccepted(String),
    Missing(String),
    NotFollowed(String),
    Invalid(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Plan {
    pub(super) reach: Reach,
    /// Its Gateways under Envoy Gateway, each with its UID and generation.
    pub(super) gateways: BTreeSet<(Controller, String, i64)>,
    pub(super) obstacle: Option<Obstacle>,
}

#[derive(Default)]
pub(super) struct Topology {
    pub(super) follows_istio: bool,
    /// The `controllerName` of each class.
    pub(super) classes: BTreeMap<String, Controller>,
    /// By namespace and name.
    pub(super) gateways: BTreeMap<(String, String), Gateway>,
    pub(super) namespaces: Namespaces,
    /// The controllers that relays have named.
    pub(super) relayed: BTreeSet<Controller>,
}

impl Topology {
    pub(super) fn plan(&self, object: &Object) -> Plan {
        let mut plan = Plan::default();
        if object.parents.is_empty() {
            let why = "It has no parent, or no control plane has found its target.";
            plan.obstacle = Some(Obstacle::Unaccepted(why.to_owned()));
        }
        for parent in &object.parents {
            let obstacle = self.add_parent(parent, &mut plan).map_or_else(Some, |controller| {
                let is_its = |name: &String| name.starts_with(controller);
                let entries = object.entries.iter().filter(|it| it.parent == *parent);
                let entries = entries.filter(|entry| entry.controller.as_ref().is_none_or(is_its));
                // A policy has an entry for each listener, and Envoy Gateway leaves those of earlier generations.
                match entries.map(|entry| &entry.acceptance).filter(|it| **it != Acceptance::Unwritten).max()
                {
                    Some(Acceptance::Refused(why)) => Some(Obstacle::Invalid(format!("{parent}: {why}"))),
                    Some(_) => None,
                    None => Some(Obstacle::Unaccepted(format!(
                        "Waiting for the control plane of {parent} to accept this generation."
                    ))),
                }
            });
            plan.obstacle = plan.obstacle.take().max(obstacle);
        }
        plan
    }

    /// Returns how the name of the parent's controller starts.
    fn add_parent(&self, parent: &Parent, plan: &mut Plan) -> Result<&str, Obstacle> {
        let key = (parent.namespace.clone(), parent.name.clone());
        let not_followed = |under: &str| {
            let under = text::line(under, NAME_LIMIT);
            Obstacle::NotFollowed(format!(
                "{parent} is under {under}, whose proxies rollcall does not follow."
            ))
        };
        let (gateway, class) = match (&*parent.group, &*parent.kind) {
            (GROUP, "Gateway") => {
                let gateway = self.gateways.get(&key);
                let gateway =
                    gateway.ok_or_else(|| Obstacle::Missing(format!("{parent} does not exist.")))?;
                (Some(gateway), &gateway.class)
            }
            (GROUP, "GatewayClass") => (None, &parent.name),
            ("" | "core", "Service") | ("networking.istio.io", "ServiceEntry") if self.follows_istio => {
                let istio = plan.reach.istio.get_or_insert_default();
                istio.has_service_entry |= parent.kind == "ServiceEntry";
                istio.services.extend((parent.kind == "Service").then_some(key));
                return Ok(ISTIO_CONTROLLERS);
            }
            (_, "Service" | "ServiceEntry") => return Err(not_followed("a mesh")),
            _ => {
                return Err(Obstacle::NotFollowed(format!(
                    "rollcall does not follow parents such as {parent}."
                )));
            }
        };
        let controller = self.classes.get(class).ok_or_else(|| {
            Obstacle::Missing(format!(
                "The class {} of {parent} does not exist.",
                text::line(class, NAME_LIMIT)
            ))
        })?;
        if self.is_envoy_gateway(controller) {
            // Only one of the two has proxies, depending on whether the class's Gateways are merged.
            let own = gateway.map(|_| format!("{}/{}", key.0, key.1));
            plan.reach
                .fleets
                .extend(own.iter().chain([class]).map(|it| (Fleet::from(&**it), controller.clone())));
            plan.gateways.extend(gateway.map(|it| (controller.clone(), it.uid.clone(), it.generation)));
            Ok(controller)
        } else if self.follows_istio
            && controller.starts_with(ISTIO_CONTROLLERS)
            && **controller != *ISTIO_REMOTE
        {
            plan.reach.istio.get_or_insert_default().has_gateway = true;
            Ok(ISTIO_CONTROLLERS)
        } else {
            Err(not_followed(controller))
        }
    }

    fn is_envoy_gateway(&self, controller: &str) -> bool {
        controller == DEFAULT_CONTROLLER || self.relayed.contains(controller)
    }

    /// Where earlier generations went, by the entries that they have left in the status.
    pub(super) fn earlier_reach(&self, object: &Object) -> Reach {
        let mut plan = Plan::default();
        for entry in &object.entries {
            _ = self.add_parent(&entry.parent, &mut plan);
        }
        plan.reach
    }

    /// Every fleet under Envoy Gateway, with its controller and its beacon if it can have one.
    pub(super) fn fleets(&self) -> BTreeMap<Fleet, (Controller, Option<Beacon>)> {
        let mut fleets = BTreeMap::<String, (_, Vec<_>)>::new();
        for (key, gateway) in &self.gateways {
            let controller = self.classes.get(&gateway.class).filter(|it| self.is_envoy_gateway(it));
            let Some(controller) = controller else { continue };
            for fleet in [format!("{}/{}", key.0, key.1), gateway.class.clone()] {
                let (_, listeners) = fleets.entry(fleet).or_insert((controller.clone(), Vec::new()));
                listeners.extend(gateway.listeners.iter().map(|listener| (key, listener)));
            }
        }
        let placed = fleets.into_iter().map(|(fleet, (controller, listeners))| {
            (Fleet::from(&*fleet), (controller, placement::place(&fleet, &listeners, &self.namespaces)))
        });
        placed.collect()
    }
}
