//! The Report API over gRPC.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Request, Response, Status, Streaming, service::Routes};

use crate::{
    model::{
        object,
        proto::report::{
            DESCRIPTORS, Hello, ReportRequest, ReportResponse, reporting_server,
            reporting_server::ReportingServer,
        },
        text,
    },
    server::{
        auth::{Bearer, Caller, Guard, Permission},
        grpc::framing::MessageLimits,
        shared_engine::SharedEngine,
    },
    sources::report::{
        Ending, ReporterId,
        limits::{MAX_ENTRIES, MAX_MESSAGE, ReportError, quoted},
        request,
    },
};

/// A stream that has sent no hello is ended after this long.
const HELLO_TIMEOUT: Duration = Duration::from_secs(30);
const UNREAD_RESPONSES: usize = 64;

#[derive(Clone)]
struct Reporting {
    shared: Arc<SharedEngine>,
    guard: Guard,
    stop: CancellationToken,
    /// What tells each stream that a newer one has replaced it.
    replaced: Arc<Mutex<HashMap<ReporterId, CancellationToken>>>,
}

/// The Report API, to which the port's other services are added.
pub fn routes(shared: Arc<SharedEngine>, guard: Guard, stop: CancellationToken) -> Routes {
    let service = ReportingServer::new(Reporting { shared, guard, stop, replaced: Arc::default() });
    let routes = Routes::new(service.max_decoding_message_size(MAX_MESSAGE));
    MessageLimits::new(MAX_MESSAGE, MAX_ENTRIES)
        .screen(routes, DESCRIPTORS, "rollcall.v1alpha1.ReportRequest")
        .into()
}

impl From<ReportError> for Status {
    fn from(refusal: ReportError) -> Self {
        let code = match refusal {
            ReportError::Malformed(_) => Code::InvalidArgument,
            ReportError::Limit { .. } => Code::ResourceExhausted,
            ReportError::Untracked(_) => Code::FailedPrecondition,
            ReportError::NameTaken(_) => Code::AlreadyExists,
            ReportError::Replaced => Code::Aborted,
        };
        Self::new(code, refusal.to_string())
    }
}

pub(super) fn not_leading() -> Status {
    Status::unavailable("this replica is stopping or does not lead; connect again")
}

impl Reporting {
    /// Streams are limited, and every pod can get a valid token, so one that may report on nothing gets none.
    async fn admit(&self, caller: &Caller) -> Result<(), Status> {
        let kinds: Vec<_> = self
            .shared
            .update(|engine, _| engine.reports().kinds().map(|(kind, _)| kind.to_owned()).collect());
        let mut verdict = Ok(());
        for kind in kinds {
            verdict = self.guard.authorize(caller, Permission::Report(kind)).await;
            if verdict.is_ok() {
                break;
            }
        }
        Ok(verdict?)
    }
}

#[tonic::async_trait]
impl reporting_server::Reporting for Reporting {
    type ReportStream = BoxStream<'static, Result<ReportResponse, Status>>;

    async fn report(
        &self,
        request: Request<Streaming<ReportRequest>>,
    ) -> Result<Response<Self::ReportStream>, Status> {
        let caller = self.guard.authenticate(&Bearer::from(&request)).await?;
        self.admit(&caller).await?;
        let term = self.shared.leadership.term().ok_or_else(not_leading)?;
        let id = self.shared.update(|engine, _| engine.reports_mut().open())?;
        let (responses, sent) = mpsc::channel(UNREAD_RESPONSES);
        let session =
            Session { service: self.clone(), id, caller, term, name: None, applied: 0, answered: 0 };
        // A task of its own, so that a reporter which reads no responses is still heard.
        let last = tokio::spawn(session.run(request.into_inner(), responses));
        let last = stream::once(last).filter_map(async |last| last.ok().flatten());
        Ok(Response::new(ReceiverStream::new(sent).map(Ok).chain(last).boxed()))
    }
}

struct Session {
    service: Reporting,
    id: ReporterId,
    caller: Caller,
    term: CancellationToken,
    /// From its first hello.
    name: Option<String>,
    applied: u64,
    answered: u64,
}

