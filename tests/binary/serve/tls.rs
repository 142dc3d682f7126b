//! The guards as far as they need no API server: certificates, their files, and local callers.

use std::{
    fs,
    net::TcpStream,
    time::{Duration, SystemTime},
};

use envoy_types::pb::envoy::service::discovery::v3::{
    DiscoveryRequest, DiscoveryResponse,
    aggregated_discovery_service_client::AggregatedDiscoveryServiceClient,
};
use futures::{StreamExt, stream};
use rollcall::{
    model::resource::{Protocol::Delta, ResourceType},
    sim,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status, Streaming};

use crate::{
    serve::{RUNTIME, Served},
    support::{
        PATIENCE,
        config::{cluster, object, with},
        eventually, http_as,
        pki::{Ca, Pair, SERVER_NAME, Volume, exchange, spiffe_id},
        process::{rollcall, run},
    },
};

/// Each namespace has an object `x`, with a cluster that is named after the namespace.
fn serve(flags: &str) -> Served {
    let of = |namespace| with(object("x", &[cluster(namespace, 1)]), "metadata.namespace", namespace);
    Served::start(
        &[("default.json", of("default").to_string()), ("bank.json", of("bank").to_string())],
        flags,
    )
}

/// A stream that asks for clusters.
#[derive(Debug)]
struct Stream {
    requests: mpsc::UnboundedSender<DiscoveryRequest>,
    responses: Streaming<DiscoveryResponse>,
    /// The bytes of the last response's resources, as text.
    clusters: String,
}

impl Stream {
    fn open(served: &Served, ca: &Ca, identity: Option<&Pair>, claim: &str) -> Result<Self, Status> {
        let first = DiscoveryRequest {
            node: Some(sim::node(claim, "web", &[])),
            type_url: ResourceType::Cluster.url().to_owned(),
            ..DiscoveryRequest::default()
        };
        let (requests, later) = mpsc::unbounded_channel();
        let responses = RUNTIME.block_on(async {
            let mut client = AggregatedDiscoveryServiceClient::new(ca.channel(served.server.xds, identity));
            client
                .stream_aggregated_resources(stream::iter([first]).chain(UnboundedReceiverStream::new(later)))
                .await
        });
        let mut stream = Self { requests, responses: responses?.into_inner(), clusters: String::new() };
        stream.ack_next().map(|()| stream)
    }

    fn ack_next(&mut self) -> Result<(), Status> {
        let next = RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, self.responses.message()).await });
        let response = next.unwrap()?.unwrap();
        self.clusters = response.resources.iter().map(|any| String::from_utf8_lossy(&any.value)).collect();
        _ = self.requests.send(DiscoveryRequest {
            type_url: response.type_url,
            version_info: response.version_info,
            response_nonce: response.nonce,
            ..DiscoveryRequest::default()
        });
        Ok(())
    }
}

