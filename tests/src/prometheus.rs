//! A real Prometheus that scrapes a host's daemon.

use crate::{
    daemon::{Host, http_get},
    net::{Namespace, Process},
    wait_until,
};
use serde_json::Value;

pub struct Prometheus {
    namespace: Namespace,
    _process: Process,
}

impl Prometheus {
    /// Scrapes and evaluates every second.
    pub fn start(host: &Host, rule_files: &[&str]) -> Self {
        let prometheus =
            Self::with_settings(host, rule_files, "scrape_interval: 1s, evaluation_interval: 1s");
        wait_until("Prometheus scrapes", || prometheus.query("up") == [1.0]);
        prometheus
    }

    pub fn with_settings(host: &Host, rule_files: &[&str], global: &str) -> Self {
        let config = format!(
            "global: {{ {global} }}\nrule_files: {rule_files:?}\n\
             scrape_configs: [{{ job_name: limiter, static_configs: [{{ targets: ['127.0.0.1:9480'] }}] }}]"
        );
        let process = host.wire.host.spawn(&format!(
            "prometheus --config.file {} --storage.tsdb.path {} --web.listen-address 127.0.0.1:9090",
            host.files.write("prometheus.yml", config),
            host.files.path("tsdb").display()
        ));
        Self { namespace: host.wire.host.clone(), _process: process }
    }

    /// The value of each series in the result.
    pub fn query(&self, expression: &str) -> Vec<f64> {
        let escaped: String = expression.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let reply = http_get(&self.namespace, 9090, &format!("/api/v1/query?query={escaped}"));
        let reply: Value =
            reply.and_then(|(_, body)| serde_json::from_str(&body).ok()).unwrap_or_default();
        let series = reply["data"]["result"].as_array().into_iter().flatten();
        series.map(|series| series["value"][1].as_str().unwrap().parse().unwrap()).collect()
    }
}