impl Session {
    /// Returns what is left to send.
    async fn run(
        mut self,
        requests: Streaming<ReportRequest>,
        responses: mpsc::Sender<ReportResponse>,
    ) -> Option<Result<ReportResponse, Status>> {
        let (Reporting { shared, stop, replaced: streams, .. }, term) =
            (self.service.clone(), self.term.clone());
        let replaced = streams.lock().entry(self.id).or_default().clone();
        let ended = tokio::select! {
            ended = self.exchange(requests, &responses) => ended,
            () = replaced.cancelled() => Err(ReportError::Replaced.into()),
            () = term.cancelled() => Err(not_leading()),
            () = stop.cancelled() => Err(not_leading()),
        };
        streams.lock().remove(&self.id);
        // This server's shutdown says nothing about the reporter, and must not end up in a status.
        if !stop.is_cancelled() && !term.is_cancelled() {
            let ending = if ended.is_ok() { Ending::Goodbye } else { Ending::Broken };
            shared.update(|engine, now| engine.end_report_stream(self.id, ending, now));
            let reporter = self.name.as_deref();
            match &ended {
                Ok(()) => tracing::info!(reporter, "a reporter said goodbye"),
                Err(status) => {
                    let cause = text::line(status.message(), 500);
                    tracing::warn!(reporter, cause, "a reporter's stream ended");
                }
            }
        }
        let unanswered = (self.answered < self.applied).then_some(ReportResponse { applied: self.applied });
        ended.map(|()| unanswered).transpose()
    }

    async fn exchange(
        &mut self,
        mut requests: Streaming<ReportRequest>,
        responses: &mpsc::Sender<ReportResponse>,
    ) -> Result<(), Status> {
        let hello_due = tokio::time::Instant::now() + HELLO_TIMEOUT;
        loop {
            tokio::select! {
                biased;
                Ok(room) = responses.reserve(), if self.answered < self.applied => {
                    room.send(ReportResponse { applied: self.applied });
                    self.answered = self.applied;
                }
                request = requests.message() => match request? {
                    Some(request) => self.take(&request).await?,
                    None => return Ok(()),
                },
                () = tokio::time::sleep_until(hello_due), if self.applied == 0 => {
                    return Err(Status::deadline_exceeded("no hello came in time"));
                }
            }
        }
    }

    async fn take(&mut self, request: &ReportRequest) -> Result<(), Status> {
        if let Some(hello) = &request.hello {
            self.authorize(hello).await?;
        }
        let Reporting { shared, replaced, .. } = &self.service;
        let earlier = shared.update(|engine, now| {
            if self.term.is_cancelled() {
                return Err(not_leading());
            }
            Ok(engine.handle_report(self.id, request, now)?)
        })?;
        for id in earlier {
            replaced.lock().get(&id).inspect(|replaced| replaced.cancel());
        }
        if let Some(hello) = request.hello.as_ref().filter(|_| self.applied == 0) {
            self.announce(hello);
        }
        self.applied += 1;
        Ok(())
    }

    async fn authorize(&mut self, hello: &Hello) -> Result<(), Status> {
        let hello = request::Hello::read(hello)?;
        self.name.get_or_insert_with(|| text::line(&hello.name, 300));
        for kind in &hello.kinds {
            if !object::is_resource(kind) {
                let why = format!("the kind {} is not like widgets.example.com", quoted(kind));
                return Err(ReportError::Malformed(why).into());
            }
            self.service.guard.authorize(&self.caller, Permission::Report(kind.to_string())).await?;
        }
        Ok(())
    }

    fn announce(&self, hello: &Hello) {
        let reporter = self.name.as_deref();
        tracing::info!(
            reporter,
            user = self.caller.name(),
            kinds = hello.kinds.join(","),
            "a reporter connected"
        );
        let is_tracked =
            |kind| self.service.shared.update(|engine, _| engine.reports().kinds().any(|(k, _)| k == kind));
        for kind in hello.kinds.iter().filter(|kind| !is_tracked(kind.as_str())) {
            tracing::warn!(reporter, kind, "reports on this kind are ignored, since no --track names it");
        }
    }
}