#[test]
fn a_proxy_reads_and_counts_only_in_its_certificates_namespace() {
    let ca = Ca::generate();
    let volume = ca.server_volume();
    let served = serve(&volume.flags());
    let banker = ca.proxy("bank");

    let refusal = Stream::open(&served, &ca, Some(&banker), "default").unwrap_err();
    assert_eq!(refusal.code(), Code::PermissionDenied);
    assert!(
        refusal.message().contains(r#"is "default", but the client certificate is of the namespace "bank""#)
    );
    let streams = ["", "bank"].map(|claim| Stream::open(&served, &ca, Some(&banker), claim).unwrap());
    for stream in &streams {
        assert!(stream.clusters.contains("bank") && !stream.clusters.contains("default"), "{stream:?}");
    }
    assert!(served.server.ask("wait xds/x -n bank --timeout 90s").ok().contains("1/1"));
    assert_eq!(served.server.view("x")["progress"]["total"], 0);
}

#[test]
fn a_certificate_that_names_no_one_proxy_is_refused_with_the_cause() {
    let ca = Ca::generate();
    let ours = ca.issue(&[SERVER_NAME, &spiffe_id("rollcall-system")]);
    let volume = Volume::new(&ours, &ca.pem());
    let served = serve(&format!("{} --trust-domain example.org,cluster.local", volume.flags()));
    for (identity, cause) in [
        (ca.server(), "and has 0"),
        (ca.issue(&[&spiffe_id("default"), &spiffe_id("bank")]), "and has 2"),
        (ca.issue(&["spiffe://cluster.local/web"]), "is not of the form"),
        (ca.issue(&["spiffe://partner.example/ns/default/sa/web"]), "trust domain partner.example"),
        (ours, "the server's own identity"),
    ] {
        let refusal = Stream::open(&served, &ca, Some(&identity), "").unwrap_err();
        assert!(refusal.code() == Code::Unauthenticated && refusal.message().contains(cause), "{refusal}");
    }
    let expired = ca.issue_until(&[&spiffe_id("default")], SystemTime::now() - Duration::from_mins(1));
    for (identity, logged) in [
        (None, "peer sent no certificates"),
        (Some(&expired), "certificate expired"),
        (Some(&Ca::generate().proxy("default")), "UnknownIssuer"),
    ] {
        Stream::open(&served, &ca, identity, "").unwrap_err();
        served.server.process.await_log(logged);
    }
    let _plain = served.proxy("plain", Delta);
    served.server.process.await_log("the client does not use TLS");
    assert_eq!(served.server.view("x")["progress"]["total"], 0);
    Stream::open(&served, &ca, Some(&ca.proxy("default")), "").unwrap();
}

#[test]
fn a_stream_ends_with_its_certificate() {
    let ca = Ca::generate();
    let volume = ca.server_volume();
    let served = serve(&volume.flags());
    // On a slow machine, a short life can be over before the handshake is.
    let opened = [2, 8, 32].into_iter().find_map(|seconds| {
        let expiry = SystemTime::now() + Duration::from_secs(seconds);
        let identity = ca.issue_until(&[&spiffe_id("default")], expiry);
        Some((Stream::open(&served, &ca, Some(&identity), "").ok()?, expiry))
    });
    let (mut stream, expiry) = opened.unwrap();
    stream.ack_next().unwrap_err();
    assert!(SystemTime::now() + Duration::from_secs(1) >= expiry);
}

#[test]
fn new_files_are_used_without_dropping_a_stream_and_bad_ones_are_not() {
    let (old, new) = (Ca::generate(), Ca::generate());
    let volume = old.server_volume();
    let served = serve(&volume.flags());
    let log = || served.server.process.log();
    let is_served_by = |ca: &Ca| ca.https(served.server.http, "/healthz", None).is_ok();
    let mut stream = Stream::open(&served, &old, Some(&old.proxy("default")), "").unwrap();

    let (pair, bundle) = (new.server(), old.pem() + &new.pem());
    volume.swap(&Pair { key: old.server().key, ..pair.clone() }, &bundle);
    served.server.process.await_log("it is not the key of the first certificate");
    volume.swap(&pair, &bundle[..bundle.len() - 100]);
    served.server.process.await_log("it is cut short");
    assert!(is_served_by(&old) && !is_served_by(&new));

    volume.swap(&pair, &bundle);
    eventually("the new certificate", || is_served_by(&new));
    for ca in [&old, &new] {
        Stream::open(&served, &new, Some(&ca.proxy("bank")), "").unwrap();
    }
    fs::write(volume.path("ca.crt"), new.pem()).unwrap();
    eventually("the old CA's end", || Stream::open(&served, &new, Some(&old.proxy("bank")), "").is_err());

    served.write("default.json", object("x", &[cluster("renamed", 1)]));
    while !stream.clusters.contains("renamed") {
        stream.ack_next().unwrap();
    }
    assert_eq!(log().matches("keeping the last good").count(), 2, "{}", log());
}

#[test]
fn pem_is_read_as_people_save_it() {
    let ca = Ca::generate();
    let saves: [fn(&str) -> Vec<u8>; 4] = [
        |pem| pem.replace('\n', "\r\n").into(),
        |pem| format!("  {}", pem.replace('\n', " \n    ")).into(),
        |pem| pem.replace("-----\n-----", "----------").trim_end().into(),
        |pem| format!("Bag Attributes\n    friendlyName: caf\u{e9}\nsubject=CN = x\n{pem}\n\n").into(),
    ];
    for save in saves {
        let (pair, volume) = (ca.server(), ca.server_volume());
        for name in ["tls.crt", "tls.key"] {
            fs::write(volume.path(name), save(&format!("{}{}{}", pair.key, pair.cert, ca.pem()))).unwrap();
        }
        fs::write(volume.path("ca.crt"), save(&(Ca::generate().pem() + &ca.pem()))).unwrap();
        Stream::open(&serve(&volume.flags()), &ca, Some(&ca.proxy("default")), "").unwrap();
    }
}

#[test]
fn pem_with_a_byte_order_mark_is_refused_by_name() {
    let (marked, file) =
        (format!("\u{feff}{}", Ca::generate().pem()), tempfile::NamedTempFile::new().unwrap());
    let utf16: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [marked.as_bytes(), &utf16] {
        fs::write(&file, saved).unwrap();
        let error = rollcall::server::auth::pem::read(file.path()).unwrap_err();
        assert_eq!(error.to_string(), "it must be saved as UTF-8 without a byte-order mark");
    }
}

#[test]
fn only_a_caller_from_exactly_loopback_with_a_loopback_host_is_local() {
    let ca = Ca::generate();
    let volume = ca.server_volume();
    let served = serve(&volume.flags());
    let port = served.server.http;
    let from = |source: [u8; 4], path| {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind((source, 0).into()).unwrap();
        let tcp =
            RUNTIME.block_on(socket.connect(([127, 0, 0, 1], port).into())).unwrap().into_std().unwrap();
        tcp.set_nonblocking(false).unwrap();
        exchange(tcp, "localhost", path, None).unwrap().0
    };
    let _silent: Vec<_> = (0..50).map(|_| TcpStream::connect(("127.0.0.1", port)).unwrap()).collect();

    assert_eq!(from([127, 0, 0, 1], "/api/v1/objects"), 200);
    assert_eq!(from([127, 0, 0, 6], "/api/v1/objects"), 403);
    assert_eq!(http_as("shop.example", port, "/api/v1/objects").unwrap().0, 403);
    for path in ["/metrics", "/healthz", "/readyz"] {
        assert_eq!((from([127, 0, 0, 6], path), ca.https(port, path, None).unwrap().0), (200, 200));
    }
    let (status, reply) = ca.https(port, "/api/v1/objects", Some("token")).unwrap();
    assert!(status == 403 && reply.contains("no API server to check tokens"), "{reply}");
}

#[test]
fn a_port_in_insecure_has_no_guard() {
    let volume = Ca::generate().server_volume();
    let served = serve(&format!("{} --insecure=xds,http", volume.flags()));
    let _plain = served.proxy("plain", Delta);
    served.server.await_verdict("x", "1 UpToDate: 1/1");
    assert_eq!(http_as("shop.example", served.server.http, "/api/v1/objects").unwrap().0, 200);
}

#[test]
fn a_start_that_would_be_unsafe_or_useless_says_what_to_change() {
    let ca = Ca::generate();
    let (good, expired) = (ca.server_volume(), ca.issue_until(&[SERVER_NAME], SystemTime::UNIX_EPOCH));
    let expired = Volume::new(&expired, &ca.pem());
    let flags = good.flags();
    for (flags, advice) in [
        ("--xds-addr 0.0.0.0:0".to_owned(), "add --tls-cert, --tls-key and --tls-ca"),
        (format!("{flags} --grpc-addr 0.0.0.0:0"), "no API server to check callers' tokens"),
        (format!("{flags} --http-addr 0.0.0.0:0"), "add --insecure=http"),
        (flags.split(" --tls-ca").next().unwrap().to_owned(), "add --tls-ca"),
        (flags.split(" --tls-key").next().unwrap().to_owned(), "--tls-key"),
        (flags.replace("tls.key", "tls.crt"), "tls.crt: it holds no PEM private key"),
        (flags.replace("ca.crt", "tls.key"), "tls.key: it holds no PEM certificate"),
        (flags.replace("ca.crt", "gone.crt"), "gone.crt: No such file"),
        (expired.flags(), "it expired at 1970-01-01"),
    ] {
        run(&mut rollcall(&format!("serve --dir examples {flags}")), "").fails(1, advice);
    }
    let plain = "status --server http://127.0.0.1:1 --token-file Cargo.toml";
    run(&mut rollcall(plain), "").fails(1, "starts with https://");
}
