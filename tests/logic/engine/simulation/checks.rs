//! The promises, judged by the model proxies' own config and by what the model API server has stored.

use std::{collections::BTreeSet, time::Duration};

use rollcall::model::{resource::Key, status::Reason};

use super::{
    PROXIES, Sim, TICK,
    api::Object,
    proxies::Member,
    specs::{NAMES, Spec},
};
use crate::support::process::verdict;

/// Longer than a lost replica is waited for, and than refused content waits for its next try, with a drain after that.
const TIME_TO_SETTLE: Duration = Duration::from_mins(30);
/// Longer than any fault lasts.
const QUIET: Duration = Duration::from_secs(50);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Broken {
    EarlyTrue(String),
    WentBack(String),
    LostCluster(String),
    Miscount(String),
    ForeignConditionLost(String),
    TooManyWrites(String),
    Unsettled(String),
}

pub(super) fn selects(object: &Object, member: &Member) -> bool {
    ["rollcall-system", member.namespace].contains(&object.meta.name.namespace.as_str())
        && object.spec.is_some_and(|spec| spec.zone.is_none_or(|zone| zone == member.zone))
}

fn lack(object: &Object, member: &Member) -> Option<String> {
    let mut wanted = object.spec.filter(|_| selects(object, member))?.resources.iter();
    let lacking = wanted.find(|resource| {
        member.proxy.running(&resource.key).is_none_or(|loaded| !loaded.is(resource))
            || member.proxy.is_warming(&resource.key.name)
    });
    lacking.map(|resource| format!("lacks {}", resource.key))
}

/// What a proxy has of an object beyond what that gives it.
fn excess<'a>(index: usize, object: Option<&Object>, member: &'a Member) -> impl Iterator<Item = Key> + 'a {
    let wanted = object
        .filter(|object| selects(object, member))
        .and_then(|object| object.spec)
        .map_or(&[][..], |spec| &spec.resources);
    let ours = member
        .proxy
        .all_running()
        .map(|(key, _)| key)
        .filter(move |key| key.name.ends_with(&index.to_string()));
    ours.filter(move |key| wanted.iter().all(|resource| resource.key != *key))
}

impl Sim {
    pub(super) fn fail(&mut self, broken: Broken) {
        self.note(format_args!("BROKEN: {broken:?}"));
        self.broken.get_or_insert(broken);
    }

    pub(super) fn check_patience(&mut self, is_hasty: bool) {
        if is_hasty {
            self.fail(Broken::TooManyWrites("one was sent beside another, or before Retry-After".to_owned()));
        }
    }

    /// After each status write that is stored, which the process in `slot` made.
    pub(super) fn check_status(&mut self, slot: usize, index: usize) {
        let object = self.api.objects[index].clone().unwrap();
        let status = &object.meta.status;
        let said = format!("{} is {}", NAMES[index], verdict(status.field("conditions")));
        self.note(format_args!("{said}"));
        if status.conditions().first().filter(|first| first["type"] == "Other") != object.foreign.as_ref() {
            self.fail(Broken::ForeignConditionLost(said.clone()));
        }
        if status.field("progress")["total"].as_u64() > Some(PROXIES as u64) {
            self.fail(Broken::Miscount(said.clone()));
        }
        if status.reason_at(object.meta.generation) != Some(Reason::UpToDate) {
            if let Some(wrong) = self.lacks_reached_generation(&object) {
                self.fail(Broken::EarlyTrue(format!("{said} But {wrong}")));
            }
            return;
        }
        // The documented assumption: only a server that saw the lost edits can tell that a restored True is out of date.
        if object.is_restored_true && !self.process(slot).rewound.contains(&object.meta.uid) {
            return;
        }
        self.been_true.insert((object.meta.uid.clone(), object.meta.generation));
        let obliged = self
            .fleet
            .iter()
            .enumerate()
            .filter(|(_, member)| member.serving_since.is_some_and(|since| since < object.edited));
        let mut wrongs = obliged.filter_map(|(at, member)| {
            // A replica cannot tell whose leftovers a proxy brings to it, nor those of an object that it never knew.
            let excess = || {
                excess(index, Some(&object), member)
                    .find(|key| !(said.contains("Draining") && member.monitor.is_kept_for_a_drain(key)))
                    .filter(|_| member.has_moved < Some(object.edited) && object.meta.generation > 1)
                    .map(|key| format!("still has {key}"))
            };
            Some(format!("p{at} {}", lack(&object, member).or_else(excess)?))
        });
        if let Some(wrong) = wrongs.next().or(object.spec.is_none().then(|| "it is invalid".to_owned())) {
            self.fail(Broken::EarlyTrue(format!("{said} But {wrong}")));
        }
    }

