//! A reporter over real gRPC, and CRDs to report on.

use std::sync::{
    Arc, LazyLock,
    atomic::{AtomicBool, Ordering},
};

use futures::{
    StreamExt,
    channel::mpsc::{UnboundedSender, unbounded},
};
use http_body_util::{BodyStream, StreamBody};
use rollcall::model::proto::report::{ReportRequest, ReportResponse, reporting_client::ReportingClient};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tonic::{
    Request, Status, Streaming,
    body::Body,
    transport::{Channel, Endpoint},
};
use tower::ServiceExt;

use crate::{
    cluster::Cluster,
    support::{PATIENCE, report::Say, until},
};

/// The server runs with just the rights that this page says it needs.
const RIGHTS: &str = include_str!("../../../docs/reference/report-api.md");
pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub(crate) struct Reporter {
    requests: UnboundedSender<ReportRequest>,
    responses: Streaming<ReportResponse>,
    sent: u64,
    is_cancelled: Arc<AtomicBool>,
}

impl Reporter {
    pub(crate) fn open(port: u16) -> Self {
        let _runtime = RUNTIME.enter();
        Self::open_on(Endpoint::try_from(format!("http://127.0.0.1:{port}")).unwrap().connect_lazy(), None)
            .unwrap()
    }

    pub(crate) fn open_on(channel: Channel, token: Option<&str>) -> Result<Self, Status> {
        let (requests, stream) = unbounded();
        let mut request = Request::new(stream);
        if let Some(token) = token {
            request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        let is_cancelled = Arc::new(AtomicBool::new(false));
        let flag = is_cancelled.clone();
        // hyper resets a stream with the reason that it finds among the causes of its body's failure.
        let channel = channel.map_request(move |request: http::Request<Body>| {
            let flag = flag.clone();
            let fail = move |frame| {
                let cancel = || Status::from_error(Box::new(h2::Error::from(h2::Reason::CANCEL)));
                if flag.load(Ordering::Relaxed) { Err(cancel()) } else { frame }
            };
            request.map(|body| Body::new(StreamBody::new(BodyStream::new(body).map(fail))))
        });
        let responses = RUNTIME.block_on(ReportingClient::new(channel).report(request))?.into_inner();
        Ok(Self { requests, responses, sent: 0, is_cancelled })
    }

    #[track_caller]
    pub(crate) fn start(port: u16, first: Say) -> Self {
        let mut reporter = Self::open(port);
        reporter.send(first);
        reporter
    }

    pub(crate) fn next(&mut self) -> Result<Option<ReportResponse>, Status> {
        RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, self.responses.message()).await }).unwrap()
    }

    /// Returns once it has been applied.
    pub(crate) fn try_send(&mut self, request: Say) -> Result<(), Status> {
        _ = self.requests.unbounded_send(request.0);
        self.sent += 1;
        assert_eq!(self.next()?, Some(ReportResponse { applied: self.sent }));
        Ok(())
    }

    #[track_caller]
    pub(crate) fn send(&mut self, request: Say) {
        self.try_send(request).unwrap();
    }

    /// Resets the stream with CANCEL, as a client does whose context is cancelled.
    pub(crate) fn cancel(self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
        self.requests.unbounded_send(ReportRequest::default()).unwrap();
    }

    pub(crate) fn goodbye(mut self) {
        self.requests.close_channel();
        assert_eq!(self.next().unwrap(), None);
    }
}

/// A status with the conditions that controller-gen would make, less the field `without`.
pub(crate) fn status_schema(without: &str) -> Value {
    let text = json!({"type": "string"});
    let mut fields = json!({
        "type": text, "status": text, "reason": text, "message": text,
        "observedGeneration": {"type": "integer"},
        "lastTransitionTime": {"type": "string", "format": "date-time"},
    });
    fields.as_object_mut().unwrap().remove(without);
    let conditions = json!({"type": "array", "items": {"type": "object", "properties": fields}});
    json!({"type": "object", "properties": {"conditions": conditions, "observedGeneration": {"type": "integer"}, "progress": text}})
}

/// `Widget` is `widgets.example.com`, or `wid` for short.
pub(crate) fn crd(kind: &str, scope: &str, status: &Value) -> Value {
    let plural = kind.to_lowercase() + "s";
    let spec = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.example.com")},
        "spec": {
            "group": "example.com",
            "scope": scope,
            "names": {"kind": kind, "plural": plural, "shortNames": [plural[..3]]},
            "versions": [{
                "name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec, "status": status}}},
            }],
        },
    })
}

pub(crate) fn manifest(kind: &str, name: &str, edit: u32) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": name}, "spec": {"edit": edit}})
}

impl Cluster {
    pub(crate) fn allow_tracking(&self, plurals: &[&str]) {
        for plural in plurals {
            self.apply_roles(&RIGHTS.replace("widgets", plural));
        }
    }

    /// Installs a [`crd`] whose status may hold anything.
    pub(crate) fn install_kind(&self, kind: &str, scope: &str) {
        let crd = crd(kind, scope, &json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}));
        self.apply(&crd);
        let name = crd["metadata"]["name"].as_str().unwrap();
        self.kubectl(&format!("wait crd/{name} --for condition=Established --timeout 90s"));
    }

    /// Applies it as soon as its CRD is served, and returns its UID.
    pub(crate) fn put(&self, object: &Value) -> String {
        let apply = || self.try_kubectl("apply -f - -o jsonpath={.metadata.uid}", &object.to_string());
        until("an object", apply, |ran| ran.code == 0).out
    }
}
