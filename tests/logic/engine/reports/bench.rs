//! An engine that tracks widgets and gadgets, with a stored status for each and a fake clock.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use rollcall::{
    engine::Engine,
    model::{
        object::{Definition, Meta, Name},
        source::Source,
        view::View,
    },
    rollout::{writes, writes::Outcome},
    sources::{
        ads,
        report::{Ending, ReporterId, limits::ReportError},
    },
};
use serde_json::{Value, json};

use crate::support::{
    process::verdict,
    report::{Say, WIDGETS},
};

pub(crate) const GADGETS: &str = "gadgets.example.com";
pub(crate) const GRACE: u64 = 10;
pub(crate) const PATIENCE: u64 = 30;

pub(crate) struct Bench {
    pub(crate) engine: Engine,
    pub(crate) now: Instant,
    /// By UID, which is also the name.
    pub(crate) objects: BTreeMap<String, Meta>,
    pub(crate) writes: usize,
}

/// A gadget if it starts with g, and else a widget.
fn name(uid: &str) -> Name {
    let (kind, plural) = if uid.starts_with('g') { ("Gadget", "gadgets") } else { ("Widget", "widgets") };
    let definition = Definition {
        kind: kind.into(),
        plural: plural.into(),
        group: "example.com".into(),
        version: "v1".into(),
        namespaced: true,
        ..Definition::default()
    };
    Name { kind: definition.learn().unwrap(), namespace: "default".into(), name: uid.into() }
}

impl Bench {
    /// Each of `objects` is at generation 1.
    pub(crate) fn new(objects: &str) -> Self {
        let (proxy_grace, patience) = (Duration::from_secs(GRACE), Duration::from_secs(PATIENCE));
        let settings = ads::Settings { proxy_grace, patience, ..ads::Settings::default() };
        let mut engine = Engine::new(settings, Some(&writes::Settings::default()), false);
        engine.reports_mut().track(WIDGETS);
        engine.reports_mut().track(GADGETS);
        let mut bench = Self { engine, now: Instant::now(), objects: BTreeMap::new(), writes: 0 };
        bench.fail_over();
        objects.split_whitespace().for_each(|uid| bench.edit(uid));
        bench
    }

    /// A new term, which knows only what is stored.
    pub(crate) fn fail_over(&mut self) {
        self.engine.forget_source(Source::Report);
        for meta in self.objects.values() {
            self.engine.put_tracked(meta.clone(), self.now);
        }
        for kind in [WIDGETS, GADGETS] {
            self.engine.finish_listing(kind, &self.objects.keys().cloned().collect());
        }
        self.settle();
    }

    /// Creates the object, or gives it its next generation.
    pub(crate) fn edit(&mut self, uid: &str) {
        let meta = self.objects.entry(uid.into()).or_insert_with(|| Meta::new(name(uid), uid.into(), 0, 0));
        meta.generation += 1;
        meta.resource_version = Some(format!("edit-{}", meta.generation));
        self.engine.put_tracked(meta.clone(), self.now);
        self.settle();
    }

    pub(crate) fn delete(&mut self, uid: &str) {
        self.objects.remove(uid);
        self.engine.delete_tracked(uid);
        self.settle();
    }

    pub(crate) fn try_send(&mut self, id: ReporterId, request: Say) -> Result<Vec<ReporterId>, ReportError> {
        let Say(request) = request;
        let result = self.engine.handle_report(id, &request, self.now);
        self.settle();
        result
    }

    #[track_caller]
    pub(crate) fn send(&mut self, id: ReporterId, request: Say) {
        self.try_send(id, request).unwrap();
    }

    #[track_caller]
    pub(crate) fn connect(&mut self, first: Say) -> ReporterId {
        let id = self.engine.reports_mut().open().unwrap();
        self.send(id, first);
        id
    }

    pub(crate) fn end(&mut self, id: ReporterId, ending: Ending) {
        self.engine.end_report_stream(id, ending, self.now);
        self.settle();
    }

    /// The engine is woken only when it has asked to be, or when a write may be due.
    pub(crate) fn pass(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        let next = |engine: &Engine| engine.deadline().into_iter().chain(engine.writes()?.deadline()).min();
        while let Some(due) = next(&self.engine).filter(|due| *due <= end) {
            self.now = self.now.max(due);
            self.settle();
        }
        self.now = end;
    }

    fn settle(&mut self) {
        self.engine.settle(self.now);
        self.engine.take_events();
        while let Some(write) = self.engine.next_write(self.now, "now", || true) {
            let meta = self.objects.get_mut(&write.uid).unwrap();
            assert_eq!(write.patch["metadata"]["resourceVersion"], json!(meta.resource_version));
            self.writes += 1;
            let resource_version = format!("write-{}", self.writes);
            // The object's own controller has a field of the same name as one of ours.
            meta.status =
                json!({"conditions": write.patch["status"]["conditions"], "observedGeneration": 7}).into();
            assert_eq!(write.patch["status"].as_object().unwrap().len(), 1, "{}", write.patch);
            meta.resource_version = Some(resource_version.clone());
            let written = Outcome::Written { resource_version, status: meta.status.clone() };
            self.engine.finish_write(&write, written, self.now);
            self.engine.put_tracked(meta.clone(), self.now);
        }
    }

    pub(crate) fn view(&self, uid: &str) -> Option<View> {
        self.engine.view(self.engine.find(&name(uid))?, usize::MAX, None)
    }

    pub(crate) fn verdict(&self, uid: &str) -> String {
        self.view(uid).map_or("gone".to_owned(), |view| verdict(&view.conditions.into()))
    }

    #[track_caller]
    pub(crate) fn expect(&self, uid: &str, start: &str) {
        let verdict = self.verdict(uid);
        assert!(verdict.starts_with(start), "{uid} is {verdict:?}, not {start:?}");
    }

    pub(crate) fn stored(&self, uid: &str) -> &Value {
        self.objects[uid].status.field("conditions")
    }
}
