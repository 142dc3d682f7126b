//! A connection through the relay, between the `h2` crate's client and server. Both end a connection that breaks the
//! rules of framing or flow control.

use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use envoy_types::pb::envoy::service::discovery::v3::{DeltaDiscoveryRequest, DeltaDiscoveryResponse};
use fastrand::Rng;
use h2::{RecvStream, SendStream};
use prost::Message;
use rollcall::sources::relay::{
    connection::{Broken, Connection, Event, Side},
    messages::{PROBE_TYPE, Type},
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

use super::taps::framed;

const ADS: &str = "/envoy.service.discovery.v3.AggregatedDiscoveryService/DeltaAggregatedResources";
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const SETTINGS: [u8; 9] = [0, 0, 0, 4, 0, 0, 0, 0, 0];
const MESSAGES: usize = 60;

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = u32::try_from(payload.len()).unwrap().to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// HPACK for a literal `:path`.
fn path(path: &str) -> Vec<u8> {
    [&[4, u8::try_from(path.len()).unwrap()], path.as_bytes()].concat()
}

fn begun(now: Instant) -> Connection {
    let mut connection = Connection::new(now);
    connection.read(Side::Proxy, &[PREFACE, &SETTINGS].concat(), now).unwrap();
    connection.read(Side::Upstream, &SETTINGS, now).unwrap();
    for side in [Side::Proxy, Side::Upstream] {
        written(&mut connection, side);
    }
    connection
}

fn written(connection: &mut Connection, side: Side) -> Vec<u8> {
    let bytes = connection.output(side).to_vec();
    connection.note_written(side, bytes.len());
    bytes
}

/// Passes bytes on in pieces of any size, and probes whenever no probe is unanswered. Returns how many were answered.
async fn relay(mut proxy: DuplexStream, mut upstream: DuplexStream, mut rng: Rng) -> usize {
    let clock = || tokio::time::Instant::now().into_std();
    let (mut connection, mut buffers) = (Connection::new(clock()), [vec![0; 40_000], vec![0; 40_000]]);
    let (mut ads, mut is_probing, mut replies) = (None, false, 0);
    loop {
        let deadline = connection.advance(clock()).unwrap();
        let outputs = [Side::Proxy, Side::Upstream].map(|side| written(&mut connection, side));
        if proxy.write_all(&outputs[0]).await.and(upstream.write_all(&outputs[1]).await).is_err() {
            return replies;
        }
        let ([first, second], most) = (&mut buffers, 1 << rng.usize(2..15));
        let (side, count) = tokio::select! {
            biased;
            read = proxy.read(&mut first[..most]), if connection.has_room_for(Side::Proxy) => (Side::Proxy, read),
            read = upstream.read(&mut second[..most]) => (Side::Upstream, read),
            () = tokio::time::sleep_until(deadline.into()) => continue,
        };
        let Ok(count @ 1..) = count else { return replies };
        connection.read(side, &buffers[side as usize][..count], clock()).unwrap();
        for (stream, event) in connection.take_events() {
            match event {
                Event::Opened => assert_eq!(ads.replace(stream), None),
                Event::Request(request) => _ = request.unwrap(),
                Event::Response(response) if response.as_ref().unwrap().ty == Type::Probe => {
                    (is_probing, replies) = (false, replies + 1);
                }
                Event::Response(_) | Event::Closed => {}
            }
        }
        if let Some(stream) = ads.filter(|_| !is_probing && replies < 3000) {
            connection.probe(stream);
            is_probing = true;
        }
    }
}

async fn receive<M: Message + Default>(stream: &mut RecvStream, unread: &mut BytesMut) -> Option<M> {
    loop {
        let length = unread.get(1..5).map(|mut length| length.get_u32() as usize);
        if let Some(end) = length.map(|length| 5 + length).filter(|end| *end <= unread.len()) {
            return Some(M::decode(&unread.split_to(end)[5..]).unwrap());
        }
        let data = stream.data().await?.ok()?;
        stream.flow_control().release_capacity(data.len()).unwrap();
        unread.extend_from_slice(&data);
    }
}

/// Answers each request with its own nonce.
async fn echo(mut requests: RecvStream, mut responses: SendStream<Bytes>) {
    let mut unread = BytesMut::new();
    while let Some(request) = receive::<DeltaDiscoveryRequest>(&mut requests, &mut unread).await {
        let (type_url, nonce) = (request.type_url, request.response_nonce);
        let response = DeltaDiscoveryResponse { type_url, nonce, ..Default::default() };
        _ = responses.send_data(framed(&response).into(), false);
    }
    _ = responses.send_trailers(http::HeaderMap::new());
}

async fn serve(socket: DuplexStream, window: u32) {
    let mut builder = h2::server::Builder::new();
    let mut server = builder.initial_window_size(window).handshake::<_, Bytes>(socket).await.unwrap();
    while let Some(Ok((request, mut respond))) = server.accept().await {
        assert_eq!(request.headers()["authorization"].len(), 30_000);
        let responses = respond.send_response(http::Response::new(()), false).unwrap();
        tokio::spawn(echo(request.into_body(), responses));
    }
}

async fn call(client: h2::client::SendRequest<Bytes>, path: &str, mut rng: Rng) {
    // A header of this size needs CONTINUATION frames.
    let request = http::Request::post(format!("http://eg{path}")).header("authorization", "~".repeat(30_000));
    let mut client = client.ready().await.unwrap();
    let (response, mut requests) = client.send_request(request.body(()).unwrap(), false).unwrap();
    let (mut responses, mut unread) = (response.await.unwrap().into_body(), BytesMut::new());
    // Only on an ADS stream is this type the relay's own.
    let type_url = if path == ADS { "other" } else { PROBE_TYPE }.to_owned();
    for _ in 0..MESSAGES / 4 {
        let nonces = [(); 4].map(|()| rng.alphabetic().to_string().repeat(1 << rng.usize(..17)));
        for nonce in &nonces {
            let request = DeltaDiscoveryRequest {
                type_url: type_url.clone(),
                response_nonce: nonce.clone(),
                ..Default::default()
            };
            requests.send_data(framed(&request).into(), false).unwrap();
        }
        for nonce in nonces {
            let expected = DeltaDiscoveryResponse { type_url: type_url.clone(), nonce, ..Default::default() };
            assert!(receive(&mut responses, &mut unread).await == Some(expected));
        }
        tokio::time::sleep(Duration::from_secs(rng.u64(..40))).await;
    }
    requests.send_data(Bytes::new(), true).unwrap();
    assert_eq!(receive::<DeltaDiscoveryResponse>(&mut responses, &mut unread).await, None);
    assert!(responses.trailers().await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn probes_change_no_message_and_neither_overrun_nor_use_up_a_window() {
    for seed in 0..8 {
        let mut rng = Rng::with_seed(seed);
        let [ours, theirs] = [(); 2].map(|()| rng.choice([2_000, 16_384, 65_535, 1 << 20]).unwrap());
        let ((client, proxy), (upstream, server)) = (duplex(1 << 24), duplex(1 << 24));
        let relaying = tokio::spawn(relay(proxy, upstream, rng.fork()));
        tokio::spawn(serve(server, theirs));
        let (client, connection) =
            h2::client::Builder::new().initial_window_size(ours).handshake(client).await.unwrap();
        tokio::spawn(connection);
        // The server's settings arrive meanwhile.
        tokio::time::sleep(Duration::from_secs(1)).await;
        let calls = futures::future::join(call(client.clone(), ADS, rng.fork()), call(client, "/a/b", rng));
        tokio::time::timeout(Duration::from_hours(1), calls).await.unwrap_or_else(|_| panic!("seed {seed}"));
        // Together they are larger than a window.
        assert_eq!(relaying.await.unwrap(), 3000, "seed {seed}");
    }
}

#[test]
fn padding_is_read_past_and_its_room_is_given_back() {
    let (now, padded) = (Instant::now(), |data: &[u8]| [&[3], data, &[0; 3]].concat());
    let mut connection = begun(now);
    let request = framed(&DeltaDiscoveryRequest { type_url: "a.Cluster".into(), ..Default::default() });
    let headers = frame(1, 0x2c, 1, &padded(&[&[0; 5], &path(ADS)[..]].concat()));
    let sent = [headers, frame(0, 8, 1, &padded(&request))].concat();
    connection.read(Side::Proxy, &sent, now).unwrap();
    assert_eq!(written(&mut connection, Side::Upstream), sent);
    let events = connection.take_events();
    assert!(
        matches!(&events[..], [(1, Event::Opened), (1, Event::Request(Ok(it)))] if it.ty == Type::Clusters)
    );

    let response = framed(&DeltaDiscoveryResponse::default());
    connection.read(Side::Upstream, &frame(0, 8, 1, &padded(&response)), now).unwrap();
    assert_eq!(written(&mut connection, Side::Proxy), frame(0, 0, 1, &response));
    let due = connection.advance(now).unwrap();
    connection.advance(due).unwrap();
    let updates = [0, 1].map(|stream| frame(8, 0, stream, &4u32.to_be_bytes())).concat();
    assert_eq!(written(&mut connection, Side::Upstream), updates);
}

#[test]
fn the_relay_answers_pings_and_drops_a_proxy_that_does_not() {
    let (start, second) = (Instant::now(), Duration::from_secs(1));
    let mut connection = begun(start);
    connection.read(Side::Upstream, &frame(6, 0, 0, b"12345678"), start).unwrap();
    assert_eq!(connection.advance(start), Ok(start + second));
    assert_eq!(connection.advance(start + second), Ok(start + 15 * second));
    assert_eq!(written(&mut connection, Side::Upstream), frame(6, 1, 0, b"12345678"));
    assert_eq!(connection.advance(start + 15 * second), Ok(start + 35 * second));
    assert_eq!(written(&mut connection, Side::Proxy), frame(6, 0, 0, b"rollcall"));
    assert_eq!(connection.advance(start + 35 * second), Err(Broken::Silent));
}

#[test]
fn input_past_a_limit_ends_the_connection() {
    let now = Instant::now();
    assert_eq!(Connection::new(now).read(Side::Proxy, b"GET / HTTP/1.1", now), Err(Broken::NotHttp2));
    let endless = [frame(1, 0, 1, &[]), frame(9, 0, 1, &[0; 1000]).repeat(200)].concat();
    for large in [&[2, 0, 0, 0, 0, 0, 0, 0, 1], &endless[..]] {
        assert_eq!(begun(now).read(Side::Proxy, large, now), Err(Broken::TooLarge(128 << 10)));
    }
    let mut connection = begun(now);
    let mut open = |number: u32| connection.read(Side::Proxy, &frame(1, 4, 2 * number + 1, &path(ADS)), now);
    assert_eq!((0..16).try_for_each(&mut open), Ok(()));
    assert_eq!(open(16), Err(Broken::TooManyStreams));
}

#[test]
fn a_side_is_not_read_while_the_other_takes_nothing() {
    let now = Instant::now();
    for (from, to) in [(Side::Proxy, Side::Upstream), (Side::Upstream, Side::Proxy)] {
        let mut connection = begun(now);
        let pass = |_: &u32| {
            connection.read(from, &frame(0, 0, 1, &[0; 16_384]), now).unwrap();
            connection.has_room_for(from)
        };
        assert!((0..100).take_while(pass).count() < 4);
        written(&mut connection, to);
        assert!(connection.has_room_for(from));
    }
}

#[test]
fn frames_that_make_no_sense_are_passed_on() {
    let (now, mut rng) = (Instant::now(), Rng::with_seed(0));
    for _ in 0..2000 {
        let mut connection = begun(now);
        connection.read(Side::Proxy, &frame(1, 4, 1, &path(ADS)), now).unwrap();
        for _ in 0..10 {
            let payload: Vec<_> = (0..rng.usize(..20)).map(|_| rng.u8(..) >> rng.u8(..8)).collect();
            let (kind, side) = (rng.u8(..10), rng.choice([Side::Proxy, Side::Upstream]).unwrap());
            let bytes = frame(kind, rng.u8(..) | 4, rng.u32(..4), &payload);
            connection.read(side, &bytes, now).unwrap();
            let output =
                written(&mut connection, if side == Side::Proxy { Side::Upstream } else { Side::Proxy });
            // Data, pings and window updates are the relay's business.
            assert!([0, 6, 8].contains(&kind) || output.ends_with(&bytes), "{bytes:?}");
        }
    }
}
