//! The present content of each entry of `endpointsFrom` and `secretsFrom`.
//!
//! A generation has only a placeholder for such an entry, so the content can change while the generation stays.

mod resolution;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use ahash::HashMap;

pub(super) use self::resolution::Resolution;
use super::{Settings, item::Item, sharing::Fingerprint};
use crate::{
    model::{
        resource::{Key, ObjectRef, ResourceFrom, ResourceType},
        secret::{SERVE_LABEL, Secret},
        service::Backends,
        timers::Timers,
    },
    rollout::ledger::ObjectId,
};

/// What a store says of a Service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lookup {
    Found(Backends),
    Missing,
    /// The text continues a sentence that starts with the Service.
    Unreadable(String),
}

/// A placeholder whose content or problem has changed.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Change {
    pub(super) namespace: Arc<str>,
    pub(super) key: Key,
    /// It had content before, and nothing but that has changed.
    pub(super) is_update: bool,
}

#[derive(Default)]
struct SecretState {
    /// With the ledger's entry for this version.
    present: Option<(ObjectId, Arc<Secret>)>,
    /// The last version with no fault. It outlives the Secret for as long as some placeholder refers to that.
    last_good: Option<Arc<Secret>>,
}

/// The placeholders that refer to each object.
type Users = BTreeMap<ObjectRef, BTreeSet<Fingerprint>>;

#[derive(Default)]
pub(super) struct Resolver {
    root: String,
    grace: Duration,
    /// By the placeholder's fingerprint.
    resolutions: HashMap<Fingerprint, Resolution>,
    due: BTreeSet<Fingerprint>,
    grace_ends: Timers<Fingerprint>,
    service_users: Users,
    /// Counts the changes to the keys of `service_users`.
    services_version: u64,
    services: HashMap<ObjectRef, Lookup>,
    /// The store gives every Service unasked, so one that it has not given does not exist.
    has_all_services: bool,
    secret_users: Users,
    secrets: HashMap<ObjectRef, SecretState>,
    /// The namespaces whose Secrets may be served, each with the outcome of listing them once there is one.
    secret_namespaces: HashMap<String, Option<Result<(), String>>>,
    secrets_by_object: HashMap<ObjectId, BTreeSet<ObjectRef>>,
    /// The Secrets on which every stream has to report again.
    recounts: BTreeSet<ObjectRef>,
}

