//! The API of a server that has no objects.

use std::pin::pin;

use axum::body::{Body, to_bytes};
use futures::FutureExt;
use tower::ServiceExt;

use super::*;
use crate::{engine::Engine, sources::ads};

fn engine() -> Engine {
    Engine::new(ads::Settings::default(), None, false)
}

fn api(engine: Engine) -> Api {
    let (leave, stop) = (CancellationToken::new(), CancellationToken::new());
    Api { shared: SharedEngine::new(engine), origin: Origin::Directory(mpsc::channel(1).0), leave, stop }
}

#[tokio::test(start_paused = true)]
async fn a_lone_server_is_ready_the_moment_it_has_loaded_and_a_replica_the_moment_it_is_admitted() {
    let (alone, replica) =
        (api(engine()), api(engine().into_replica("r_1".into(), ads::Settings::default())));
    let mut waits = [pin!(alone.ready()), pin!(replica.ready())];
    let mut is_ready = |at: usize| waits[at].as_mut().now_or_never().is_some();
    assert!(!is_ready(0) && !is_ready(1));
    alone.shared.set_synced();
    replica.shared.set_synced();
    assert!(is_ready(0) && !is_ready(1));
    replica.shared.leadership.admit();
    assert!(is_ready(1));
}

#[tokio::test]
async fn a_parameter_that_does_not_parse_is_a_failure_like_any_other() {
    for path in ["objects/xds/shop/a?fresh=1", "proxies?limit=x", "gate/xds/shop/a?timeout=x"] {
        let request = http::Request::get(format!("/api/v1/{path}")).body(Body::empty()).unwrap();
        let (head, body) = api(engine()).router().oneshot(request).await.unwrap().into_parts();
        let failure: serde_json::Value =
            serde_json::from_slice(&to_bytes(body, 1000).await.unwrap()).unwrap();
        assert_eq!(
            (head.status, &failure["reason"]),
            (StatusCode::BAD_REQUEST, &json!("BadRequest")),
            "{path}"
        );
    }
}
