//! The HTTP port's guard. The right that a request needs follows from its path alone, so that a follower can check it
//! and then forward it.

use std::net::IpAddr;

use axum::{
    Router,
    extract::{Request, State},
    middleware::{self, Next},
    response::Response,
};
use http::{Uri, header::HOST, uri::Authority};

use super::{Bearer, ConnectionInfo, Denial, Guard, Permission};
use crate::model::object::{Kind, NO_NAMESPACE};

const MAX_SEGMENT: usize = 320;

pub(super) fn guard(router: Router, guard: &Guard) -> Router {
    // As a fallback, it does its routing after the check, and so on the path that was checked.
    Router::new().fallback_service(router).layer(middleware::from_fn_with_state(guard.clone(), check))
}

async fn check(State(guard): State<Guard>, mut request: Request, next: Next) -> Result<Response, Denial> {
    if !request.uri().path().starts_with("/api") {
        return Ok(next.run(request).await);
    }
    let is_local = ConnectionInfo::of(request.extensions()).is_some_and(ConnectionInfo::is_local);
    if (is_local || guard.is_open()) && has_loopback_host(&request) {
        return Ok(next.run(request).await);
    }
    if guard.is_open() {
        return Err(Denial::Forbidden("the Host header must be localhost or a loopback address".to_owned()));
    }
    let bearer = Bearer::from(&request);
    // `wait` needs it to understand a kind's name, and the API server's discovery tells any user as much.
    if request.uri().path() == "/api/v1/kinds" {
        guard.authenticate(&bearer).await?;
        return Ok(next.run(request).await);
    }
    let (permission, uri) =
        scope(request.uri(), guard.tracked()).unwrap_or((Permission::ListAll, request.uri().clone()));
    guard.check(&bearer, permission).await?;
    *request.uri_mut() = uri;
    Ok(next.run(request).await)
}

/// A web page could otherwise read the API by pointing a name of its own at 127.0.0.1.
fn has_loopback_host(request: &Request) -> bool {
    let authority = request.headers().get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    authority.is_some_and(|authority| {
        let host = authority.host();
        host.eq_ignore_ascii_case("localhost")
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    })
}

/// Text that nothing on its way can decode or normalise into other text.
fn is_plain(segment: &str) -> bool {
    (1..=MAX_SEGMENT).contains(&segment.len())
        && !segment.starts_with('.')
        && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte))
}

/// The `plural.group` that a path's word stands for.
fn resource(word: &str, tracked: &[String]) -> Option<String> {
    let known = Kind::find(word).map(Kind::resource);
    // Until this replica has read its CRD, a kind of `--track` is known only by that flag.
    let by_flag = || {
        let is_named = |resource: &&String| {
            *resource == word || resource.split_once('.').is_some_and(|(plural, _)| plural == word)
        };
        tracked.iter().find(is_named).cloned()
    };
    known.clone().filter(|known| tracked.contains(known)).or_else(by_flag).or(known)
}

/// What a request about one kind needs, and its URI with that kind spelt in full, so that the handler
/// cannot take an alias for another kind. `None` for any other request.
fn scope(uri: &Uri, tracked: &[String]) -> Option<(Permission, Uri)> {
    let segments: Vec<_> = uri.path().strip_prefix("/api/v1/")?.splitn(4, '/').collect();
    let [route, kind, rest @ ..] = &segments[..] else { return None };
    if !segments.iter().copied().all(is_plain) {
        return None;
    }
    let resource = resource(kind, tracked)?;
    let path = [&["/api/v1", route, &resource], rest].concat().join("/");
    let inside =
        |namespace: &str| if namespace == NO_NAMESPACE { String::new() } else { namespace.to_owned() };
    let permission = match (*route, rest) {
        ("objects", []) => Permission::List { resource, namespace: String::new() },
        ("objects" | "changes", [namespace]) => Permission::List { resource, namespace: inside(namespace) },
        ("objects" | "changes" | "gate" | "rollouts", [namespace, name]) => {
            Permission::Get { resource, namespace: inside(namespace), name: (*name).to_owned() }
        }
        _ => return None,
    };
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    Some((permission, format!("{path}{query}").parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    const XDS: &str = "xdsconfigs.rollcall.dev";
    const GATEWAYS: &str = "gateways.gateway.networking.k8s.io";

    fn scoped(uri: &str) -> Option<(Permission, String)> {
        let scoped = scope(&uri.parse().unwrap(), &[XDS.to_owned(), GATEWAYS.to_owned()]);
        scoped.map(|(permission, uri)| (permission, uri.to_string()))
    }

    fn get(resource: &str, namespace: &str) -> Permission {
        Permission::Get {
            resource: resource.to_owned(),
            namespace: namespace.to_owned(),
            name: "a".to_owned(),
        }
    }

    #[test]
    fn the_handler_is_given_the_kind_that_was_checked() {
        assert_eq!(
            scoped("/api/v1/gate/XDS/shop/a?timeout=1s"),
            Some((get(XDS, "shop"), format!("/api/v1/gate/{XDS}/shop/a?timeout=1s")))
        );
        assert_eq!(
            scoped("/api/v1/rollouts/gateways/-/a"),
            Some((get(GATEWAYS, ""), format!("/api/v1/rollouts/{GATEWAYS}/-/a")))
        );
    }

    #[test]
    fn a_list_needs_the_right_to_list_in_its_scope() {
        for (path, namespace) in [("xds", ""), ("xds/-", ""), ("xds/shop", "shop")] {
            let permission = Permission::List { resource: XDS.to_owned(), namespace: namespace.to_owned() };
            assert_eq!(scoped(&format!("/api/v1/objects/{path}")).unwrap().0, permission);
        }
    }

    #[test]
    fn a_path_that_is_unknown_or_could_be_read_two_ways_has_no_narrow_scope() {
        for path in [
            "objects",
            "objects/xds/",
            "objects/xds//a",
            "objects/xds/shop/a/more",
            "objects/xds/shop/..",
            "objects/xds/shop/a%2F..%2F..%2Fbank%2Fa",
            "objects/xds/%2D/a",
            "objects/%78ds/shop/a",
            "objects/xds/shop/*",
            "objects/pods/shop/a",
            "gate/xds/shop",
            "proxies/xds/shop/a",
        ] {
            assert_eq!(scoped(&format!("/api/v1/{path}")), None, "{path}");
        }
    }
}
