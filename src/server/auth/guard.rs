//! Checks a bearer token against the permission that its request needs.

use std::sync::Arc;

use futures::future;
use governor::{DefaultDirectRateLimiter, RateLimiter};
use http::{HeaderMap, HeaderValue, header::AUTHORIZATION};

use super::{
    ConnectionInfo, Denial,
    review::{AUDIENCE, Reviewer, Right, User},
};
use crate::{logging::COMPLAINTS, model::gateway_kinds::GATEWAY_CLASS};

const MAX_TOKEN: usize = 16 << 10;

/// What a caller wants to do. Each resource is `plural.group`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Permission {
    /// To report on objects of this resource.
    Report(String),
    /// To say which of Envoy Gateway's proxies have what.
    Relay,
    /// To act as a replica.
    Replica,
    /// To read one object. A cluster-scoped one has the namespace "".
    Get { resource: String, namespace: String, name: String },
    /// To read a resource's objects in one namespace, or with "" in all.
    List { resource: String, namespace: String },
    /// To read all that the server tracks.
    ListAll,
}

/// The token that a request carries. `Bearer::from(&request)` takes a request of tonic's or of http's.
#[derive(Clone)]
pub struct Bearer {
    authorization: Option<HeaderValue>,
    peer: Option<ConnectionInfo>,
}

impl Bearer {
    fn new(headers: &HeaderMap, extensions: &http::Extensions) -> Self {
        Self {
            authorization: headers.get(AUTHORIZATION).cloned(),
            peer: ConnectionInfo::of(extensions).cloned(),
        }
    }

    fn token(&self) -> Result<&str, Denial> {
        let words = self.authorization.as_ref().and_then(|header| header.to_str().ok()?.split_once(' '));
        match words.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim())
        {
            None | Some("") => Err(no_token()),
            Some(token) if token.len() > MAX_TOKEN => {
                Err(Denial::Unauthenticated(format!("the token is too long: the limit is {MAX_TOKEN} bytes")))
            }
            Some(token) => Ok(token),
        }
    }
}

impl<B> From<&http::Request<B>> for Bearer {
    fn from(request: &http::Request<B>) -> Self {
        Self::new(request.headers(), request.extensions())
    }
}

impl<T> From<&tonic::Request<T>> for Bearer {
    fn from(request: &tonic::Request<T>) -> Self {
        Self::new(request.metadata().as_ref(), request.extensions())
    }
}

/// Somebody who has passed a guard.
#[derive(Clone, Debug)]
pub struct Caller(Option<Arc<User>>);

impl Caller {
    /// The Kubernetes user. `None` on a port with no guard.
    pub fn name(&self) -> Option<&str> {
        self.0.as_ref().map(|user| user.name.as_str())
    }
}

/// The guard of a port that takes tokens.
#[derive(Clone)]
pub struct Guard(Option<Arc<Rules>>);

struct Rules {
    /// `None` with `--dir`.
    reviewer: Option<Reviewer>,
    root_namespace: String,
    tracked: Vec<String>,
    complaints: DefaultDirectRateLimiter,
}

impl Guard {
    pub(super) fn new(reviewer: Option<Reviewer>, root_namespace: &str, tracked: Vec<String>) -> Self {
        let (root_namespace, complaints) = (root_namespace.to_owned(), RateLimiter::direct(COMPLAINTS));
        Self(Some(Arc::new(Rules { reviewer, root_namespace, tracked, complaints })))
    }

    /// A guard that lets every caller through.
    pub(super) fn open() -> Self {
        Self(None)
    }

    pub(super) fn is_open(&self) -> bool {
        self.0.is_none()
    }

    pub(super) fn tracked(&self) -> &[String] {
        self.0.as_ref().map_or(&[], |rules| &rules.tracked)
    }

    pub async fn check(&self, bearer: &Bearer, permission: Permission) -> Result<Caller, Denial> {
        let caller = self.authenticate(bearer).await?;
        self.authorize(&caller, permission).await?;
        Ok(caller)
    }

