//! How the tasks of each source reach their state machine. The engine lends the ledger only to calls that need it.

use std::time::Instant;

use super::Engine;
use crate::{
    model::{proto::report::ReportRequest, resource::Protocol},
    replication::Replicas,
    rollout::ledger::{Ledger, StreamId},
    sources::{
        ads::{
            self,
            request::{Node, StreamError},
        },
        report::{Ending, ReporterId, Reports, limits::ReportError},
    },
};

impl Engine {
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// For a state machine that its own task keeps, as Istio's observer and the stores do.
    pub fn ledger_mut(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    pub fn ads(&self) -> &ads::Server {
        &self.ads
    }

    pub fn ads_mut(&mut self) -> &mut ads::Server {
        &mut self.ads
    }

    /// See [`ads::Server::open`].
    pub fn open_ads_stream(
        &mut self,
        node: Node,
        protocol: Protocol,
        salt: u64,
        now: Instant,
    ) -> Result<StreamId, StreamError> {
        self.ads.open(&mut self.ledger, node, protocol, salt, now)
    }

    pub fn close_ads_stream(&mut self, stream: StreamId, now: Instant) {
        self.ads.close(&mut self.ledger, stream, now);
    }

    pub fn reports(&self) -> &Reports {
        &self.reports
    }

    pub fn reports_mut(&mut self) -> &mut Reports {
        &mut self.reports
    }

    /// See [`Reports::handle`].
    pub fn handle_report(
        &mut self,
        reporter: ReporterId,
        request: &ReportRequest,
        now: Instant,
    ) -> Result<Vec<ReporterId>, ReportError> {
        self.reports.handle(reporter, request, &mut self.ledger, now)
    }

    pub fn end_report_stream(&mut self, reporter: ReporterId, ending: Ending, now: Instant) {
        self.reports.end(reporter, ending, &mut self.ledger, now);
    }

    /// `None` in a server that runs alone.
    pub fn replicas(&self) -> Option<&Replicas> {
        self.replicas.as_ref()
    }

    /// With the ledger, which the links between replicas copy from and into.
    pub fn replicas_mut(&mut self) -> Option<(&mut Replicas, &mut Ledger)> {
        Some((self.replicas.as_mut()?, &mut self.ledger))
    }
}
