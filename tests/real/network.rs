//! A private network for one test. Envoy Gateway and its proxies listen on fixed ports of every address, so each Pod
//! gets a network namespace, on a bridge in the test's own.

use std::{
    env,
    io::{Read, Write},
    net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream},
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering},
        mpsc,
    },
    thread::{self, sleep},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::support::{
    eventually,
    process::{Process, run},
};

/// The test's address on the bridge. The API server's certificate has it.
pub(crate) const OUTSIDE: Ipv4Addr = Ipv4Addr::new(10, 96, 0, 1);
const IS_INSIDE: &str = "IN_PRIVATE_NETWORK";

fn shell(mut command: Command, script: &str) {
    let script = format!("ip() {{ command \"$IP_BIN\" \"$@\"; }}; {script}");
    run(command.args(["-ec", &script]), "").ok();
}

/// Runs this program again with `arguments` in namespaces of its own, where it calls `work`.
pub(crate) fn isolated(arguments: &[String], work: impl FnOnce()) {
    if env::var_os(IS_INSIDE).is_some() {
        // Without an address of its own, a bridge takes that of a port, and so changes it as Pods come and go.
        let bridge = format!(
            "ip link add name pods address 02:00:00:00:00:01 type bridge; ip address add {OUTSIDE}/16 dev pods"
        );
        shell(Command::new("sh"), &format!("ip link set lo up; {bridge}; ip link set pods up"));
        return work();
    }
    let mut unshare = Command::new("unshare");
    unshare.args(["--user", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    let ran = run(unshare.arg(env::current_exe().unwrap()).args(arguments).env(IS_INSIDE, "1"), "");
    print!("{}", ran.out);
    assert!(ran.code == 0 && !ran.out.contains("running 0 tests"), "{}", ran.err);
}

/// Runs the calling test's body in a network of its own.
pub(crate) fn isolated_test(body: impl FnOnce()) {
    let name = thread::current().name().unwrap().to_owned();
    isolated(&["--exact", &name, "--ignored", "--nocapture"].map(str::to_owned), body);
}

fn new_ip() -> Ipv4Addr {
    static NEXT: AtomicU8 = AtomicU8::new(2);
    Ipv4Addr::new(10, 96, 0, NEXT.fetch_add(1, Ordering::Relaxed))
}

/// One more address for the test itself.
pub(crate) fn new_address() -> Ipv4Addr {
    let ip = new_ip();
    shell(Command::new("sh"), &format!("ip address add {ip}/16 dev pods"));
    ip
}

/// A network namespace on the bridge.
pub(crate) struct Host {
    pub(crate) ip: Ipv4Addr,
    holder: Process,
}

impl Host {
    pub(crate) fn new() -> Self {
        let holder = Process::spawn(Command::new("unshare").args(["--net", "sleep", "3600"]));
        let (ip, id) = (new_ip(), holder.id());
        let namespace = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/net")).unwrap();
        eventually("a network namespace", || namespace(&id.to_string()) != namespace("self"));
        let pair = format!("ip link add name pod{id} type veth peer name eth0 netns {id}");
        shell(Command::new("sh"), &format!("{pair}; ip link set pod{id} master pods up"));
        let host = Self { ip, holder };
        shell(
            host.command("sh"),
            &format!("ip link set lo up; ip address add {ip}/16 dev eth0; ip link set eth0 up"),
        );
        host
    }

    /// A program that runs there.
    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--net", "--target", &self.holder.id().to_string(), program]);
        command
    }
}

#[derive(Default)]
struct Route {
    targets: Vec<SocketAddr>,
    lag: Duration,
    open: Vec<TcpStream>,
}

/// A Service's address. It passes each connection on to the first of its targets that answers.
pub(crate) struct Service {
    pub(crate) address: SocketAddr,
    route: Arc<Mutex<Route>>,
}

impl Service {
    /// On an address of its own.
    pub(crate) fn new(port: u16) -> Self {
        Self::at(SocketAddr::from((new_address(), port)))
    }

    pub(crate) fn at(address: SocketAddr) -> Self {
        let (listener, route) = (TcpListener::bind(address).unwrap(), Arc::<Mutex<Route>>::default());
        let service = Self { address: listener.local_addr().unwrap(), route: route.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let targets = route.lock().targets.clone();
                let Some(server) = targets.iter().find_map(|it| TcpStream::connect(it).ok()) else {
                    continue;
                };
                let [client_copy, server_copy, kept] =
                    [&client, &server, &client].map(|it| it.try_clone().unwrap());
                route.lock().open.push(kept);
                let route = route.clone();
                copy(client_copy, server_copy, || Duration::ZERO);
                copy(server, client, move || route.lock().lag);
            }
        });
        service
    }

    /// Ends the connections that are open.
    pub(crate) fn lead_to(&self, targets: &[SocketAddr]) {
        let mut route = self.route.lock();
        route.targets = targets.to_vec();
        route.open.drain(..).for_each(|connection| _ = connection.shutdown(Shutdown::Both));
    }

    /// Delays all that the targets send.
    pub(crate) fn set_lag(&self, lag: Duration) {
        self.route.lock().lag = lag;
    }
}

fn copy(mut from: TcpStream, mut to: TcpStream, lag: impl Fn() -> Duration + Send + 'static) {
    let (pieces, delayed) = mpsc::sync_channel::<(Instant, Vec<u8>)>(1024);
    _ = to.set_nodelay(true);
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            _ = pieces.send((Instant::now() + lag(), buffer[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        for (due, piece) in delayed {
            sleep(due.saturating_duration_since(Instant::now()));
            _ = to.write_all(&piece);
        }
        _ = to.shutdown(Shutdown::Both);
    });
}
