//! The image under runc, with only what the DaemonSet gives it.

use limiter_tests::{
    assert_has, built,
    daemon::{Host, Output, http_get},
    frame::Frame,
    game::{Server, small},
    kernel::one_rule,
    net::Process,
    source,
    traffic::{Receiver, Sender},
    visitors::open_to_visitors,
    wait_until,
};
use serde_json::{Value, json};
use std::{
    fs::{self, File},
    process::Command,
};

const IMAGE: &str = concat!("limiter:", env!("CARGO_PKG_VERSION"));

/// The documents in one of the shipped files.
fn shipped(name: &str) -> Value {
    let text = fs::read_to_string(source(&format!("packaging/{name}"))).unwrap();
    Value::Array(serde_saphyr::from_multiple(&text).unwrap())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

struct Node {
    host: Host,
    container: Value,
}

impl Node {
    /// Does for the pod what a kubelet would, with the sandbox's folders as the node's.
    fn new(more_config: &str) -> Self {
        let (host, documents) = (Host::default(), shipped("daemonset.yaml"));
        host.wire.plug("eno1");
        let pod = &documents[1]["spec"]["template"]["spec"];
        let container = pod["containers"][0].clone();
        let [layout, bundle] =
            ["layout", "bundle"].map(|it| host.files.path(it).display().to_string());
        fs::create_dir(&layout).unwrap();
        host.wire.host.run(&format!("tar -xf {} -C {layout}", built("limiter.oci.tar").display()));
        host.wire
            .host
            .run(&format!("umoci unpack --image {layout}:{} {bundle}", text(&container["image"])));

        let path = host.files.path("bundle/config.json");
        let mut spec: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let security = &container["securityContext"];
        assert_eq!(security["capabilities"]["drop"], json!(["ALL"]));
        let added = items(&security["capabilities"]["add"]);
        let added = Vec::from_iter(added.map(|name| format!("CAP_{}", text(name))));
        let process = &mut spec["process"];
        process["capabilities"] =
            json!({"bounding": added, "permitted": added, "effective": added});
        process["noNewPrivileges"] = (security["allowPrivilegeEscalation"] == false).into();
        process["terminal"] = false.into();
        process["args"] =
            [&process["args"][0]].into_iter().chain(items(&container["args"])).cloned().collect();
        spec["root"]["readonly"] = security["readOnlyRootFilesystem"].clone();
        assert_eq!(pod["hostNetwork"], true);
        spec["linux"]["namespaces"].as_array_mut().unwrap().retain(|it| it["type"] != "network");
        for mount in items(&container["volumeMounts"]) {
            let volume = items(&pod["volumes"]).find(|it| it["name"] == mount["name"]).unwrap();
            let is_bpf = volume["hostPath"]["path"] == "/sys/fs/bpf";
            let folder = host.files.path(if is_bpf { "bpf" } else { text(&mount["name"]) });
            fs::create_dir_all(&folder).unwrap();
            let options = ["rbind", if mount["readOnly"] == true { "ro" } else { "rw" }];
            let mount = json!({"destination": mount["mountPath"], "type": "bind", "source": folder, "options": options});
            spec["mounts"].as_array_mut().unwrap().push(mount);
        }
        fs::write(path, spec.to_string()).unwrap();
        let config = text(&documents[0]["data"]["limiter.toml"]);
        host.files.write("config/limiter.toml", format!("{config}{more_config}"));
        Self { host, container }
    }

    fn runc(&self, words: &str) -> Command {
        let mut command = self.host.wire.host.command("runc");
        command.current_dir(self.host.files.path("bundle"));
        command.args(["--root", "../runc"]).args(words.split(' '));
        command
    }

    /// Returns once every probe succeeds.
    fn start(&self) -> Process {
        let log = File::create(self.host.files.path("log")).unwrap();
        let name = self.name();
        let mut pod = Process(self.runc(&format!("run {name}")).stderr(log).spawn().unwrap());
        for probe in ["startupProbe", "readinessProbe", "livenessProbe"] {
            let get = &self.container[probe]["httpGet"];
            wait_until(probe, || {
                assert!(pod.0.try_wait().unwrap().is_none(), "{}", self.host.log());
                let port = get["port"].as_u64().unwrap() as u16;
                http_get(&self.host.wire.host, port, text(&get["path"]))
                    .is_some_and(|it| it.0 == 200)
            });
        }
        pod
    }

    fn stop(&self, mut pod: Process) {
        assert!(self.runc(&format!("kill {} TERM", self.name())).status().unwrap().success());
        assert!(pod.0.wait().unwrap().success(), "{}", self.host.log());
    }

    fn cli(&self, words: &str) -> String {
        Output::of(&mut self.runc(&format!("exec {} limiter {words}", self.name()))).stdout
    }

    /// It names a cgroup too, which the whole machine shares.
    fn name(&self) -> String {
        let sandbox = self.host.files.path("");
        format!("limiter-test-{}-{}", std::process::id(), sandbox.file_name().unwrap().display())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.runc(&format!("delete --force {}", self.name())).output().ok();
    }
}

#[test]
fn twenty_rollouts_under_flood_let_nothing_past_the_limit() {
    let node = Node::new(&one_rule("per-source.rate = '5/h'"));
    let (wire, mut pod) = (&node.host.wire, Some(node.start()));
    assert!(!node.host.log().contains("WARN"), "{}", node.host.log());
    node.cli("deny add 203.0.113.0/24");
    let receiver = Receiver::new(wire);
    let sent =
        Sender::on(&wire.client, "eno1").during(&Frame::from("198.51.100.7").marked(1), || {
            for _ in 0..20 {
                node.stop(pod.take().unwrap());
                pod = Some(node.start());
            }
        });
    println!("{sent} packets were sent");
    assert!(sent > 20_000);
    assert_eq!(receiver.take(1), 5);
    assert_has(&node.cli("deny list"), "203.0.113.0/24");

    // The manual's way to take the filter off for good.
    let config = fs::read_to_string(node.host.files.path("config/limiter.toml")).unwrap();
    node.host.files.write("config/limiter.toml", config.replace("\"keep\"", "\"detach\""));
    node.stop(pod.take().unwrap());
    node.stop(node.start());
    assert!(!wire.has_xdp("eno1") && !node.host.files.pin_dir().exists());
}

#[test]
fn the_compose_file_grants_what_the_daemonset_does() {
    let (compose, documents) = (shipped("compose.yaml"), shipped("daemonset.yaml"));
    let service = &compose[0]["services"]["limiter"];
    let container = &documents[1]["spec"]["template"]["spec"]["containers"][0];
    assert_eq!([&service["image"], &container["image"]], [IMAGE; 2]);
    assert_eq!(service["cap_add"], container["securityContext"]["capabilities"]["add"]);
    let volumes = items(&service["volumes"]).map(|volume| text(volume).split(':').nth(1).unwrap());
    let mounted = Vec::from_iter(volumes.chain(items(&service["tmpfs"]).map(text)));
    let needed = items(&container["volumeMounts"]).map(|mount| text(&mount["mountPath"]));
    assert_eq!(mounted, Vec::from_iter(needed));
}

mod light {
    use super::*;

    #[test]
    fn players_stay_in_an_overload_with_only_these_capabilities() {
        let node = Node::new("");
        let config = fs::read_to_string(node.host.files.path("config/limiter.toml")).unwrap();
        node.host.files.write("config/limiter.toml", config.replace("eth*", "wan"));
        let (wire, _pod) = (&node.host.wire, node.start());
        open_to_visitors(wire);
        let server = Server::start(&wire.host, small::SETUP);
        small::CALM.run(wire, &server);
        let heard = small::FLOOD.run(wire, &server);
        println!("{heard:.4?}");
        assert!(heard.players >= 0.95, "{heard:?}");
        assert_has(&node.cli("status"), "udp/5300 on 192.0.2.1 is held to ");
    }
}