impl Resolver {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            root: settings.root_namespace.clone(),
            grace: settings.deletion_grace,
            secret_namespaces: settings.secret_namespaces.iter().map(|it| (it.clone(), None)).collect(),
            ..Self::default()
        }
    }

    pub(super) fn get(&self, placeholder: Fingerprint) -> Option<&Resolution> {
        self.resolutions.get(&placeholder)
    }

    pub(super) fn add_object<'a>(
        &mut self,
        id: ObjectId,
        namespace: &str,
        placeholders: impl Iterator<Item = &'a Arc<Item>>,
    ) {
        for (placeholder, from) in placeholders.filter_map(|it| Some((it, it.resource.from.as_ref()?))) {
            let (fingerprint, is_secret) =
                (placeholder.fingerprint, placeholder.key().ty == ResourceType::Secret);
            let resolution = self.resolutions.entry(fingerprint).or_insert_with(|| {
                let object = from.object_in(namespace);
                self.services_version += u64::from(!is_secret && !self.service_users.contains_key(&object));
                let users = if is_secret { &mut self.secret_users } else { &mut self.service_users };
                users.entry(object.clone()).or_default().insert(fingerprint);
                self.due.insert(fingerprint);
                Resolution::new(placeholder.clone(), object)
            });
            resolution.uses += 1;
            if is_secret {
                self.secrets_by_object.entry(id).or_default().insert(resolution.object.clone());
            }
        }
    }

    /// The content stays until the next [`Resolver::resolve`], since an edit removes its object and adds it again.
    pub(super) fn remove_object<'a>(
        &mut self,
        id: ObjectId,
        placeholders: impl Iterator<Item = &'a Arc<Item>>,
    ) {
        self.secrets_by_object.remove(&id);
        for placeholder in placeholders {
            self.resolutions.entry(placeholder.fingerprint).and_modify(|resolution| resolution.uses -= 1);
            self.due.insert(placeholder.fingerprint);
        }
    }

    pub(super) fn is_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.grace_ends.deadline()
    }

    /// Returns the changes in order of namespace.
    pub(super) fn resolve(&mut self, now: Instant) -> Vec<Change> {
        while let Some((_, placeholder)) = self.grace_ends.pop_due(now) {
            self.mark_stale([placeholder]);
        }
        let mut changes = Vec::new();
        for fingerprint in mem::take(&mut self.due) {
            let Some(mut resolution) = self.resolutions.remove(&fingerprint) else { continue };
            if resolution.uses == 0 {
                self.drop_user(&resolution);
                continue;
            }
            if mem::take(&mut resolution.is_stale) {
                changes.extend(self.renew(&mut resolution, now));
            }
            self.resolutions.insert(fingerprint, resolution);
        }
        changes.sort_unstable();
        changes.dedup();
        changes
    }

    fn renew(&mut self, resolution: &mut Resolution, now: Instant) -> Option<Change> {
        let (item, problem) = (resolution.item.clone(), resolution.problem.clone());
        let (object, placeholder) = (resolution.object.clone(), resolution.placeholder.clone());
        match placeholder.resource.from.as_deref()? {
            ResourceFrom::Service { port, .. } => {
                let lookup =
                    self.services.get(&object).or(self.has_all_services.then_some(&Lookup::Missing))?;
                let grace_end = resolution.follow_service(lookup, port.as_ref(), now, self.grace);
                self.grace_ends.extend(grace_end.map(|at| (at, placeholder.fingerprint)));
            }
            ResourceFrom::Secret { key, .. } => {
                let last_good = self.secrets.get(&object).and_then(|state| state.last_good.as_deref());
                resolution.follow_secret(self.look_up_secret(&object)?, last_good, key.as_deref());
                self.recounts.insert(object.clone());
            }
        }
        let is_same = resolution.item.as_ref().map(|it| it.digest) == item.as_ref().map(|it| it.digest);
        let is_update = item.is_some() && resolution.problem == problem;
        (!is_same || resolution.problem != problem).then(|| Change {
            namespace: object.namespace,
            key: placeholder.key().clone(),
            is_update,
        })
    }

    /// `None` until its namespace has been listed.
    fn look_up_secret(&self, object: &ObjectRef) -> Option<Result<&Secret, String>> {
        let namespace = &*object.namespace;
        let present = self.secrets.get(object).and_then(|state| state.present.as_ref());
        Some(match (self.secret_namespaces.get(namespace), present) {
            _ if namespace == self.root => {
                Err("is in the root namespace, whose Secrets are never served".to_owned())
            }
            (None, _) => {
                Err(format!("is not served, because the server lacks --secret-namespace {namespace}"))
            }
            (_, Some((_, secret))) => Ok(secret),
            (Some(None), None) => return None,
            (Some(Some(Ok(()))), None) => {
                Err(format!("does not exist, or lacks the label {SERVE_LABEL}=true"))
            }
            (Some(Some(Err(why))), None) => Err(format!("cannot be read: {why}")),
        })
    }

    fn drop_user(&mut self, Resolution { placeholder, object, .. }: &Resolution) {
        let is_secret = placeholder.key().ty == ResourceType::Secret;
        self.recounts.extend(is_secret.then(|| object.clone()));
        let users = if is_secret { &mut self.secret_users } else { &mut self.service_users };
        if users.get_mut(object).is_some_and(|all| all.remove(&placeholder.fingerprint) && all.is_empty()) {
            users.remove(object);
            if !is_secret {
                self.services_version += 1;
            } else if self.secret_id(object).is_none() {
                self.secrets.remove(object);
            }
        }
    }

    fn mark_stale(&mut self, placeholders: impl IntoIterator<Item = Fingerprint>) {
        for placeholder in placeholders {
            self.resolutions.entry(placeholder).and_modify(|resolution| resolution.is_stale = true);
            self.due.insert(placeholder);
        }
    }

    pub(super) fn services_version(&self) -> u64 {
        self.services_version
    }

    pub(super) fn wanted_services(&self) -> impl Iterator<Item = &ObjectRef> {
        self.service_users.keys()
    }

    pub(super) fn set_has_all_services(&mut self) {
        self.has_all_services = true;
    }

    pub(super) fn set_service(&mut self, object: &ObjectRef, lookup: Option<Lookup>) {
        if self.services.get(object) != lookup.as_ref() {
            self.services.remove(object);
            self.services.extend(lookup.map(|lookup| (object.clone(), lookup)));
            self.mark_stale(self.service_users.get(object).cloned().unwrap_or_default());
        }
    }

    pub(super) fn set_secret(&mut self, object: &ObjectRef, present: Option<(ObjectId, Arc<Secret>)>) {
        let users = self.secret_users.get(object).cloned().unwrap_or_default();
        if present.is_none() && users.is_empty() {
            self.secrets.remove(object);
            return;
        }
        let state = self.secrets.entry(object.clone()).or_default();
        let good = present.as_ref().map(|(_, secret)| secret).filter(|secret| secret.fault().is_none());
        (state.last_good, state.present) = (good.cloned().or(state.last_good.take()), present);
        self.recounts.insert(object.clone());
        self.mark_stale(users);
    }

    pub(super) fn set_secrets_listed(&mut self, namespace: &str, outcome: Result<(), String>) {
        self.secret_namespaces.entry(namespace.to_owned()).and_modify(|listed| *listed = Some(outcome));
        let users = self.secret_users.iter().filter(|(object, _)| &*object.namespace == namespace);
        self.mark_stale(users.flat_map(|(_, all)| all).copied().collect::<Vec<_>>());
    }

    /// The ledger's entry for the Secret's present version.
    pub(super) fn secret_id(&self, object: &ObjectRef) -> Option<ObjectId> {
        self.secrets.get(object)?.present.as_ref().map(|(id, _)| *id)
    }

    pub(super) fn secret_users(&self, object: &ObjectRef) -> impl Iterator<Item = &Resolution> {
        self.secret_users.get(object).into_iter().flatten().filter_map(|user| self.get(*user))
    }

    /// The Secrets that some generation of the object refers to.
    pub(super) fn secrets_of(&self, id: ObjectId) -> impl Iterator<Item = &ObjectRef> {
        self.secrets_by_object.get(&id).into_iter().flatten()
    }

    pub(super) fn take_recounts(&mut self) -> BTreeSet<ObjectRef> {
        mem::take(&mut self.recounts)
    }
}