    /// A stream does this once, since it may outlive its token, and [`Guard::authorize`] as it goes.
    pub async fn authenticate(&self, bearer: &Bearer) -> Result<Caller, Denial> {
        let Some(rules) = &self.0 else { return Ok(Caller(None)) };
        let user = rules.user(bearer).await;
        Ok(Caller(Some(user.inspect_err(|denial| rules.complain(bearer.peer.as_ref(), denial))?)))
    }

    pub async fn authorize(&self, caller: &Caller, permission: Permission) -> Result<(), Denial> {
        let Some(rules) = &self.0 else { return Ok(()) };
        let (reviewer, user) = (rules.reviewer()?, caller.0.as_ref().ok_or_else(no_token)?);
        let rights = rules.rights(permission);
        let answers = future::join_all(rights.iter().map(|right| reviewer.allow(user, right))).await;
        answers.into_iter().collect::<Result<(), _>>().inspect_err(|denial| rules.complain(None, denial))
    }
}

fn no_token() -> Denial {
    Denial::Unauthenticated(format!(
        "this needs a bearer token of audience {AUDIENCE}, as from `kubectl create token ACCOUNT --audience {AUDIENCE}`"
    ))
}

impl Rules {
    fn reviewer(&self) -> Result<&Reviewer, Denial> {
        let why = "this server runs with --dir, and has no API server to check tokens; name the port in its --insecure";
        self.reviewer.as_ref().ok_or_else(|| Denial::Forbidden(why.to_owned()))
    }

    async fn user(&self, bearer: &Bearer) -> Result<Arc<User>, Denial> {
        let reviewer = self.reviewer()?;
        let peer = bearer.peer.as_ref().filter(|peer| peer.is_encrypted).ok_or_else(|| {
            Denial::Unauthenticated(format!("this needs TLS, and a bearer token of audience {AUDIENCE}"))
        })?;
        reviewer.user(bearer.token()?, peer.address.ip()).await
    }

    fn rights(&self, permission: Permission) -> Vec<Right> {
        let may = |verb, resource| Right { verb, resource, ..Right::default() };
        match permission {
            Permission::Report(resource) => vec![Right { subresource: "status", ..may("patch", resource) }],
            // A relay has the account of its Envoy Gateway, and only a Gateway controller has this right.
            Permission::Relay => {
                vec![Right { subresource: "status", ..may("update", GATEWAY_CLASS.resource()) }]
            }
            Permission::Replica => {
                let leases = may("update", "leases.coordination.k8s.io".to_owned());
                vec![Right { namespace: self.root_namespace.clone(), ..leases }]
            }
            Permission::Get { resource, namespace, name } => {
                vec![Right { namespace, name, ..may("get", resource) }]
            }
            Permission::List { resource, namespace } => vec![Right { namespace, ..may("list", resource) }],
            Permission::ListAll => {
                self.tracked.iter().map(|resource| may("list", resource.clone())).collect()
            }
        }
    }

    fn complain(&self, peer: Option<&ConnectionInfo>, denial: &Denial) {
        // An outage of the API server is logged elsewhere.
        if *denial != Denial::Unavailable && self.complaints.check().is_ok() {
            let peer = peer.map(|peer| tracing::field::display(peer.address));
            tracing::warn!(peer, "caller refused: {denial}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token(header: &str) -> Result<String, Denial> {
        let request = http::Request::get("/").header(AUTHORIZATION, header).body(()).unwrap();
        Bearer::from(&request).token().map(str::to_owned)
    }

    #[test]
    fn a_token_that_is_too_long_is_told_from_none() {
        let longest = "a".repeat(MAX_TOKEN);
        assert_eq!(token(&format!("bearer  {longest}")).as_ref(), Ok(&longest));
        assert!(token(&format!("Bearer {longest}a")).unwrap_err().to_string().contains("16384 bytes"));
        for header in ["Bearer", "Bearer ", "Basic a"] {
            assert_eq!(token(header), Err(no_token()), "{header}");
        }
    }
}
