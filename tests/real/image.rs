//! The image's final stage, assembled by the Dockerfile's own steps, and the chart's containers run from it.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    process::Command,
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{
    Kube,
    cluster::Cluster,
    component,
    kubelet::Pod,
    network::{Service, isolated_test},
    support::{
        config::object,
        process::{Process, run},
        until,
    },
};

const DOCKERFILE: &str = include_str!("../../Dockerfile");
const PROJECT: &str = env!("CARGO_MANIFEST_DIR");
/// Makes the root read-only, and enters it as the user. It takes the root, the user and the group.
const ENTER: &str = r#"mkdir -p "$0/proc" "$0/dev"; mount --bind "$0" "$0"; mount -o remount,bind,ro "$0"
    mount --rbind /proc "$0/proc"; mount --rbind /dev "$0/dev"; user=$1 group=$2; shift 2
    exec unshare --map-user="$user" --map-group="$group" --root="$0" "$@""#;

struct Image {
    root: TempDir,
    user: &'static str,
    entry_point: Vec<String>,
}

impl Image {
    /// The tests' own binary stands in for the release build.
    fn assemble() -> Self {
        let (build, stage, root) =
            (TempDir::new().unwrap(), TempDir::new().unwrap(), TempDir::new().unwrap());
        fs::create_dir_all(build.path().join("target/release")).unwrap();
        symlink(env!("CARGO_BIN_EXE_rollcall"), build.path().join("target/release/rollcall")).unwrap();
        let shell = |script: &str| {
            let script = script.replace("/image", stage.path().to_str().unwrap());
            run(
                Command::new("sh")
                    .args(["-ec", &script])
                    .env("PATH", "/usr/sbin:/usr/bin")
                    .current_dir(&build),
                "",
            )
            .ok();
        };
        let (first, last) = DOCKERFILE.split_once("FROM scratch\n").unwrap();
        let steps = first.split("\nRUN ").skip_while(|step| !step.starts_with("cargo build")).skip(1);
        steps.for_each(shell);

        let mut image = Self { root, user: "0:0", entry_point: Vec::new() };
        let root = image.root.path().display().to_string();
        for line in last.lines().filter(|line| !line.starts_with('#')) {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["COPY", "--from=build", from, to] => shell(&format!("cp -a {from}/. {root}{to}")),
                ["COPY", from, to] => shell(&format!("cp {PROJECT}/{from} {root}{to}")),
                ["USER", user] => image.user = user,
                ["ENTRYPOINT", words] => image.entry_point = serde_json::from_str(words).unwrap(),
                ["EXPOSE" | "CMD", ..] => {}
                _ => panic!("this test does not know the step {line}"),
            }
        }
        // Only one user is mapped here, and owns every file. So the modes have to be looked at.
        for entry in walkdir::WalkDir::new(&image.root).min_depth(1) {
            let mode = entry.as_ref().unwrap().metadata().unwrap().permissions().mode();
            assert_eq!(mode >> 6 & 0o5, mode & 0o5, "others may not use {entry:?}");
        }
        image
    }

    fn start(&self, pod: &Pod, container: &str) -> Process {
        let spec = &pod.manifest["spec"];
        assert_eq!(spec["containers"][0]["securityContext"]["readOnlyRootFilesystem"], true);
        let (user, group) = self.user.split_once(':').unwrap();
        let id = |field: &str, default: &str| {
            spec["securityContext"].get(field).map_or(default.to_owned(), Value::to_string)
        };
        run(Command::new("cp").arg("-a").arg(self.root.path().join(".")).arg(pod.root()), "").ok();
        let mut command = pod.host.command("unshare");
        command.args(["--mount", "sh", "-ec", ENTER]).arg(pod.root());
        command.args([id("runAsUser", user), id("runAsGroup", group)]).args(&self.entry_point);
        pod.spawn(container, command, &[])
    }
}

