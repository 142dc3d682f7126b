//! Cuts deeply nested JSON out of the API server's replies.
//!
//! The API server stores objects that are thousands of levels deep, and `serde_json` gives up at 128. One such object
//! would fail every list and watch of its kind. So the client replaces the deepest parts with a small marker before
//! anything parses a reply. What is left of the spec is still too deep for validation, which reports `TooDeep`.

use std::task::{Context, Poll};

use bytes::Bytes;
use futures::{FutureExt as _, TryFutureExt as _, future::BoxFuture};
use http::{Request, Response, header::CONTENT_TYPE};
use http_body_util::BodyExt as _;
use kube::client::{Body, DynBody};
use sha2::{Digest as _, Sha256};
use tower::{BoxError, Service, util::BoxService};

/// How many levels of an object are kept: more than a spec may have, and fewer than `serde_json` reads.
const MAX_DEPTH: usize = 110;

/// What kube's client sends its requests through.
pub(crate) type Transport = BoxService<Request<Body>, Response<Box<DynBody>>, BoxError>;

/// Wraps a transport so that no JSON reply is too deep to parse.
pub(super) fn limit(transport: Transport) -> Transport {
    BoxService::new(Limited(transport))
}

struct Limited(Transport);

impl Service<Request<Body>> for Limited {
    type Response = Response<Box<DynBody>>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        // An object must be cut at the same place however it is read, or it would seem to have changed.
        let envelope = match request.extensions().get::<&str>().copied() {
            Some("list" | "list_metadata") => 2,
            Some("watch" | "watch_metadata") => 1,
            _ => 0,
        };
        self.0.call(request).map_ok(move |response| cut_reply(response, MAX_DEPTH + envelope)).boxed()
    }
}

fn cut_reply(response: Response<Box<DynBody>>, max_depth: usize) -> Response<Box<DynBody>> {
    let content_type = response.headers().get(CONTENT_TYPE);
    if !content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/json")) {
        return response;
    }
    let mut cutter = Cutter::new(max_depth);
    response.map(|body| -> Box<DynBody> {
        Box::new(body.map_frame(move |frame| frame.map_data(|chunk| cutter.feed(chunk))))
    })
}

#[derive(Clone, Copy)]
enum Place {
    Outside,
    InString,
    AfterBackslash,
}

/// Filters a stream of JSON, which may be split into chunks at any byte.
struct Cutter {
    max_depth: usize,
    depth: usize,
    place: Place,
    /// The value that is being left out: the depth at which it began, and a hash of it so far.
    cut: Option<(usize, Sha256)>,
}

impl Cutter {
    fn new(max_depth: usize) -> Self {
        Self { max_depth, depth: 0, place: Place::Outside, cut: None }
    }

    fn feed(&mut self, chunk: Bytes) -> Bytes {
        // `chunk[..done]` has been copied to `kept` or hashed.
        let (mut kept, mut done) = (Vec::new(), 0);
        for (at, &byte) in chunk.iter().enumerate() {
            match (self.place, byte) {
                (Place::InString, b'\\') => self.place = Place::AfterBackslash,
                (Place::InString, b'"') => self.place = Place::Outside,
                (Place::Outside, b'"') | (Place::AfterBackslash, _) => self.place = Place::InString,
                (Place::Outside, b'{' | b'[') => {
                    self.depth += 1;
                    // A list gets one more level, so that a field which must be a list never becomes a marker.
                    if self.cut.is_none() && self.depth > self.max_depth + usize::from(byte == b'[') {
                        kept.extend_from_slice(&chunk[done..at]);
                        (done, self.cut) = (at, Some((self.depth, Sha256::new())));
                    }
                }
                (Place::Outside, b'}' | b']') => {
                    if let Some((_, hash)) = self.cut.take_if(|(depth, _)| *depth == self.depth) {
                        kept.extend_from_slice(marker(hash.chain_update(&chunk[done..=at])).as_bytes());
                        done = at + 1;
                    }
                    self.depth = self.depth.saturating_sub(1);
                }
                _ => {}
            }
        }
        match &mut self.cut {
            Some((_, hash)) => hash.update(&chunk[done..]),
            None if done == 0 => return chunk,
            None => kept.extend_from_slice(&chunk[done..]),
        }
        kept.into()
    }
}

/// The hash keeps two specs apart that differ only in what was cut.
fn marker(hash: Sha256) -> String {
    let short = hash.finalize().iter().take(16).fold(0_u128, |all, byte| all << 8 | u128::from(*byte));
    format!(r#"{{"rollcall.dev/cut-{short:032x}":{{}}}}"#)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn cut(text: &str, max_depth: usize, chunk: usize) -> String {
        let mut cutter = Cutter::new(max_depth);
        let chunks = text.as_bytes().chunks(chunk).map(|chunk| cutter.feed(Bytes::copy_from_slice(chunk)));
        String::from_utf8(chunks.flatten().collect()).unwrap()
    }

    #[test]
    fn only_what_is_too_deep_is_replaced_wherever_the_chunks_end() {
        let text = r#"{"a":{"text":"{[{[\"\\","list":["x"],"deep":{"b":["}"]},"z":1}}"#.repeat(2);
        assert_eq!(cut(&text, 3, 1), text);
        let marker = marker(Sha256::new_with_prefix(r#"{"b":["}"]}"#));
        for chunk in 1..=text.len() {
            assert_eq!(cut(&text, 2, chunk), text.replace(r#"{"b":["}"]}"#, &marker), "{chunk}");
        }
    }

    #[test]
    fn a_list_of_any_depth_can_be_parsed_and_a_change_at_its_bottom_shows() {
        for (open, close) in [("[", "]"), (r#"{"a":"#, "}"), (r#"[{"a":"#, "}]")] {
            let parse = |bottom: u8| {
                let text = format!("{}{bottom}{}", open.repeat(5000), close.repeat(5000));
                serde_json::from_str::<Value>(&cut(&text, MAX_DEPTH + 2, 1000)).unwrap()
            };
            assert_eq!(parse(1), parse(1));
            assert_ne!(parse(1), parse(2));
        }
    }
}
