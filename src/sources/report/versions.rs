//! The versions that one stream has defined, by id.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{
    Uid,
    limits::{Charge, Limits, MAX_ID, MAX_UID, Meter, ReportError, check_id, quoted, within},
    version::Version,
};
use crate::model::proto::report as proto;

/// What an entry of a table costs, apart from its text.
pub(super) const ENTRY_BYTES: usize = 200;
/// How many UIDs the remembered differences hold, at most.
const MAX_REMEMBERED: usize = 200_000;
const FIRST_SWEEP: usize = 1024;

#[derive(Default)]
pub(super) struct Versions {
    pub(super) meter: Meter,
    by_id: HashMap<String, (Version, Charge)>,
    last_serial: u64,
    /// Each UID once, however many versions hold it.
    uids: HashMap<Uid, Charge>,
    /// How many of those the last sweep left.
    swept: usize,
    differences: HashMap<(u64, u64), Arc<[Uid]>>,
    remembered: usize,
}

impl Versions {
    pub(super) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(super) fn uid(&mut self, text: &str) -> Result<Uid, ReportError> {
        if let Some((uid, _)) = self.uids.get_key_value(text) {
            return Ok(uid.clone());
        }
        check_id(text, MAX_UID, "bytes in a UID")?;
        if self.uids.len() >= FIRST_SWEEP.max(2 * self.swept) {
            self.forget_differences();
            self.uids.retain(|uid, _| Arc::strong_count(uid) > 1);
            self.swept = self.uids.len();
        }
        let uid = Uid::from(text);
        self.uids.insert(uid.clone(), self.meter.charge(ENTRY_BYTES + text.len()));
        Ok(uid)
    }

    /// The empty id names the default version.
    pub(super) fn get(&self, id: &str) -> Result<Version, ReportError> {
        match self.by_id.get(id) {
            Some((version, _)) => Ok(version.clone()),
            None if id.is_empty() => Ok(Version::default()),
            None => Err(ReportError::Malformed(format!("unknown version id {}", quoted(id)))),
        }
    }

    /// A base may come before or after the versions that are built on it.
    pub(super) fn define(&mut self, versions: &[proto::Version], limits: &Limits) -> Result<(), ReportError> {
        let mut waiting = HashMap::new();
        for version in versions {
            check_id(&version.id, MAX_ID, "bytes in a version id")?;
            if waiting.insert(version.id.as_str(), version).is_some_and(|other| other != version) {
                return Err(redefined(&version.id));
            }
        }
        for version in versions {
            let (mut chain, mut on_chain, mut id) = (Vec::new(), HashSet::new(), version.id.as_str());
            while let Some(version) = waiting.remove(id) {
                on_chain.insert(id);
                chain.push(version);
                id = &version.base;
            }
            if on_chain.contains(id) {
                return Err(ReportError::Malformed(format!(
                    "a cycle of bases through version {}",
                    quoted(id)
                )));
            }
            chain.into_iter().rev().try_for_each(|version| self.build(version, limits))?;
        }
        Ok(())
    }

    fn build(&mut self, stated: &proto::Version, limits: &Limits) -> Result<(), ReportError> {
        let mut version = self.get(&stated.base)?;
        for object in &stated.objects {
            let (uid, generation) = (self.uid(&object.uid)?, generation(object)?);
            version.set(&uid, Some(generation), &self.meter);
        }
        for uid in &stated.removed {
            version.set(&uid.as_str().into(), None, &self.meter);
        }
        within(version.len(), limits.objects, "objects in a version")?;
        if let Some((known, _)) = self.by_id.get(&stated.id) {
            return known.differences(&version).is_empty().then_some(()).ok_or_else(|| redefined(&stated.id));
        }
        self.last_serial += 1;
        version.serial = self.last_serial;
        self.by_id.insert(stated.id.clone(), (version, self.meter.charge(ENTRY_BYTES + stated.id.len())));
        self.meter.check(limits)
    }

    /// Proxies that are at the version stay there.
    pub(super) fn retire(&mut self, id: &str) {
        self.by_id.remove(id);
    }

    /// The objects that differ between two versions. It is worked out once for all the proxies that make this move.
    pub(super) fn differences(&mut self, from: &Version, to: &Version) -> Arc<[Uid]> {
        let key = (from.serial.min(to.serial), from.serial.max(to.serial));
        if let Some(known) = self.differences.get(&key) {
            return known.clone();
        }
        let found: Arc<[Uid]> = from.differences(to).into();
        let cost = found.len() + 8;
        if self.remembered + cost > MAX_REMEMBERED {
            self.forget_differences();
        }
        self.remembered += cost;
        self.differences.insert(key, found.clone());
        found
    }

    fn forget_differences(&mut self) {
        self.differences.clear();
        self.remembered = 0;
    }
}

pub(super) fn generation(object: &proto::ObjectVersion) -> Result<i64, ReportError> {
    let proto::ObjectVersion { uid, generation } = object;
    if *generation > 0 {
        return Ok(*generation);
    }
    Err(ReportError::Malformed(format!(
        "object {} has generation {generation}, but they start at 1",
        quoted(uid)
    )))
}

fn redefined(id: &str) -> ReportError {
    ReportError::Malformed(format!("version {} is defined twice, with different contents", quoted(id)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_stays_level_while_objects_come_and_go_and_bases_are_retired() {
        let (mut versions, mut peak) = (Versions::default(), 0);
        for n in 1..50_000 {
            let base = if n == 1 { String::new() } else { (n - 1).to_string() };
            let objects = vec![proto::ObjectVersion { uid: format!("u{n}"), generation: 1 }];
            let removed = vec![format!("u{}", n - 100)];
            let next = proto::Version { id: n.to_string(), objects, base: base.clone(), removed };
            versions.define(&[next], &Limits::default()).unwrap();
            let (from, to) = (versions.get(&base).unwrap(), versions.get(&n.to_string()).unwrap());
            let changed = versions.differences(&from, &to);
            assert_eq!(changed.len(), if n > 100 { 2 } else { 1 });
            assert!(Arc::ptr_eq(&changed, &versions.differences(&from, &to)));
            versions.retire(&base);
            peak = peak.max(versions.meter.bytes());
        }
        assert!(peak < 300_000, "{peak}");
    }
}
