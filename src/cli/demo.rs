//! `rollcall demo`: the real server, real gRPC and the real `wait`, with simulated proxies.

use std::{
    fs,
    io::{self, IsTerminal},
    path::Path,
    time::Duration,
};

use anyhow::{Context as _, ensure};
use console::style;

use super::{
    follow::Follower,
    output::{Meters, say},
    reader::{Reader, Scope},
    remote::{Credentials, Remote},
    status::overview,
    wait::{End, Waits},
};
use crate::{
    model::{
        object::{Name, XDS_CONFIG},
        resource::{Key, Protocol, ResourceType},
    },
    rollout::goal::Goal,
    server::{Addresses, App, Config},
    sim,
    sim::{
        Proxy,
        client::{Client, Pace},
    },
    sources::ads,
};

const EXAMPLES: [(&str, &str); 3] = [
    ("checkout", include_str!("../../examples/checkout.yaml")),
    ("listener", include_str!("../../examples/listener.yaml")),
    ("routes", include_str!("../../examples/routes.yaml")),
];
const PROXIES: u32 = 12;
/// Short, so that the demo need not wait half a minute to name a laggard.
const PATIENCE: Duration = Duration::from_secs(2);
const STEP_TIMEOUT: Duration = Duration::from_secs(30);
/// Time for the reader to take in one scene before the next.
const SCENE_PAUSE: Duration = Duration::from_millis(500);
/// Time to open the live page.
const PAGE_PAUSE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  rollcall demo --keep")]
pub(super) struct Args {
    /// Leave the server and the proxies running afterwards, for the live page and your own edits
    #[arg(long)]
    keep: bool,
}

struct Demo<'a> {
    directory: &'a Path,
    reader: Reader,
    fleet: Vec<Client>,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let stop = super::stop_signal()?;
    let scratch = tempfile::Builder::new()
        .prefix("rollcall-demo-")
        .tempdir()
        .context("cannot make a scratch directory")?;
    for (name, text) in EXAMPLES {
        fs::write(scratch.path().join(format!("{name}.yaml")), text)?;
    }
    let ads = ads::Settings { patience: PATIENCE, ..ads::Settings::default() };
    let app = App::start(Config { ads, ..Config::for_directory(scratch.path().to_owned()) }).await?;
    let addresses = app.addresses;
    let proxy = |number: u32| {
        let protocol = if number.is_multiple_of(2) { Protocol::Delta } else { Protocol::StateOfTheWorld };
        Client::start(
            addresses.xds,
            sim::node("default", &format!("web-{number}"), &[("app", "web")]),
            Proxy::new(protocol),
        )
    };
    let demo = Demo {
        directory: scratch.path(),
        reader: Reader::Server(Box::new(Remote::new(&addresses.http.to_string(), &Credentials::default())?)),
        fleet: (1..=PROXIES).map(proxy).collect(),
    };
    let show = async {
        demo.play(addresses, args.keep).await?;
        if args.keep {
            demo.invite(addresses)?;
            std::future::pending::<()>().await;
        }
        Ok(say("\nTo watch the live page and try edits of your own, run this again with --keep.")?)
    };
    tokio::select! {
        shown = show => shown,
        stopped = app.run_until(stop) => stopped,
    }
}

