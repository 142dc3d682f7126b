//! The promises, judged by the model proxies' own config and by what the model API server has stored.

use std::time::Duration;

use rollcall::verdict::Reason;

use super::{PROXIES, Sim, TICK, api::Object, proxies::Member, specs::NAMES};
use crate::support::process::verdict;

/// Longer than a lost replica is waited for, and than refused content waits for its next try.
const TIME_TO_SETTLE: Duration = Duration::from_mins(20);
/// Longer than any fault lasts.
const QUIET: Duration = Duration::from_secs(50);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Broken {
    EarlyTrue(String),
    Miscount(String),
    ForeignConditionLost(String),
    TooManyWrites(String),
    Unsettled(String),
}

fn selects(object: &Object, member: &Member) -> bool {
    ["rollcall-system", member.namespace].contains(&object.meta.name.namespace.as_str())
        && object.spec.is_some_and(|spec| spec.zone.is_none_or(|zone| zone == member.zone))
}

fn lack(object: &Object, member: &Member) -> Option<String> {
    let mut wanted = object.spec.filter(|_| selects(object, member))?.resources.iter();
    let lacking = wanted.find(|resource| {
        member.proxy.running(&resource.key).is_none_or(|loaded| loaded.body != resource.body)
            || member.proxy.is_warming(&resource.key.name)
    });
    lacking.map(|resource| format!("lacks {}", resource.key))
}

fn excess(index: usize, object: Option<&Object>, member: &Member) -> Option<String> {
    let wanted = object
        .filter(|object| selects(object, member))
        .and_then(|object| object.spec)
        .map_or(&[][..], |spec| &spec.resources);
    let mut ours =
        member.proxy.all_running().map(|(key, _)| key).filter(|key| key.name.ends_with(&index.to_string()));
    ours.find(|key| wanted.iter().all(|resource| resource.key != *key)).map(|key| format!("still has {key}"))
}

impl Sim {
    fn fail(&mut self, broken: Broken) {
        self.note(format_args!("BROKEN: {broken:?}"));
        self.broken.get_or_insert(broken);
    }

    pub(super) fn check_patience(&mut self, is_hasty: bool) {
        if is_hasty {
            self.fail(Broken::TooManyWrites("one was sent beside another, or before Retry-After".to_owned()));
        }
    }

    /// After each status write that is stored.
    pub(super) fn check_status(&mut self, index: usize) {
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
            return;
        }
        let generation = (object.meta.uid.clone(), object.meta.generation);
        self.been_true.insert(generation.clone());
        let obliged = self.fleet.iter().enumerate().filter(|(_, member)| {
            member.serving_since.is_some_and(|since| since < object.edited)
                && !member.set_back.contains(&generation)
        });
        let mut wrongs = obliged.filter_map(|(at, member)| {
            // A replica cannot tell whose leftovers a proxy brings to it, nor those of an object that it never knew.
            let excess = || {
                excess(index, Some(&object), member)
                    .filter(|_| member.has_moved < Some(object.edited) && object.meta.generation > 1)
            };
            Some(format!("p{at} {}", lack(&object, member).or_else(excess)?))
        });
        if let Some(wrong) = wrongs.next().or(object.spec.is_none().then(|| "it is invalid".to_owned())) {
            self.fail(Broken::EarlyTrue(format!("{said} But {wrong}")));
        }
    }

    /// What is still amiss, if every proxy and replica were done.
    fn unsettled(&self) -> Option<String> {
        let is_sound = |object: &Object| object.spec.is_some_and(|spec| !spec.label.starts_with("refused"));
        let are_all_sound = self.api.objects.iter().flatten().all(is_sound);
        for (index, object) in self.api.objects.iter().enumerate() {
            let mut wrongs = self.fleet.iter().filter_map(|member| {
                excess(index, object.as_ref(), member)
                    .or(object.as_ref().and_then(|object| lack(object, member)))
            });
            if let Some(wrong) = wrongs.next().filter(|_| are_all_sound) {
                return Some(format!("for {}, a proxy {wrong}", NAMES[index]));
            }
            let Some(object) = object else { continue };
            let selected = self.fleet.iter().filter(|member| selects(object, member)).count();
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
        if are_all_sound && (revisions > objects || remembered.iter().any(|count| *count != objects)) {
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
