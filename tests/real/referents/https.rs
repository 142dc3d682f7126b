//! HTTPS requests to an Envoy, each with a full handshake.

use std::{
    io,
    net::{Ipv4Addr, TcpStream},
    sync::Arc,
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use rollcall::model::pem;
use rustls::{ClientConnection, StreamOwned, pki_types::CertificateDer};

use crate::support::{
    PATIENCE,
    pki::{Ca, Pair, SERVER_NAME, client_config, exchange},
    until,
};

const MAX_REQUESTS: usize = 10_000;
const PAUSE: Duration = Duration::from_millis(20);
/// So many answers in a row show that no other backend gets requests.
const RUN: usize = 20;

pub(super) struct Reply {
    pub(super) body: String,
    certificate: CertificateDer<'static>,
}

impl Reply {
    pub(super) fn is_from(&self, pair: &Pair) -> bool {
        pem::certificates(&pair.cert).unwrap()[0] == self.certificate
    }
}

pub(super) fn request(ca: &Ca, port: u16, identity: Option<&Pair>) -> io::Result<Reply> {
    request_trusting(&ca.pem(), port, identity)
}

fn request_trusting(roots: &str, port: u16, identity: Option<&Pair>) -> io::Result<Reply> {
    let tcp = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    tcp.set_read_timeout(Some(PATIENCE))?;
    let client =
        ClientConnection::new(client_config(roots, b"http/1.1", identity), SERVER_NAME.try_into().unwrap());
    let mut stream = StreamOwned::new(client.unwrap(), tcp);
    match exchange(&mut stream, SERVER_NAME, "/", None)? {
        (200, reply) => Ok(Reply {
            body: reply.split_once("\r\n\r\n").unwrap().1.to_owned(),
            certificate: stream.conn.peer_certificates().unwrap()[0].clone(),
        }),
        (_, reply) => Err(io::Error::other(reply)),
    }
}

/// Every outcome so far. The requests stop when it is dropped.
pub(super) struct Traffic(Arc<Mutex<Vec<io::Result<String>>>>);

impl Traffic {
    pub(super) fn start(ca: &Ca, port: u16) -> Self {
        let (outcomes, roots) = (Arc::<Mutex<Vec<_>>>::default(), ca.pem());
        let shared = Arc::downgrade(&outcomes);
        thread::spawn(move || {
            for _ in 0..MAX_REQUESTS {
                let outcome = request_trusting(&roots, port, None).map(|reply| reply.body);
                let Some(outcomes) = shared.upgrade() else { return };
                outcomes.lock().push(outcome);
                thread::sleep(PAUSE);
            }
        });
        Self(outcomes)
    }

    /// Returns once only this backend answers. It fails if any request has.
    #[track_caller]
    pub(super) fn await_only(&self, backend: &str) {
        let start = self.0.lock().len();
        let run = || {
            let outcomes = self.0.lock();
            let answers: Vec<_> = outcomes.iter().map(|outcome| outcome.as_ref().unwrap()).collect();
            answers[start..].iter().rev().take_while(|answer| **answer == backend).count()
        };
        until(backend, run, |run| *run >= RUN);
    }
}
