//! Child processes that end with their test.

use std::{
    fs,
    io::Write,
    process::{Child, Command, ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use super::{eventually, free_port, get, until};

pub struct Process {
    name: String,
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let name = command.get_program().to_string_lossy().into_owned();
        let log = NamedTempFile::new().unwrap();
        let output = || log.as_file().try_clone().unwrap();
        let child = command.stdin(Stdio::null()).stdout(output()).stderr(output()).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("cannot start {name}: {error}")), name, log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into_owned()
    }

    pub fn await_log(&self, text: &str) -> String {
        until(&format!("{text:?} from {}", self.name), || self.log(), |log| log.contains(text))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Returns once every thread has stopped. On a busy machine they run on for a while after the signal.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let status = waitid(WaitId::Pid(Pid::from_child(&self.child)), options).unwrap();
        assert!(status.is_some_and(|status| status.stopped()), "{} has ended", self.name);
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually(&format!("the end of {}", self.name), || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    pub fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- {}\n{}", self.name, lines[lines.len().saturating_sub(15)..].join("\n"));
        }
    }
}

/// What a command that has ended left behind.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    /// Its standard output, if it succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:#?}");
        self.out
    }

    #[track_caller]
    pub fn fails(self, code: i32, saying: &str) {
        assert!(self.code == code && self.err.contains(saying), "expected {code} and {saying:?}: {self:#?}");
    }
}

pub fn run(command: &mut Command, input: &str) -> Ran {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code().unwrap_or(-1), out: text(output.stdout), err: text(output.stderr) }
}

/// It cannot be created. [`Server`] gives each server a directory in its place.
const NO_STATE: (&str, &str) = ("XDG_STATE_HOME", "/dev/null");

/// The binary, with an environment that reaches no cluster and switches nothing on.
pub fn rollcall(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rollcall"));
    command.env_clear().envs([("KUBECONFIG", "/nonexistent"), NO_STATE]).args(words.split_whitespace());
    command
}

/// The same, but it aborts if it asks for more than 512 MiB of memory.
pub fn capped_rollcall(words: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", r#"ulimit -d 524288 && exec "$0" "$@""#, env!("CARGO_BIN_EXE_rollcall")]);
    // Each thread's stack counts, and each may be decoding a request.
    command.env_clear().envs([("KUBECONFIG", "/nonexistent"), ("TOKIO_WORKER_THREADS", "2"), NO_STATE]);
    command.args(words.split_whitespace());
    command
}

/// `rollcall serve`, on ports that stay the same across restarts.
pub struct Server {
    pub process: Process,
    pub xds: u16,
    pub grpc: u16,
    pub http: u16,
    /// Its `XDG_STATE_HOME`.
    pub state_home: TempDir,
    command: Command,
}

impl Server {
    /// Returns before it is ready.
    pub fn spawn(command: Command) -> Self {
        Self::spawn_on(command, free_port())
    }

    /// For a replica, which has to be told its own gRPC port.
    pub fn spawn_on(mut command: Command, grpc: u16) -> Self {
        let (xds, http, state_home) = (free_port(), free_port(), TempDir::new().unwrap());
        command
            .env("XDG_STATE_HOME", state_home.path())
            .args([format!("--xds-addr=127.0.0.1:{xds}"), format!("--http-addr=127.0.0.1:{http}")])
            .arg(format!("--grpc-addr=127.0.0.1:{grpc}"));
        Self { process: Process::spawn(&mut command), xds, grpc, http, state_home, command }
    }

    pub fn start(command: Command) -> Self {
        let server = Self::spawn(command);
        server.await_ready();
        server
    }

    pub fn await_ready(&self) {
        until("a ready server", || get(self.http, "/readyz"), |reply| reply == "ok\n");
    }

    pub fn stop(&mut self) {
        self.process.signal(Signal::TERM);
        assert!(self.process.wait().success(), "{}", self.process.log());
    }

    pub fn start_again(&mut self) {
        self.process = Process::spawn(&mut self.command);
        self.await_ready();
    }

    /// An `XdsConfig` of the default namespace as the API gives it; null if it gives none.
    pub fn view(&self, name: &str) -> Value {
        serde_json::from_str(&get(self.http, &format!("/api/v1/objects/xdsconfigs/default/{name}")))
            .unwrap_or_default()
    }

    /// Waits for the verdict to start with `expected`, and returns all of it.
    #[track_caller]
    pub fn await_verdict(&self, name: &str, expected: &str) -> String {
        until(expected, || verdict(&self.view(name)["conditions"]), |said| said.starts_with(expected))
    }

    /// The value of one series.
    pub fn metric(&self, series: &str) -> Option<f64> {
        get(self.http, "/metrics")
            .lines()
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    /// Runs a command that takes `--server`.
    pub fn ask(&self, words: &str) -> Ran {
        run(&mut self.command_for(words), "")
    }

    pub fn command_for(&self, words: &str) -> Command {
        rollcall(&format!("{words} --server http://127.0.0.1:{}", self.http))
    }
}

pub fn condition<'a>(conditions: &'a Value, ty: &str) -> &'a Value {
    conditions
        .as_array()
        .and_then(|all| all.iter().find(|condition| condition["type"] == ty))
        .unwrap_or(&Value::Null)
}

/// `Reconciled` in one line: `2 UpToDate: 1/1 proxies up to date.`
pub fn verdict(conditions: &Value) -> String {
    let reconciled = condition(conditions, "Reconciled");
    let text = |field| reconciled[field].as_str().unwrap_or_default();
    format!("{} {}: {}", reconciled["observedGeneration"], text("reason"), text("message"))
}
