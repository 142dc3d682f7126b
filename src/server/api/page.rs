//! The live page's files. They hold no data, so every replica serves them to anybody.

use axum::{
    Router,
    http::{HeaderName, header},
    routing::get,
};

use super::Api;

/// Besides keeping everything on this origin, it makes the browser refuse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! embedded {
    ($($name:literal),*) => {
        &[$((concat!("/page/", $name), include_str!(concat!("../../../page/src/", $name)))),*]
    };
}

const INDEX: &str = include_str!("../../../page/src/index.html");
const FILES: [(&str, &[(&str, &str)]); 4] = [
    ("text/html; charset=utf-8", &[("/", INDEX)]),
    ("image/svg+xml", embedded!("icon.svg")),
    ("text/css; charset=utf-8", embedded!("frame.css", "tables.css", "views.css")),
    (
        "text/javascript; charset=utf-8",
        embedded!(
            "api.js",
            "curve.js",
            "dom.js",
            "main.js",
            "navigation.js",
            "notice.js",
            "object.js",
            "objects.js",
            "parts.js",
            "proxies.js",
            "route.js"
        ),
    ),
];

pub(super) fn routes() -> Router<Api> {
    let mut router = Router::new();
    for (ty, files) in FILES {
        for &(path, text) in files {
            router = router.route(path, get(async move || (headers(ty), text)));
        }
    }
    router
}

fn headers(ty: &'static str) -> [(HeaderName, &'static str); 5] {
    [
        (header::CONTENT_TYPE, ty),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        // After an upgrade, old scripts must not meet new replies.
        (header::CACHE_CONTROL, "no-cache"),
    ]
}
