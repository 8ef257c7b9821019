# For `promtool test rules`. Each alert is silent at 30m, and at 60m fires for instance `a` only.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: 'limiter_packets_total{job="limiter",instance="quiet",rule="dns",verdict="drop"}'
        values: 0+60000x60
      - series: 'limiter_packets_total{job="limiter",instance="a",rule="dns",verdict="drop"}'
        values: 0+600x55 90000+60000x5
    alert_rule_test:
      - { eval_time: 30m, alertname: LimiterDropSpike, exp_alerts: [] }
      - eval_time: 60m
        alertname: LimiterDropSpike
        exp_alerts:
          - exp_labels: { severity: warning, job: limiter, instance: a, rule: dns }
            exp_annotations:
              summary: "Drops are ten times their usual rate"
              description: "Rule dns drops 1k packets a second."
              runbook: http://a/runbook/LimiterDropSpike

  - interval: 1m
    input_series:
      - series: 'limiter_packets_total{job="limiter",instance="quiet",rule="dns",verdict="drop",reason="total"}'
        values: 7x60
      - series: 'limiter_packets_total{job="limiter",instance="a",rule="dns",verdict="drop",reason="total"}'
        values: 0x50 0+600x10
    alert_rule_test:
      - { eval_time: 30m, alertname: LimiterTotalSpent, exp_alerts: [] }
      - eval_time: 60m
        alertname: LimiterTotalSpent
        exp_alerts:
          - exp_labels: { severity: critical, job: limiter, instance: a, rule: dns }
            exp_annotations:
              summary: "A rule's total is spent, so new clients are turned away"
              description: "The total of rule dns drops 10 packets a second."
              runbook: http://a/runbook/LimiterTotalSpent

  - interval: 1m
    input_series:
      - series: 'limiter_interface_filtered{job="limiter",instance="quiet",interface="eth0"}'
        values: 1x60
      - series: 'limiter_interface_filtered{job="limiter",instance="a",interface="eth0"}'
        values: 1x50 0x10
    alert_rule_test:
      - { eval_time: 30m, alertname: LimiterInterfaceUnfiltered, exp_alerts: [] }
      - eval_time: 60m
        alertname: LimiterInterfaceUnfiltered
        exp_alerts:
          - exp_labels: { severity: critical, job: limiter, instance: a, interface: eth0 }
            exp_annotations:
              summary: "An interface is not filtered"
              runbook: http://a/runbook/LimiterInterfaceUnfiltered

  - interval: 1m
    input_series:
      - series: 'limiter_xdp_mode{job="limiter",instance="quiet",interface="eth0",mode="native"}'
        values: 1x60
      - series: 'limiter_xdp_mode{job="limiter",instance="a",interface="eth0",mode="generic"}'
        values: 0x45 1x15
    alert_rule_test:
      - { eval_time: 30m, alertname: LimiterGenericMode, exp_alerts: [] }
      - eval_time: 60m
        alertname: LimiterGenericMode
        exp_alerts:
          - exp_labels: { severity: info, job: limiter, instance: a, interface: eth0, mode: generic }
            exp_annotations:
              summary: "An interface is filtered in the slower generic mode"
              runbook: http://a/runbook/LimiterGenericMode

  - interval: 1m
    input_series:
      - series: 'limiter_bucket_evictions_total{job="limiter",instance="quiet"}'
        values: 0+60x60
      - series: 'limiter_bucket_evictions_total{job="limiter",instance="a"}'
        values: 0x45 0+600000x15
    alert_rule_test:
      - { eval_time: 30m, alertname: LimiterTablePressure, exp_alerts: [] }
      - eval_time: 60m
        alertname: LimiterTablePressure
        exp_alerts:
          - exp_labels: { severity: warning, job: limiter, instance: a }
            exp_annotations:
              summary: "The table of buckets or of known sources is crowded"
              runbook: http://a/runbook/LimiterTablePressure

  - interval: 1m
    input_series:
      - series: 'limiter_feed_age_seconds{job="limiter",instance="quiet",feed="drop"}'
        values: 0+60x60
      - series: 'limiter_feed_refresh_seconds{job="limiter",instance="quiet",feed="drop"}'
        values: 43200x60
      - series: 'limiter_feed_age_seconds{job="limiter",instance="a",feed="drop"}'
        values: 0+60x60
      - series: 'limiter_feed_refresh_seconds{job="limiter",instance="a",feed="drop"}'
        values: 600x60
    alert_rule_test:
      - { eval_time: 30m, alertname: LimiterFeedStale, exp_alerts: [] }
      - eval_time: 60m
        alertname: LimiterFeedStale
        exp_alerts:
          - exp_labels: { severity: warning, job: limiter, instance: a, feed: drop }
            exp_annotations:
              summary: "A feed has missed two refreshes, or never had one"
              runbook: http://a/runbook/LimiterFeedStale

  - interval: 1m
    input_series:
      - series: 'limiter_geo_stale{job="limiter",instance="a",file="/a.mmdb"}'
        values: 0x40 1x20
    alert_rule_test:
      - { eval_time: 30m, alertname: LimiterGeoStale, exp_alerts: [] }
      - eval_time: 60m
        alertname: LimiterGeoStale
        exp_alerts:
          - exp_labels: { severity: warning, job: limiter, instance: a, file: /a.mmdb }
            exp_annotations:
              summary: "A database of countries or networks cannot be used"
              runbook: http://a/runbook/LimiterGeoStale

  - interval: 1m
    input_series:
      - series: 'up{job="limiter",instance="quiet"}'
        values: 1x60
      - series: 'up{job="other",instance="quiet"}'
        values: 0x60
      - series: 'up{job="limiter",instance="a"}'
        values: 1x50 0x10
    alert_rule_test:
      - { eval_time: 30m, alertname: LimiterDown, exp_alerts: [] }
      - eval_time: 60m
        alertname: LimiterDown
        exp_alerts:
          - exp_labels: { severity: critical, job: limiter, instance: a }
            exp_annotations:
              summary: "The daemon does not answer"
              description: "After a crash the filter keeps running, and after a stop it is gone. See systemctl status limiter."
              runbook: /targets

  - interval: 1m
    input_series:
      - series: 'limiter_fleet_connected{job="limiter",instance="quiet"}'
        values: 1x60
      - series: 'limiter_fleet_connected{job="limiter",instance="a"}'
        values: 1x50 0x10
    alert_rule_test:
      - { eval_time: 30m, alertname: LimiterFleetDisconnected, exp_alerts: [] }
      - eval_time: 60m
        alertname: LimiterFleetDisconnected
        exp_alerts:
          - exp_labels: { severity: warning, job: limiter, instance: a }
            exp_annotations:
              summary: "A host is cut off from its fleet"
              runbook: http://a/runbook/LimiterFleetDisconnected

  - interval: 1m
    input_series:
      - series: 'limiter_config_stale{job="limiter",instance="quiet"}'
        values: 0x60
      - series: 'limiter_config_stale{job="limiter",instance="a"}'
        values: 0x50 1x10
    alert_rule_test:
      - { eval_time: 30m, alertname: LimiterConfigStale, exp_alerts: [] }
      - eval_time: 60m
        alertname: LimiterConfigStale
        exp_alerts:
          - exp_labels: { severity: warning, job: limiter, instance: a }
            exp_annotations:
              summary: "The configuration file is broken, and the last good one is in force"
              runbook: http://a/runbook/LimiterConfigStale

  - interval: 1m
    input_series:
      - series: 'limiter_known_sources_added_total{job="limiter",instance="quiet"}'
        values: 0+5000x60
      - series: 'limiter_known_sources_added_total{job="limiter",instance="a"}'
        values: 0+50x57 6000+3000x3
    alert_rule_test:
      - { eval_time: 30m, alertname: LimiterTableFilling, exp_alerts: [] }
      - eval_time: 60m
        alertname: LimiterTableFilling
        exp_alerts:
          - exp_labels: { severity: warning, job: limiter, instance: a }
            exp_annotations:
              summary: "Sources become known unusually fast, as when an attacker prepares"
              runbook: http://a/runbook/LimiterTableFilling

  - interval: 1m
    input_series:
      - series: 'limiter_attack{job="limiter",instance="quiet",rule="dns"}'
        values: 0x60
      - series: 'limiter_attack{job="limiter",instance="a",rule="dns"}'
        values: 0x50 1x10
      - series: 'limiter_packets_total{job="limiter",instance="a",rule="dns",verdict="pass"}'
        values: 0+1800000x60
    alert_rule_test:
      - { eval_time: 30m, alertname: LimiterAttack, exp_alerts: [] }
      - eval_time: 60m
        alertname: LimiterAttack
        exp_alerts:
          - exp_labels: { severity: info, job: limiter, instance: a, rule: dns }
            exp_annotations:
              summary: "A rule is under attack, whether or not its packets are dropped"
              description: "Rule dns gets 30k packets a second."
              runbook: http://a/runbook/LimiterAttack

  - interval: 1m
    input_series:
      - series: 'limiter_overload{job="limiter",instance="quiet",service="udp/53"}'
        values: 0x59 1
      - series: 'limiter_overload{job="limiter",instance="a",service="udp/27015"}'
        values: 0x50 1x10
      - series: 'limiter_overload_packets_per_second{job="limiter",instance="a",service="udp/27015"}'
        values: _x51 9500x9
      - series: 'limiter_overload{job="limiter",instance="a",service="tcp/443"}'
        values: 0x50 1x10
      - series: 'limiter_overload_packets_per_second{job="limiter",instance="a",service="tcp/443"}'
        values: _x51 200x9
    alert_rule_test:
      - { eval_time: 30m, alertname: LimiterOverload, exp_alerts: [] }
      - eval_time: 60m
        alertname: LimiterOverload
        exp_alerts:
          - exp_labels: { severity: warning, job: limiter, instance: a, service: udp/27015 }
            exp_annotations:
              summary: "A service or a host gets more than it can take"
              description: "udp/27015 is held to 9.5k packets a second."
              runbook: http://a/runbook/LimiterOverload
          - exp_labels: { severity: warning, job: limiter, instance: a, service: tcp/443 }
            exp_annotations:
              summary: "A service or a host gets more than it can take"
              description: "tcp/443 is held to 200 answers a second."
              runbook: http://a/runbook/LimiterOverload

  - interval: 1m
    input_series:
      - series: 'limiter_link_use{job="limiter",instance="quiet",interface="eth0"}'
        values: 0.79x60
      - series: 'limiter_link_use{job="limiter",instance="a",interface="eth0"}'
        values: 0.1x50 0.93x10
    alert_rule_test:
      - { eval_time: 30m, alertname: LimiterLinkFull, exp_alerts: [] }
      - eval_time: 60m
        alertname: LimiterLinkFull
        exp_alerts:
          - exp_labels: { severity: critical, job: limiter, instance: a, interface: eth0 }
            exp_annotations:
              summary: "A link is nearly full, which only your provider can mend"
              description: "What comes in on eth0 is 93% of its speed."
              runbook: http://a/runbook/LimiterLinkFull