impl Demo<'_> {
    async fn play(&self, addresses: Addresses, keep: bool) -> anyhow::Result<()> {
        say(format_args!("rollcall serves {} on {}.", self.directory.display(), addresses.xds))?;
        say(format_args!("Its live page is at http://{}/", addresses.http))?;
        say(format_args!("{PROXIES} simulated Envoys connect over gRPC, half of them with delta xDS.\n"))?;
        tokio::time::timeout(STEP_TIMEOUT, self.await_fleet())
            .await
            .context("the simulated proxies did not connect")??;
        self.show_all().await?;
        if keep {
            pause_at_terminal().await?;
        }

        scene("1. A good rollout: change a route").await?;
        for (client, number) in self.fleet.iter().zip(0..) {
            client.set_pace(Pace::After(Duration::from_millis(150 + 200 * (number / 3))));
        }
        self.edit("routes", "shop v1", "shop v2")?;
        self.wait("routes", End::Done).await?;
        self.fleet.iter().for_each(|client| client.set_pace(Pace::PROMPT));

        scene("2. A slow rollout: change an endpoint while one proxy stalls").await?;
        self.fleet[6].set_pace(Pace::After(PATIENCE + Duration::from_millis(1500)));
        self.edit("checkout", "port_value: 8080", "port_value: 8081")?;
        self.wait("checkout", End::Done).await?;
        self.fleet[6].set_pace(Pace::PROMPT);

        scene("3. A refused rollout: valid YAML that Envoy will not run").await?;
        let checkout = Key::new(ResourceType::Cluster, "checkout");
        let clusters =
            || self.fleet.iter().map(|client| client.proxy().running(&checkout).cloned()).collect::<Vec<_>>();
        let before = clusters();
        self.edit("checkout", "ROUND_ROBIN", "CLUSTER_PROVIDED")?;
        self.wait("checkout", End::Failed).await?;
        tokio::time::sleep(SCENE_PAUSE).await;
        ensure!(clusters() == before, "a proxy lost its cluster");
        say("  A pipeline stops here. Every proxy still runs the last good generation:\n")?;
        self.show_all().await?;

        scene("4. Undo that edit").await?;
        self.edit("checkout", "CLUSTER_PROVIDED", "ROUND_ROBIN")?;
        self.wait("checkout", End::Done).await
    }

    fn invite(&self, addresses: Addresses) -> anyhow::Result<()> {
        let (directory, Addresses { xds, http, .. }) = (self.directory.display(), addresses);
        let rollcall = std::env::args().next().unwrap_or_else(|| "rollcall".to_owned());
        Ok(say(format_args!(
            "\nStill running, with the live page at http://{http}/ until Ctrl-C stops it.\n\
             Edit the files in {directory}, and from another terminal try:\n\n  \
             {rollcall} proxies --server http://{http}\n  \
             {rollcall} status --server http://{http} --watch\n  \
             {rollcall} wait xds/routes --server http://{http}\n  \
             {rollcall} bootstrap --id mine --label app=web --xds-addr {xds}   # for a real Envoy\n  \
             curl http://{http}/metrics"
        ))?)
    }

    /// Returns once the whole fleet has all the examples.
    async fn await_fleet(&self) -> anyhow::Result<()> {
        while !self
            .reader
            .list(&XDS_CONFIG, Scope::default())
            .await?
            .iter()
            .all(|view| view.progress.is_some_and(|p| p.acked == u64::from(PROXIES)))
        {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    async fn show_all(&self) -> anyhow::Result<()> {
        let table = overview(&self.reader.list(&XDS_CONFIG, Scope::default()).await?);
        Ok(table.lines().try_for_each(|line| say(format_args!("  {line}")))?)
    }

    fn edit(&self, name: &str, from: &str, to: &str) -> anyhow::Result<()> {
        let path = self.directory.join(format!("{name}.yaml"));
        fs::write(&path, fs::read_to_string(&path)?.replace(from, to))?;
        Ok(say(format_args!("  {name}.yaml: {from} -> {to}"))?)
    }

    async fn wait(&self, name: &str, expected: End) -> anyhow::Result<()> {
        say(format_args!("  $ rollcall wait xds/{name}"))?;
        let meter = Meters::new().add(&format!("xdsconfig/{name}")).narrated();
        let name = Name { kind: &XDS_CONFIG, namespace: "default".to_owned(), name: name.to_owned() };
        let follower = Follower::new(&self.reader, None);
        let reads = follower.follow(std::slice::from_ref(&name)).remove(0);
        let waits = Waits::new(&follower, Goal::default(), tokio::time::Instant::now(), STEP_TIMEOUT);
        let end = waits.wait_for(&name, reads, meter).await?;
        ensure!(end == expected, "the rollout of {name} ended as {end:?}, not {expected:?}");
        Ok(say(format_args!("  exit status {}", end as u8))?)
    }
}

/// Pauses so that the live page can be opened, but only at a terminal.
async fn pause_at_terminal() -> anyhow::Result<()> {
    if io::stdin().is_terminal() && io::stdout().is_terminal() {
        let seconds = PAGE_PAUSE.as_secs();
        say(format_args!("\nOpen the page to watch the rollouts. They start on Enter, or in {seconds} s."))?;
        let enter = tokio::task::spawn_blocking(|| io::stdin().read_line(&mut String::new()));
        _ = tokio::time::timeout(PAGE_PAUSE, enter).await;
    }
    Ok(())
}

async fn scene(title: &str) -> anyhow::Result<()> {
    tokio::time::sleep(SCENE_PAUSE).await;
    Ok(say(format_args!("\n{}", style(title).bold()))?)
}
