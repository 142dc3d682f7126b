//! Asks the API server whose a token is and what they may do, and remembers the answers briefly.

#[cfg(test)]
mod tests;

use std::{
    fmt::{self, Debug},
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context as _;
use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec, TokenReviewStatus, UserInfo},
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{Api, Client, Resource, api::PostParams};
use moka::{Expiry, future::Cache};
use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

use super::{
    Denial,
    budget::{Budget, quota},
};
use crate::{kubernetes, logging::Outage, model::text};

pub(super) const AUDIENCE: &str = "rollcall";
const KEEP_YES: Duration = Duration::from_secs(30);
const KEEP_NO: Duration = Duration::from_secs(5);
/// How long a token that was valid is remembered as a known user's.
const KEEP_KNOWN_USER: Duration = Duration::from_hours(1);
const MAX_ANSWERS: u64 = 10_000;

/// Tokens are kept only as this hash.
type Hash = [u8; 32];

/// A user that the API server has authenticated.
#[derive(Debug)]
pub(super) struct User {
    pub(super) name: String,
    info: UserInfo,
    token: Hash,
}

/// One thing that RBAC allows or not. Empty text means all, or none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Right {
    pub(super) verb: &'static str,
    /// As `plural.group`.
    pub(super) resource: String,
    pub(super) subresource: &'static str,
    pub(super) namespace: String,
    pub(super) name: String,
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        for part in [self.subresource, &self.name].into_iter().filter(|part| !part.is_empty()) {
            write!(f, "/{part}")?;
        }
        match self.namespace.as_str() {
            "" => write!(f, " cluster-wide"),
            namespace => write!(f, " in the namespace {namespace}"),
        }
    }
}

struct Lifetime;

impl<K, T> Expiry<K, Result<T, Denial>> for Lifetime {
    fn expire_after_create(&self, _: &K, answer: &Result<T, Denial>, _: Instant) -> Option<Duration> {
        Some(if answer.is_ok() { KEEP_YES } else { KEEP_NO })
    }
}

pub(super) struct Reviewer {
    client: Client,
    users: Cache<Hash, Result<Arc<User>, Denial>>,
    rights: Cache<(Hash, Right), Result<(), Denial>>,
    /// The users of recently valid tokens. A flood of made-up tokens must not keep theirs from being checked again.
    known_users: Cache<Hash, String>,
    by_address: Budget<IpAddr>,
    by_user: Budget<String>,
    token_outage: Outage,
    access_outage: Outage,
}

impl Reviewer {
    pub(super) fn new(client: Client) -> Self {
        Self {
            client,
            users: Cache::builder().max_capacity(MAX_ANSWERS).expire_after(Lifetime).build(),
            rights: Cache::builder().max_capacity(MAX_ANSWERS).expire_after(Lifetime).build(),
            known_users: Cache::builder().max_capacity(MAX_ANSWERS).time_to_live(KEEP_KNOWN_USER).build(),
            by_address: Budget::new(quota(20, 200), quota(5, 50)),
            by_user: Budget::new(quota(100, 1000), quota(25, 250)),
            token_outage: Outage::new("creating TokenReviews"),
            access_outage: Outage::new("creating SubjectAccessReviews"),
        }
    }

    pub(super) async fn user(&self, token: &str, from: IpAddr) -> Result<Arc<User>, Denial> {
        let hash: Hash = Sha256::digest(token).into();
        let ask = async {
            match self.known_users.get(&hash).await {
                Some(name) => self.by_user.spend(name).await?,
                None => self.by_address.spend(from).await?,
            }
            let spec = TokenReviewSpec {
                token: token.to_owned().into(),
                audiences: Some(vec![AUDIENCE.to_owned()]),
            };
            let review = self.create(TokenReview { spec, ..TokenReview::default() }).await;
            let status = review.and_then(|review| review.status.context("the answer has no status"));
            let user = vouched_for(self.token_outage.note(status).ok_or(Denial::Unavailable)?, hash);
            match &user {
                Ok(user) => self.known_users.insert(hash, user.name.clone()).await,
                Err(_) => self.known_users.invalidate(&hash).await,
            }
            Ok::<_, Denial>(user)
        };
        self.users.try_get_with(hash, Box::pin(ask)).await.map_err(Arc::unwrap_or_clone)?
    }

    pub(super) async fn allow(&self, user: &User, right: &Right) -> Result<(), Denial> {
        let ask = async {
            self.by_user.spend(user.name.clone()).await?;
            let review = self.create(access_review(user, right)).await;
            let status = review.and_then(|review| review.status.context("the answer has no status"));
            let is_allowed = self.access_outage.note(status).ok_or(Denial::Unavailable)?.allowed;
            let refusal = || Denial::Forbidden(text::line(&format!("{} may not {right}", user.name), 1000));
            Ok::<_, Denial>(is_allowed.then_some(()).ok_or_else(refusal))
        };
        let key = (user.token, right.clone());
        self.rights.try_get_with(key, Box::pin(ask)).await.map_err(Arc::unwrap_or_clone)?
    }

    async fn create<R>(&self, review: R) -> anyhow::Result<R>
    where
        R: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned,
    {
        kubernetes::in_time(Api::all(self.client.clone()).create(&PostParams::default(), &review)).await
    }
}

fn vouched_for(status: TokenReviewStatus, token: Hash) -> Result<Arc<User>, Denial> {
    let refused = |why: &str| {
        let why = text::line(why, 300);
        Denial::Unauthenticated(format!("the token is not a valid one of audience {AUDIENCE}: {why}"))
    };
    let info = status.user.filter(|_| status.authenticated == Some(true)).unwrap_or_default();
    let Some(name) = info.username.clone().filter(|name| !name.is_empty()) else {
        return Err(refused(status.error.as_deref().unwrap_or("the API server does not know it")));
    };
    // An authenticator that knows nothing of audiences says yes to a token that is meant for the API server.
    if !status.audiences.iter().flatten().any(|audience| audience == AUDIENCE) {
        return Err(refused("it is for another audience"));
    }
    Ok(Arc::new(User { name, info, token }))
}

fn access_review(user: &User, right: &Right) -> SubjectAccessReview {
    let (plural, group) = right.resource.split_once('.').unwrap_or((&right.resource, ""));
    let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let spec = SubjectAccessReviewSpec {
        user: Some(user.name.clone()),
        uid: user.info.uid.clone(),
        groups: user.info.groups.clone(),
        extra: user.info.extra.clone(),
        resource_attributes: Some(ResourceAttributes {
            verb: given(right.verb),
            group: given(group),
            resource: given(plural),
            subresource: given(right.subresource),
            namespace: given(&right.namespace),
            name: given(&right.name),
            ..ResourceAttributes::default()
        }),
        ..SubjectAccessReviewSpec::default()
    };
    SubjectAccessReview { spec, ..SubjectAccessReview::default() }
}