fn helm(cluster: &Cluster, words: &str) -> String {
    let mut helm = component("HELM_BIN");
    helm.env("KUBECONFIG", cluster.kubeconfig("admin")).env("KUBECACHEDIR", cluster.kubeconfig("cache"));
    run(helm.args(words.split_whitespace()).args(["-n", "rollcall-system"]).current_dir(PROJECT), "").ok()
}

/// Applies what `helm template` prints, and runs its Job. Returns the data of the CA and of the serving certificate.
fn sync(kube: &Kube, image: &Image, flags: &str) -> [Value; 2] {
    let rendered = helm(&kube.cluster, &format!("template rollcall charts/rollcall {flags}"));
    assert_eq!(rendered, helm(&kube.cluster, &format!("template rollcall charts/rollcall {flags}")));
    kube.cluster.kubectl("delete job rollcall-certs -n rollcall-system --ignore-not-found --wait=false");
    kube.cluster.apply(rendered);
    let pod = Pod::create(kube, &kube.cluster.get("job/rollcall-certs -n rollcall-system"), &[]);
    let mut job = image.start(&pod, "certs");
    assert!(job.wait().success(), "{}", job.log());
    stored(kube)
}

fn stored(kube: &Kube) -> [Value; 2] {
    ["ca", "tls"]
        .map(|it| kube.cluster.get(&format!("secret/rollcall-{it} -n rollcall-system"))["data"].take())
}

/// Two replicas must join each other, write a status, and be trusted by whoever has the published CA.
fn serve(kube: &Kube, image: &Image, name: &str) {
    let deployment = kube.cluster.get("deployment/rollcall -n rollcall-system");
    let pods = [(); 2].map(|()| Pod::create(kube, &deployment, &[]));
    let servers = pods.each_ref().map(|pod| image.start(pod, "rollcall"));
    let (service, ca) = (Service::new(18002), kube.cluster.get("configmap/rollcall-ca -n rollcall-system"));
    for pod in &pods {
        service.lead_to(&[pod.address(18002)]);
        let mut curl = Command::new("curl");
        curl.args([
            "--fail",
            "--noproxy",
            "*",
            "--cacert",
            "/dev/stdin",
            "--connect-to",
            &format!("::{}", service.address),
        ]);
        curl.arg(format!("https://{name}/readyz"));
        until(
            "a ready replica",
            || run(&mut curl, ca["data"]["ca.crt"].as_str().unwrap()),
            |ran| ran.code == 0,
        );
    }
    kube.cluster.apply(object("x", &[]));
    kube.cluster.await_verdict("xds/x", "1 NoProxies");
    for server in &servers {
        let process = |file| fs::read_to_string(format!("/proc/{}/{file}", server.id())).unwrap();
        assert_eq!(process("uid_map").split_whitespace().next(), Some("65532"));
        assert!(
            fs::write(format!("/proc/{}/root/tmp/file", server.id()), "").is_err(),
            "the root can be written"
        );
    }
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn under_helm_template_the_ca_lasts_and_the_containers_run_from_the_image() {
    isolated_test(|| {
        let (kube, image) = (Kube::without_istio(Cluster::start_bare()), Image::assemble());
        let first = sync(&kube, &image, "");
        assert_eq!(sync(&kube, &image, ""), first);
        serve(&kube, &image, "rollcall.rollcall-system.svc");
    });
}

#[test]
#[ignore = "needs real components: run tests/real.sh"]
fn a_release_that_moves_from_helm_to_rendered_files_keeps_its_ca() {
    isolated_test(|| {
        let (kube, image) = (Kube::without_istio(Cluster::start_bare()), Image::assemble());
        helm(&kube.cluster, "install rollcall charts/rollcall");
        let first = stored(&kube);
        assert_eq!(sync(&kube, &image, ""), first);
        let renamed = sync(&kube, &image, "--set tls.extraDnsNames={rollcall.test}");
        assert_eq!(renamed[0], first[0]);
        serve(&kube, &image, "rollcall.test");
    });
}
