//! What a run prints, and what it must show.

use std::{collections::BTreeMap, slice, time::Duration};

use crate::round::{PHASES, Round, Soak};

/// The most that the later half of the rounds may have of memory, as a multiple of the earlier half's.
const GROWTH: f64 = 1.1;
/// The most that the median edit may take in trouble, as a multiple of what it takes in calm.
const SLOWDOWN: f64 = 1.5;
/// A generation is logged when it converges, and when it is first refused.
const LINES_A_CHANGE: f64 = 2.0;
const OTHER_LINES_A_MINUTE: f64 = 30.0;
/// Connections to the API server come and go.
const SPARE_FILES: f64 = 50.0;

fn millis_at(times: impl IntoIterator<Item = Duration>, percentile: usize) -> f64 {
    let mut times: Vec<_> = times.into_iter().collect();
    times.sort_unstable();
    times[times.len() * percentile / 100].as_secs_f64() * 1000.0
}

/// Of the time to the last ACK, in calm and in trouble.
fn medians(rounds: &[Round]) -> [f64; 2] {
    [0..1, 1..PHASES.len()].map(|phases| {
        let edits = rounds.iter().flat_map(|round| &round.edits[phases.clone()]).flatten();
        millis_at(edits.map(|edit| edit.to_last_ack), 50)
    })
}

fn print_phases(rounds: &[Round]) {
    println!(
        "\n| Edit to last ACK, ms | Median | 99th percentile | The same, of the API server's reply |\n|---|---|---|---|"
    );
    for (at, phase) in PHASES.iter().enumerate() {
        let edits = || rounds.iter().flat_map(|round| &round.edits[at]);
        let [median, tail] =
            [50, 99].map(|percentile| millis_at(edits().map(|edit| edit.to_last_ack), percentile));
        let reply = millis_at(edits().map(|edit| edit.to_reply), 99);
        println!("| {phase} | {median:.1} | {tail:.1} | {reply:.1} |");
    }
}

fn number(count: impl TryInto<u32>) -> f64 {
    count.try_into().map_or(f64::INFINITY, f64::from)
}

pub(crate) fn print_heading() {
    println!(
        "| Round | Edit, calm | Edit, in trouble | API server back to all ACKs | Reconnection | Memory after | Open files |"
    );
    println!("|---|---|---|---|---|---|---|");
}

pub(crate) fn print_round(index: usize, round: &Round) {
    let Round { recovery, reconnection, left_over, resident_mib, open_files, .. } = round;
    let [calm, troubled] = medians(slice::from_ref(round));
    println!(
        "| {index} | {calm:.1} ms | {troubled:.1} ms | {recovery:.1?} | {reconnection:.1?} | {resident_mib:.0} MiB | {open_files} |"
    );
    for left in left_over {
        eprintln!("left over: {left}");
    }
}

/// How often each message was logged, without its fields.
fn print_log(log: &str) {
    let mut counts = BTreeMap::<_, usize>::new();
    for line in log.lines() {
        let words = line.split_whitespace().skip(1).take_while(|word| !word.contains('='));
        *counts.entry(words.collect::<Vec<_>>().join(" ")).or_default() += 1;
    }
    for (message, count) in counts {
        println!("{count:6} {message}");
    }
}

/// Whether all is well.
pub(crate) fn judge(soak: &Soak, rounds: &[Round], length: Duration) -> bool {
    let (earlier, later) = rounds.split_at(rounds.len() / 2);
    let most = |rounds: &[Round], of: fn(&Round) -> f64| rounds.iter().map(of).fold(0.0, f64::max);
    let memory = [earlier, later].map(|half| most(half, |round| round.resident_mib));
    let files = [earlier, later].map(|half| most(half, |round| number(round.open_files)));
    let [calm, troubled] = medians(rounds);
    let log = soak.server.process.log();
    let (on_objects, others): (Vec<_>, Vec<_>) = log.lines().partition(|line| line.contains(" object="));
    let edits = number(rounds.iter().flat_map(|round| &round.edits).flatten().count());
    let changes = edits + number(soak.tally.changes.get());
    let left_over = rounds.iter().map(|round| round.left_over.len()).sum::<usize>();

    println!("\n| Check | Found | At most | |\n|---|---|---|---|");
    let mut is_well = true;
    for (check, found, limit) in [
        ("Memory, later rounds over earlier", memory[1] / memory[0], GROWTH),
        ("Open files, later rounds less earlier", files[1] - files[0], SPARE_FILES),
        ("Median edit, in trouble over calm", troubled / calm, SLOWDOWN),
        ("Log lines on objects, for each change of one", number(on_objects.len()) / changes, LINES_A_CHANGE),
        (
            "Other log lines a minute",
            number(others.len()) * 60.0 / length.as_secs_f64(),
            OTHER_LINES_A_MINUTE,
        ),
        ("Things left over", number(left_over), 0.0),
    ] {
        println!("| {check} | {found:.2} | {limit} | {} |", if found <= limit { "ok" } else { "FAILED" });
        is_well &= found <= limit;
    }

    println!("\n| In {length:.0?} | Count |\n|---|---|");
    let throttled = soak.server.metric("rollcall_status_writes_total{result=\"throttled\"}").unwrap();
    for (what, count) in [
        ("Edits timed, each True after its last ACK", edits),
        ("Proxies that came and went", number(soak.tally.proxies.get())),
        ("Objects that came and went", number(soak.tally.objects.get())),
        ("Clients that never read", number(soak.tally.deaf_clients.get())),
        ("NACKs in floods", number(soak.tally.nacks.get())),
        ("Subscriptions in floods", number(soak.tally.subscriptions.get())),
        ("Status writes answered with 429", throttled),
    ] {
        println!("| {what} | {count}{} |", if count > 0.0 { "" } else { ", FAILED" });
        is_well &= count > 0.0;
    }
    print_phases(rounds);
    println!("\nPeak memory: {:.0} MiB. CPU: {:.0?}. The log:", soak.usage().peak_mib(), soak.usage().cpu());
    print_log(&log);
    is_well
}
