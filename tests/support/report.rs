//! Requests of the Report API, in few words.

use rollcall::model::proto::report::{
    Hello, ObjectVersion, Observation, Problem, Proxy, ReportRequest, Version,
};

pub const WIDGETS: &str = "widgets.example.com";

#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Say(pub ReportRequest);

pub fn say() -> Say {
    Say::default()
}

/// `peers` are separated by spaces.
pub fn hello(reporter: &str, peers: &str) -> Say {
    hello_for(&[WIDGETS], reporter, peers)
}

pub fn hello_for(kinds: &[&str], reporter: &str, peers: &str) -> Say {
    let kinds = kinds.iter().map(|kind| (*kind).to_owned()).collect();
    let hello = Hello { reporter: reporter.to_owned(), kinds, peers: words(peers) };
    Say(ReportRequest { hello: Some(hello), ..ReportRequest::default() })
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}

/// `UID@GENERATION`
fn object(word: &str) -> ObjectVersion {
    let (uid, generation) = word.split_once('@').unwrap_or((word, "0"));
    ObjectVersion { uid: uid.to_owned(), generation: generation.parse().unwrap() }
}

impl Say {
    /// `changes` are like `a@1 b@2 -c`.
    pub fn version(mut self, id: &str, base: &str, changes: &str) -> Self {
        let (removed, objects): (Vec<_>, Vec<_>) =
            changes.split_whitespace().partition(|c| c.starts_with('-'));
        self.0.versions.push(Version {
            id: id.to_owned(),
            base: base.to_owned(),
            objects: objects.into_iter().map(object).collect(),
            removed: removed.into_iter().map(|uid| uid[1..].to_owned()).collect(),
        });
        self
    }

    pub fn proxies(mut self, ids: &str, target: &str, acked: &str) -> Self {
        let proxy =
            |id| Proxy { id, target: target.to_owned(), acked: acked.to_owned(), problems: Vec::new() };
        self.0.proxies.extend(words(ids).into_iter().map(proxy));
        self
    }

    /// Of the last proxy.
    pub fn problem(mut self, uid: &str, error: &str) -> Self {
        let problem = Problem { uid: uid.to_owned(), error: error.to_owned() };
        self.0.proxies.last_mut().unwrap().problems.push(problem);
        self
    }

    /// `objects` are like `a@1 -b`, where `b` is deleted.
    pub fn observed(mut self, objects: &str) -> Self {
        self.0.observed.extend(objects.split_whitespace().map(|word| Observation {
            object: Some(object(word.trim_start_matches('-'))),
            deleted: word.starts_with('-'),
            ..Observation::default()
        }));
        self
    }

    /// Of the last observation.
    pub fn validated(mut self, errors: &str, warnings: &str) -> Self {
        let last = self.0.observed.last_mut().unwrap();
        (last.validated, last.errors, last.warnings) = (true, words(errors), words(warnings));
        self
    }

    pub fn gone(mut self, ids: &str) -> Self {
        self.0.gone.extend(words(ids));
        self
    }

    pub fn retired(mut self, ids: &str) -> Self {
        self.0.retired.extend(words(ids));
        self
    }

    pub fn synced(mut self) -> Self {
        self.0.synced = true;
        self
    }

    /// A version of these objects, all observed, that these proxies have acknowledged.
    pub fn settled(self, version: &str, objects: &str, proxies: &str) -> Self {
        self.version(version, "", objects).proxies(proxies, version, version).observed(objects).synced()
    }
}
