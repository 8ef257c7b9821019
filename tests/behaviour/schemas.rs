//! The generated schemas, checked by a validator that is not ours.

use limiter_tests::{
    daemon::{Host, Output},
    fleet::Fleet,
    frame::{Frame, scattered},
    kernel::one_rule,
    seconds,
    traffic::Sender,
    wait_until,
};
use serde_json::{Value, json};
use std::{collections::BTreeSet, fs, path::Path, process::Command, thread};

fn validate(host: &Host, schema: &Value, instance: &Value) -> Output {
    let [schema, instance] = [("schema", schema), ("instance", instance)]
        .map(|(name, value)| host.files.write(name, value.to_string()));
    Output::of(Command::new("jsonschema").args(["--instance", &instance, &schema]))
}

fn schema(host: &Host, name: &str) -> Value {
    serde_json::from_str(&host.cli(&format!("schema {name}"))).unwrap()
}

#[test]
fn every_example_fits_the_schema_and_a_mistake_does_not() {
    let host = Host::default();
    let schema = schema(&host, "config");
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let examples = fs::read_dir(root.join("examples")).unwrap().map(|entry| entry.unwrap().path());
    let others = ["packaging/limiter.toml", "limiter-user/crates/policy/src/builtin.toml"]
        .map(|path| root.join(path));
    let check = |text: &str| validate(&host, &schema, &toml::from_str(text).unwrap());
    for path in examples.chain(others) {
        let output = check(&fs::read_to_string(&path).unwrap());
        assert_eq!(output.code, Some(0), "{path:?}: {}", output.stderr);
    }
    check(&one_rule("per-sorce.rate = '1/s'")).assert_failed(1, "per-sorce");
    check("mode = 'watch'").assert_failed(1, "watch");
}

#[test]
fn the_requests_and_replies_of_every_route_fit_the_api_document() {
    let mut fleet = Fleet::new(1);
    fleet.start_redis("");
    let host = &mut fleet.hosts[0];
    host.files.write("feed", "203.0.113.9\n");
    let rule = "per-source.rate = '100/s'\ntotal.rate = '1k/s'\nestablished.rate = '1k/s'\nban = { drops = 5, within = '9s', for = '1h' }";
    let others =
        "\n[[notify]]\ncommand = ['true']\n[fleet]\nurl = 'redis://10.9.0.1'\nname = 'edge'";
    host.configure(
        &(one_rule(rule) + "[[feed]]\nname = 'bad'\naction = 'deny'\npath = 'feed'" + others),
    );
    host.start("");
    let sender = Sender::new(&host.wire);
    let attack = || {
        sender.repeat(&Frame::from("198.51.100.7"), 200);
        (0..2000).for_each(|n| sender.repeat(&Frame::udp(scattered(n)), 1));
        thread::sleep(seconds(0.1));
        host.api("GET /v1/attacks/1", "").0 == 200
    };
    wait_until("an attack is reported", attack);

    let document = schema(host, "api");
    let entries = r#"{"networks": ["198.51.100.9"]}"#;
    let (mut schemas, mut instances, mut tried) = (Vec::new(), Vec::new(), BTreeSet::new());
    for (method, route, value, body) in [
        (
            "post",
            "lists/{list}",
            "deny",
            r#"{"networks": ["198.51.100.9"], "for": "1h", "note": "x"}"#,
        ),
        ("get", "lists/{list}", "deny", ""),
        ("delete", "lists/{list}", "deny", entries),
        ("post", "lists/{list}/import", "allow", entries),
        ("delete", "lists/{list}/import", "allow", entries),
        ("put", "limits/{rule}", "all", r#"{"rate": "5/s", "for": "1h"}"#),
        ("put", "mode", "", r#"{"mode": "observe", "for": "1h"}"#),
        ("put", "rules/{name}", "ntp", r#"{"protocol": "udp", "ports": [123], "action": "drop"}"#),
        ("post", "reload", "", r#"{"revert_after": "1h"}"#),
        ("get", "status", "", ""),
        ("post", "confirm", "", ""),
        ("get", "config", "", ""),
        ("get", "limits", "", ""),
        ("get", "rules", "", ""),
        ("get", "feeds", "", ""),
        ("get", "bans", "", ""),
        ("get", "top", "", ""),
        ("get", "inspect/{address}", "198.51.100.7", ""),
        ("get", "attacks", "", ""),
        ("get", "attacks/{id}", "1", ""),
        ("get", "attacks/{id}/sample", "1", ""),
        ("get", "survey", "", ""),
        ("post", "capture", "", "{}"),
        ("post", "feeds/refresh", "", "{}"),
        ("delete", "bans", "", r#"{"address": "198.51.100.7"}"#),
        ("delete", "limits/{rule}", "all", ""),
        ("delete", "mode", "", ""),
        ("delete", "rules/{name}", "ntp", ""),
        ("post", "notify/test", "", ""),
        ("delete", "rules/{name}", "absent", ""),
        ("get", "fleet/attacks", "", ""),
        ("get", "fleet/inspect/{address}", "198.51.100.7", ""),
        ("get", "history", "", ""),
        ("get", "history/seconds", "", ""),
        ("post", "trace", "", r#"{"source": "198.51.100.7"}"#),
        ("post", "forget", "", ""),
    ] {
        let path: Vec<_> =
            route.split('/').map(|part| if part.starts_with('{') { value } else { part }).collect();
        let (status, _, reply) =
            host.api(&format!("{} /v1/{}", method.to_uppercase(), path.join("/")), body);
        assert_eq!(status == 200, value != "absent", "{method} {route}: {reply}");
        let operation = &document["paths"][format!("/v1/{route}")][method];
        let response = &operation["responses"][if status == 200 { "200" } else { "default" }];
        for (part, text) in [(response, &*reply), (&operation["requestBody"], body)] {
            if !text.is_empty() {
                schemas.push(&part["content"]["application/json"]["schema"]);
                instances.push(serde_json::from_str::<Value>(text).unwrap());
            }
        }
        tried.insert((method, route));
    }
    let operations =
        document["paths"].as_object().unwrap().values().map(|it| it.as_object().unwrap().len());
    assert_eq!(tried.len(), operations.sum::<usize>());
    let all = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "prefixItems": schemas,
        "components": document["components"],
    });
    let output = validate(host, &all, &json!(instances));
    assert_eq!(output.code, Some(0), "{}", output.stderr);
    instances[0]["changed"] = json!("yes");
    validate(host, &all, &json!(instances)).assert_failed(1, "boolean");
}
