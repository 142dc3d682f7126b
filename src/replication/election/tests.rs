//! Replicas and an API server that stores Leases, on a fake clock.

use super::*;

const STEP: Duration = Duration::from_millis(250);
const ABANDON_AFTER: Duration = Duration::from_mins(5);

struct Replica {
    election: Election,
    can_write: bool,
    can_watch: bool,
}

struct Fixture {
    replicas: Vec<Replica>,
    stored: BTreeMap<String, Record>,
    writes: u32,
    start: Instant,
    now: Instant,
}

impl Fixture {
    fn new(names: &[&str]) -> Self {
        let now = Instant::now();
        let mut fixture = Self { replicas: Vec::new(), stored: BTreeMap::new(), writes: 0, start: now, now };
        for name in names {
            fixture.start(name);
        }
        fixture.pass(2);
        fixture
    }

    fn start(&mut self, name: &str) -> usize {
        let id = format!("{name}_{}", self.replicas.len());
        let election = Election::new(id.into(), format!("{MEMBER_PREFIX}{name}"), ABANDON_AFTER, self.now);
        self.replicas.push(Replica { election, can_write: true, can_watch: true });
        self.replicas.len() - 1
    }

    fn reach(&mut self, replica: usize, reaches: bool) {
        (self.replicas[replica].can_write, self.replicas[replica].can_watch) = (reaches, reaches);
    }

    fn pass(&mut self, seconds: u32) {
        for _ in 0..seconds * 4 {
            self.now += STEP;
            (0..self.replicas.len()).for_each(|replica| self.step(replica));
            assert!(self.leaders().len() <= 1, "two lead at {:?}", self.now - self.start);
        }
    }

    fn step(&mut self, replica: usize) {
        let (now, stamp) = (self.now, i64::try_from((self.now - self.start).as_micros()).unwrap());
        let Replica { election, can_write, can_watch } = &mut self.replicas[replica];
        if *can_watch {
            for lease in election.known_leases().iter().filter(|lease| !self.stored.contains_key(*lease)) {
                election.forget(lease, now);
            }
            for (lease, record) in &self.stored {
                election.observe(lease, record.clone(), now);
            }
        }
        while let Some(write) = election.poll(now, stamp).filter(|_| *can_write) {
            self.writes += 1;
            let record = Record {
                version: self.writes.to_string(),
                holder: election.me.clone(),
                stamp,
                ..Record::default()
            };
            match write {
                Write::Member => _ = self.stored.insert(election.my_lease.clone(), record),
                Write::Leader { version, transitions, is_held } => {
                    let holder = if is_held { record.holder.clone() } else { "".into() };
                    if self.stored.get(LEADER_LEASE).map(|stored| &stored.version) == version.as_ref() {
                        self.stored.insert(LEADER_LEASE.to_owned(), Record { holder, transitions, ..record });
                    }
                }
                Write::Delete { lease, .. } => _ = self.stored.remove(&lease),
            }
        }
    }

    fn leaders(&self) -> Vec<usize> {
        (0..self.replicas.len())
            .filter(|at| self.replicas[*at].election.term_end(self.now).is_some())
            .collect()
    }

    fn presence(&self, observer: usize, id: &str) -> Option<Presence> {
        self.replicas[observer].election.lease_view(self.now).members.get(id).map(|member| member.presence)
    }
}

#[test]
fn three_idle_replicas_cost_four_writes_in_five_seconds() {
    let mut fixture = Fixture::new(&["a", "b", "c"]);
    let before = fixture.writes;
    fixture.pass(50);
    assert_eq!((fixture.leaders(), fixture.writes - before), (vec![0], 40));
    assert_eq!(&*fixture.replicas[2].election.leader(fixture.now).unwrap().id, "a_0");
}

#[test]
fn a_leader_that_cannot_renew_stops_before_another_starts() {
    let mut fixture = Fixture::new(&["a", "b"]);
    fixture.reach(0, false);
    fixture.pass(12);
    assert_eq!(fixture.leaders(), [0; 0]);
    fixture.pass(3);
    assert_eq!((fixture.leaders(), fixture.presence(1, "a_0")), (vec![1], Some(Presence::Lapsed)));
    assert_eq!(fixture.stored[LEADER_LEASE].transitions, 1);
}

#[test]
fn a_leader_whose_watch_has_stalled_stops_though_it_can_write() {
    let mut fixture = Fixture::new(&["a"]);
    fixture.replicas[0].can_watch = false;
    fixture.pass(12);
    assert_eq!(fixture.leaders(), [0; 0]);
}

#[test]
fn an_outage_of_the_api_server_makes_no_member_lapse() {
    let mut fixture = Fixture::new(&["a", "b"]);
    (0..2).for_each(|replica| fixture.reach(replica, false));
    fixture.pass(600);
    fixture.reach(0, true);
    fixture.pass(10);
    assert_eq!((fixture.leaders(), fixture.presence(0, "b_1")), (vec![0], Some(Presence::Fresh)));
}

#[test]
fn a_lost_members_lease_is_deleted_only_after_it_has_not_answered_for_the_whole_wait() {
    let mut fixture = Fixture::new(&["a", "b"]);
    fixture.reach(1, false);
    fixture.pass(200);
    fixture.replicas[0].election.note_linked(&["b_1".into()], fixture.now);
    fixture.pass(299);
    assert_eq!(fixture.presence(0, "b_1"), Some(Presence::Lapsed));
    fixture.pass(2);
    assert_eq!(fixture.presence(0, "b_1"), None);
    fixture.reach(1, true);
    fixture.pass(1);
    assert_eq!(fixture.presence(0, "b_1"), Some(Presence::Fresh));
}

#[test]
fn a_new_leader_tries_a_long_lapsed_member_before_it_gives_it_up() {
    let mut fixture = Fixture::new(&["a", "b", "c"]);
    fixture.reach(2, false);
    for _ in 0..40 {
        fixture.replicas[0].election.note_linked(&["c_2".into()], fixture.now);
        fixture.pass(10);
    }
    fixture.reach(0, false);
    fixture.pass(17);
    assert_eq!((fixture.leaders(), fixture.presence(1, "c_2")), (vec![1], Some(Presence::Lapsed)));
}

#[test]
fn a_restarted_leader_need_not_wait_for_its_own_lease_and_its_old_self_learns_of_it() {
    let mut fixture = Fixture::new(&["a"]);
    fixture.replicas[0].can_write = false;
    let replacement = fixture.start("a");
    fixture.pass(1);
    assert_eq!(fixture.leaders(), [replacement]);
    assert_eq!([0, replacement].map(|at| fixture.replicas[at].election.is_name_taken()), [true, false]);
}

#[test]
fn a_lease_that_is_given_up_is_taken_at_once_and_never_by_the_one_that_retired() {
    let mut fixture = Fixture::new(&["a", "b"]);
    fixture.replicas[0].election.retire(fixture.now);
    fixture.pass(1);
    assert_eq!(fixture.leaders(), [1]);
}

#[test]
fn a_member_whose_clock_is_far_behind_gets_the_whole_wait() {
    let mut fixture = Fixture::new(&[]);
    fixture.pass(3600);
    let an_hour_ago = Record { version: "0".into(), holder: "slow_0".into(), ..Record::default() };
    fixture.stored.insert(format!("{MEMBER_PREFIX}slow"), an_hour_ago);
    fixture.start("a");
    fixture.pass(299);
    assert_eq!(fixture.presence(0, "slow_0"), Some(Presence::Lapsed));
    fixture.pass(3);
    assert_eq!(fixture.presence(0, "slow_0"), None);
}
