//! One placeholder's content, and what becomes of it when its Service or Secret is missing or broken.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;

use super::Lookup;
use crate::{
    model::{
        resource::{ObjectRef, PortRef},
        secret::Secret,
    },
    sources::ads::{item::Item, wire},
};

/// With neither content nor a problem, it is still loading.
pub(in crate::sources::ads) struct Resolution {
    pub(in crate::sources::ads) placeholder: Arc<Item>,
    pub(in crate::sources::ads) object: ObjectRef,
    pub(in crate::sources::ads) item: Option<Arc<Item>>,
    /// A sentence on why `item` is missing or out of date.
    pub(in crate::sources::ads) problem: Option<String>,
    /// How often the catalog has the placeholder.
    pub(super) uses: usize,
    pub(super) is_stale: bool,
    /// Until when the endpoints stay as they are, while the Service or its slices are missing.
    grace_end: Option<Instant>,
    /// `item` is a certificate with its key.
    is_identity: bool,
}

impl Resolution {
    pub(super) fn new(placeholder: Arc<Item>, object: ObjectRef) -> Self {
        let (item, problem, grace_end) = Default::default();
        Self { placeholder, object, item, problem, uses: 0, is_stale: true, grace_end, is_identity: false }
    }

    fn set(&mut self, body: Bytes) {
        if self.item.as_ref().is_none_or(|item| item.resource.body != body) {
            self.item = Some(self.placeholder.resolved_to(body));
        }
    }

    /// Returns the end of a grace period, if one has just begun.
    pub(super) fn follow_service(
        &mut self,
        lookup: &Lookup,
        port: Option<&PortRef>,
        now: Instant,
        grace: Duration,
    ) -> Option<Instant> {
        let found = match lookup {
            Lookup::Found(backends) => backends.service.port_name(port).map(|port| (backends, port)),
            Lookup::Missing => Err("does not exist".to_owned()),
            Lookup::Unreadable(why) => Err(why.clone()),
        };
        self.problem = found.as_ref().err().map(|why| format!("Service {} {why}.", self.object));
        let name = self.placeholder.key().name.clone();
        match found {
            Ok((backends, port)) if backends.are_listed_for(port) => {
                self.grace_end = None;
                self.set(backends.load_assignment(&name, port));
            }
            Err(_) if self.item.is_none() || matches!(lookup, Lookup::Unreadable(_)) => self.grace_end = None,
            // The grace period lets a Service be replaced. After it, the addresses may be other Pods'.
            _ => {
                let is_new = self.grace_end.is_none();
                if now < *self.grace_end.get_or_insert(now + grace) {
                    return self.grace_end.filter(|_| is_new);
                }
                self.set(wire::nothing_but_a_name(&name));
            }
        }
        None
    }

    pub(super) fn follow_secret(
        &mut self,
        present: Result<&Secret, String>,
        last_good: Option<&Secret>,
        key: Option<&str>,
    ) {
        let why = present.and_then(|secret| self.take_secret(secret, key)).err();
        if let Some(secret) = last_good.filter(|_| self.item.is_none()) {
            _ = self.take_secret(secret, key);
        }
        let outcome = if self.item.is_some() { " Proxies keep the last good one." } else { "" };
        self.problem = why.map(|why| format!("Secret {} {why}.{outcome}", self.object));
    }

    fn take_secret(&mut self, secret: &Secret, key: Option<&str>) -> Result<(), String> {
        let is_identity = key.is_none() && secret.has_identity();
        let body = secret.fault().map_or_else(|| secret.encode(&self.placeholder.key().name, key), Err)?;
        if self.item.is_some() && self.is_identity != is_identity {
            let why = if is_identity {
                "has a tls.key now; to serve its CA, add key: ca.crt"
            } else {
                "has lost its tls.crt and tls.key"
            };
            return Err(why.to_owned());
        }
        self.is_identity = is_identity;
        self.set(body);
        Ok(())
    }
}