    /// If the status says that every proxy has had an earlier generation: a proxy that has something older.
    fn lacks_reached_generation(&self, object: &Object) -> Option<String> {
        let reached = object.meta.status.reached_generation().filter(|it| *it < object.meta.generation)?;
        let since = &object.history[usize::try_from(reached).unwrap() - 1..];
        // A proxy goes back to the last good generation after a bad one, and the backup's word is not ours.
        let is_sound = |spec: &Spec| !spec.is_refused() && !spec.needs_another();
        let specs =
            since.iter().map(|(spec, _)| spec.filter(|spec| is_sound(spec))).collect::<Option<Vec<_>>>()?;
        if self.been_true.contains(&(object.meta.uid.clone(), reached)) || self.api.has_been_restored {
            return None;
        }
        let made = since[0].1;
        let obliged = self.fleet.iter().enumerate().filter(|(_, member)| {
            let selects = |spec| selects(&Object { spec: Some(spec), ..object.clone() }, member);
            member.serving_since.is_some_and(|since| since < made)
                && member.has_moved < Some(made)
                && specs.iter().copied().all(selects)
        });
        obliged.into_iter().find_map(|(at, member)| {
            let is_older = |key: &&Key| {
                let is_dropped = specs.iter().any(|spec| spec.resources.iter().all(|it| it.key != **key));
                let only_drains = is_dropped && member.monitor.is_kept_for_a_drain(key);
                let has = member.proxy.running(key).filter(|_| !only_drains);
                specs.iter().all(|spec| match (spec.resources.iter().find(|it| it.key == **key), has) {
                    (Some(resource), Some(loaded)) => !loaded.is(resource),
                    (resource, loaded) => resource.is_some() || loaded.is_some(),
                })
            };
            specs[0]
                .resources
                .iter()
                .map(|it| &it.key)
                .find(is_older)
                .map(|key| format!("p{at} has an older {key}"))
        })
    }

    /// Whether each cluster that a proxy is given, or has a route to, comes from exactly one object.
    fn fits_together(&self, member: &Member) -> bool {
        let objects = self.api.objects.iter().flatten().filter(|object| selects(object, member));
        let given: Vec<_> =
            objects.filter_map(|object| object.spec).flat_map(|spec| &spec.resources).collect();
        let mut keys = given.iter().flat_map(|resource| resource.references.iter().chain([&resource.key]));
        keys.all(|key| given.iter().filter(|resource| resource.key == *key).count() == 1)
    }

    /// What is still amiss, if every proxy and replica were done.
    fn unsettled(&self) -> Option<String> {
        if self.fleet.iter().any(|member| member.proxy.deadline().is_some()) {
            return Some("a proxy's listener keeps being replaced or removed".to_owned());
        }
        // A changed selector that matches no proxy is not applied.
        let is_held_back = |object: &Object| {
            !self.fleet.iter().any(|member| selects(object, member))
                && object.meta.status.reason_at(object.meta.generation) == Some(Reason::Blocked)
        };
        let is_sound =
            |object: &Object| object.spec.is_some_and(|spec| !spec.is_refused()) && !is_held_back(object);
        let are_all_sound = self.api.objects.iter().flatten().all(is_sound)
            && self.fleet.iter().all(|member| self.fits_together(member));
        for (index, object) in self.api.objects.iter().enumerate() {
            let mut wrongs = self.fleet.iter().filter_map(|member| {
                (excess(index, object.as_ref(), member).next().map(|key| format!("still has {key}")))
                    .or(object.as_ref().and_then(|object| lack(object, member)))
            });
            if let Some(wrong) = wrongs.next().filter(|_| are_all_sound) {
                return Some(format!("for {}, a proxy {wrong}", NAMES[index]));
            }
            let Some(object) = object else { continue };
            let selected = self.fleet.iter().filter(|member| selects(object, member));
            let selected = selected.map(|member| member.node_id).collect::<BTreeSet<_>>().len();
            let is_whole = object.meta.status.field("progress")["total"] == selected;
            let is_right = match object.meta.status.reason_at(object.meta.generation) {
                Some(Reason::UpToDate | Reason::NoProxies) => {
                    is_whole && self.fleet.iter().all(|member| lack(object, member).is_none())
                }
                Some(Reason::Invalid) => object.spec.is_none(),
                Some(Reason::Rejected | Reason::Blocked) => !are_all_sound,
                _ => false,
            };
            if !is_right {
                return Some(format!(
                    "{} is {}",
                    NAMES[index],
                    verdict(object.meta.status.field("conditions"))
                ));
            }
        }
        let objects = self.api.objects.iter().flatten().count();
        let remembered: Vec<_> =
            self.slots.iter().flatten().map(|process| process.engine.records().count()).collect();
        let revisions = self.api.revisions.len();
        // A second server may store an object that the first has finished with. The next start deletes that.
        let has_strays = revisions > objects && !self.are_lone;
        if are_all_sound && (has_strays || remembered.iter().any(|count| *count != objects)) {
            return Some(format!(
                "{objects} objects have {revisions} revisions, and the replicas know of {remembered:?}"
            ));
        }
        (!self.fleet.iter().all(Member::is_connected)).then(|| "a proxy finds no replica".to_owned())
    }

    /// With no more trouble, every verdict becomes final and right, and then nothing is written.
    pub(super) fn check_the_end(&mut self) {
        let (limit, mut quiet_since, mut writes) =
            (self.now + TIME_TO_SETTLE, self.now, self.api.status_writes);
        while self.broken.is_none() {
            self.tick(10_000);
            if self.api.status_writes != writes {
                (quiet_since, writes) = (self.now, self.api.status_writes);
            }
            if self.now >= quiet_since + QUIET || self.now >= limit {
                match self.unsettled() {
                    None if self.now < limit => break,
                    None => self.fail(Broken::TooManyWrites("they never stop".to_owned())),
                    Some(why) if self.now >= limit => self.fail(Broken::Unsettled(why)),
                    Some(_) => quiet_since += 20 * TICK,
                }
            }
        }
        if writes > self.write_budget {
            self.fail(Broken::TooManyWrites(format!(
                "{writes}, where the events justify {}",
                self.write_budget
            )));
        }
    }
}
