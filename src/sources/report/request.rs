//! Checks all of a request before any of it counts.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    Id, Uid,
    limits::{
        Charge, Limits, MAX_ID, MAX_KINDS, MAX_NAME, MAX_REPORTERS, ReportError, check_id, quoted, within,
    },
    position::Position,
    reporter::Reporter,
    versions,
    versions::{ENTRY_BYTES, Versions},
};
use crate::model::{proto::report as proto, status::Validation};

pub(crate) struct Hello {
    pub(crate) name: Id,
    pub(crate) kinds: BTreeSet<Id>,
    pub(super) peers: BTreeSet<Id>,
}

impl Hello {
    pub(crate) fn read(hello: &proto::Hello) -> Result<Self, ReportError> {
        within(hello.kinds.len(), MAX_KINDS, "kinds in a hello")?;
        within(hello.peers.len(), MAX_REPORTERS, "peers in a hello")?;
        check_id(&hello.reporter, MAX_NAME, "bytes in a reporter's name")?;
        let read = |names: &[String], of| -> Result<BTreeSet<Id>, ReportError> {
            names.iter().map(|name| check_id(name, MAX_NAME, of).map(|()| name.as_str().into())).collect()
        };
        if hello.kinds.is_empty() {
            return Err(ReportError::Malformed("the hello names no kind".to_owned()));
        }
        Ok(Self {
            name: hello.reporter.as_str().into(),
            kinds: read(&hello.kinds, "bytes in a kind")?,
            peers: read(&hello.peers, "bytes in a peer's name")?,
        })
    }
}

/// How far a reporter has processed one object.
pub(super) struct Observed {
    /// `None` for the deletion.
    pub(super) generation: Option<i64>,
    pub(super) is_invalid: bool,
    pub(super) validation: Option<Validation>,
    _charge: Charge,
}

impl Observed {
    fn read(stated: &proto::Observation, versions: &mut Versions) -> Result<(Uid, Self), ReportError> {
        let object = stated.object.as_ref();
        let object =
            object.ok_or_else(|| ReportError::Malformed("an observation has no object".to_owned()))?;
        let validation = stated.validated.then(|| Validation::new(&stated.errors, &stated.warnings));
        let text = match &validation {
            Some(Validation::Warnings(text) | Validation::Invalid(text)) => text.len(),
            Some(Validation::Valid) | None => 0,
        };
        let observed = Self {
            generation: (!stated.deleted).then(|| versions::generation(object)).transpose()?,
            is_invalid: !stated.errors.is_empty(),
            validation,
            _charge: versions.meter.charge(ENTRY_BYTES + text),
        };
        Ok((versions.uid(&object.uid)?, observed))
    }
}

/// A request that can no longer be refused.
pub(super) struct Batch {
    pub(super) positions: BTreeMap<Id, Position>,
    pub(super) observed: BTreeMap<Uid, Observed>,
    pub(super) gone: BTreeSet<Id>,
}

impl Batch {
    /// It changes only the reporter's versions, which a refusal discards along with the stream.
    pub(super) fn read(
        request: &proto::ReportRequest,
        reporter: &mut Reporter,
        limits: &Limits,
    ) -> Result<Self, ReportError> {
        let versions = &mut reporter.versions;
        versions.define(&request.versions, limits)?;
        let mut batch = Self { positions: BTreeMap::new(), observed: BTreeMap::new(), gone: BTreeSet::new() };
        for proxy in &request.proxies {
            check_id(&proxy.id, MAX_ID, "bytes in a proxy id")?;
            batch.positions.insert(proxy.id.as_str().into(), Position::read(proxy, versions)?);
            versions.meter.check(limits)?;
        }
        for stated in &request.observed {
            batch.observed.extend([Observed::read(stated, versions)?]);
            versions.meter.check(limits)?;
        }
        for id in &request.gone {
            if batch.positions.contains_key(id.as_str()) {
                return Err(ReportError::Malformed(format!("proxy {} is both listed and gone", quoted(id))));
            }
            batch.gone.insert(Arc::from(id.as_str()));
        }
        request.retired.iter().for_each(|id| versions.retire(id));
        within(versions.len(), limits.versions, "versions for one reporter")?;
        batch.check_totals(reporter, limits)?;
        Ok(batch)
    }

    fn check_totals(&self, reporter: &Reporter, limits: &Limits) -> Result<(), ReportError> {
        let (mut proxies, mut pairs) = reporter.load();
        for (id, position) in &self.positions {
            let before = reporter.position_of(id);
            proxies += usize::from(before.is_none());
            pairs = pairs + position.size() - before.map_or(0, Position::size);
        }
        within(proxies, limits.proxies, "proxies for one reporter")?;
        within(pairs, limits.pairs, "pairs of a proxy and an object for one reporter")?;
        let is_new = |(uid, observed): &(&Uid, &Observed)| {
            observed.generation.is_some() && !reporter.observed.contains_key(*uid)
        };
        let observed = reporter.observed.len() + self.observed.iter().filter(is_new).count();
        within(observed, limits.objects, "observed objects for one reporter")
    }
}
