//! Proxies on one thread, each with its own connection.

use std::{
    cell::RefCell,
    collections::HashMap,
    io::ErrorKind,
    net::Ipv4Addr,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Instant,
};

use parking_lot::{Condvar, Mutex};
use tokio::{
    io::{AsyncWriteExt, Interest},
    net::TcpStream,
    sync::watch,
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

use crate::{proxy::Proxy, response::Reader, support::PATIENCE, workload::World};

thread_local! {
    static INPUT: RefCell<Vec<u8>> = RefCell::new(vec![0; 256 << 10]);
}

#[derive(Default)]
struct Edit {
    acks: usize,
    last: Option<Instant>,
    awaited: usize,
}

/// Who has ACKed what. Edit 0 is the config that they start with.
#[derive(Default)]
struct Record {
    edits: Mutex<HashMap<u32, Edit>>,
    complete: Condvar,
}

impl Record {
    fn note(&self, number: u32) {
        let mut edits = self.edits.lock();
        let edit = edits.entry(number).or_default();
        (edit.acks, edit.last) = (edit.acks + 1, Some(Instant::now()));
        if edit.acks == edit.awaited {
            self.complete.notify_all();
        }
    }
}

pub(crate) struct Fleet {
    record: Arc<Record>,
    /// The number under which the proxies note that they have all of their config.
    reconnects: watch::Sender<u32>,
    stop: CancellationToken,
    thread: Option<JoinHandle<()>>,
}

impl Fleet {
    /// Connects them all at once.
    pub(crate) fn start(port: u16, world: World) -> Self {
        Self::start_from(0, port, world)
    }

    /// Like [`Fleet::start`], with the number in the first proxy's id.
    pub(crate) fn start_from(first: usize, port: u16, world: World) -> Self {
        let (record, stop) = (Arc::<Record>::default(), CancellationToken::new());
        let (shared, stopped, (reconnects, orders)) = (record.clone(), stop.clone(), watch::channel(0));
        let thread = thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
            runtime.block_on(async {
                let proxies = (0..world.proxies).map(|index| Proxy::new(first + index, world));
                let proxies: JoinSet<_> =
                    proxies.map(|proxy| run(proxy, port, orders.clone(), shared.clone())).collect();
                stopped.run_until_cancelled(proxies.join_all()).await;
            });
        });
        Self { record, reconnects, stop, thread: Some(thread) }
    }

    /// Has every proxy drop its connection and open another, all at once. Each then ACKs "edit" `number`.
    pub(crate) fn reconnect(&self, number: u32) {
        self.reconnects.send_replace(number);
    }

    pub(crate) fn acks(&self, number: u32) -> usize {
        self.record.edits.lock().get(&number).map_or(0, |edit| edit.acks)
    }

    /// Waits until exactly that many have ACKed the edit, and says when the last one did.
    pub(crate) fn await_acks(&self, number: u32, proxies: usize) -> Instant {
        let mut edits = self.record.edits.lock();
        edits.entry(number).or_default().awaited = proxies;
        self.record.complete.wait_while_for(&mut edits, |edits| edits[&number].acks < proxies, PATIENCE);
        assert_eq!(edits[&number].acks, proxies, "ACKs of edit {number}");
        edits[&number].last.unwrap()
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.stop.cancel();
        let ended = self.thread.take().unwrap().join();
        assert!(ended.is_ok() || thread::panicking(), "a proxy failed");
    }
}

/// Runs one proxy, and connects it again each time that `reconnects` changes.
async fn run(mut proxy: Proxy, port: u16, mut reconnects: watch::Receiver<u32>, record: Arc<Record>) {
    loop {
        let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.unwrap();
        socket.set_nodelay(true).unwrap();
        // Ten thousand closed connections would otherwise keep their ports from the next run.
        socket.set_zero_linger().unwrap();
        proxy.open(*reconnects.borrow_and_update());
        tokio::select! {
            () = converse(&mut proxy, &mut socket, &record) => {}
            _ = reconnects.changed() => {}
        }
    }
}

async fn converse(proxy: &mut Proxy, socket: &mut TcpStream, record: &Record) {
    let (mut reader, mut responses) = (Reader::default(), Vec::new());
    loop {
        socket.write_all(&proxy.connection.output).await.unwrap();
        proxy.connection.output.clear();
        socket.readable().await.unwrap();
        reader.notes_names = proxy.needs_names();
        INPUT.with_borrow_mut(|input| match socket.try_read(input) {
            Ok(0) => panic!("the server closed a connection"),
            Ok(length) => {
                proxy.connection.receive(&input[..length], |data| reader.read(data, &mut responses));
                if length < input.len() {
                    // The socket is drained, which saves the read that would say so.
                    _ = socket.try_io(Interest::READABLE, || Err::<(), _>(ErrorKind::WouldBlock.into()));
                }
            }
            Err(error) => assert_eq!(error.kind(), ErrorKind::WouldBlock, "{error}"),
        });
        responses
            .drain(..)
            .filter_map(|response| proxy.take(response))
            .for_each(|number| record.note(number));
    }
}
