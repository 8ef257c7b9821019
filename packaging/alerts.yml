# Prometheus alert rules for limiter. docs/alerts.md says what to do about each, and the daemon serves
# that text at the `runbook` link.
groups:
  - name: limiter
    rules:
      # At a scrape interval of a minute, a minute holds only one sample; `irate` then takes the last two.
      - record: rule:limiter_drops:rate1m
        expr: |
          sum by (job, instance, rule) (
            rate(limiter_packets_total{verdict="drop"}[1m]) or irate(limiter_packets_total{verdict="drop"}[3m]))

      - alert: LimiterDropSpike
        expr: |
          rule:limiter_drops:rate1m > 100
          unless rule:limiter_drops:rate1m < 10 * avg_over_time(rule:limiter_drops:rate1m[6h] offset 10m)
        labels: { severity: warning }
        annotations:
          summary: "Drops are ten times their usual rate"
          description: "Rule {{ $labels.rule }} drops {{ $value | humanize }} packets a second."
          runbook: "http://{{ $labels.instance }}/runbook/LimiterDropSpike"

      - alert: LimiterTotalSpent
        expr: |
          sum by (job, instance, rule) (
            rate(limiter_packets_total{verdict="drop",reason="total"}[1m])
            or irate(limiter_packets_total{verdict="drop",reason="total"}[3m])) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "A rule's total is spent, so new clients are turned away"
          description: "The total of rule {{ $labels.rule }} drops {{ $value | humanize }} packets a second."
          runbook: "http://{{ $labels.instance }}/runbook/LimiterTotalSpent"

      - alert: LimiterOverload
        expr: limiter_overload_packets_per_second and limiter_overload == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "A service or a host gets more than it can take"
          description: "{{ $labels.service }} is held to {{ $value | humanize }} {{ if match \"^tcp\" $labels.service }}answers{{ else }}packets{{ end }} a second."
          runbook: "http://{{ $labels.instance }}/runbook/LimiterOverload"

      - alert: LimiterAttack
        expr: |
          sum by (job, instance, rule) (rate(limiter_packets_total[1m]) or irate(limiter_packets_total[3m]))
          * on (job, instance, rule) group_right () (limiter_attack == 1)
        for: 2m
        labels: { severity: info }
        annotations:
          summary: "A rule is under attack, whether or not its packets are dropped"
          description: "Rule {{ $labels.rule }} gets {{ $value | humanize }} packets a second."
          runbook: "http://{{ $labels.instance }}/runbook/LimiterAttack"

      - alert: LimiterLinkFull
        expr: limiter_link_use > 0.8
        for: 15s
        labels: { severity: critical }
        annotations:
          summary: "A link is nearly full, which only your provider can mend"
          description: "What comes in on {{ $labels.interface }} is {{ $value | humanizePercentage }} of its speed."
          runbook: "http://{{ $labels.instance }}/runbook/LimiterLinkFull"

      - alert: LimiterInterfaceUnfiltered
        expr: limiter_interface_filtered == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "An interface is not filtered"
          runbook: "http://{{ $labels.instance }}/runbook/LimiterInterfaceUnfiltered"

      - alert: LimiterConfigStale
        expr: limiter_config_stale == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The configuration file is broken, and the last good one is in force"
          runbook: "http://{{ $labels.instance }}/runbook/LimiterConfigStale"

      - alert: LimiterGenericMode
        expr: limiter_xdp_mode{mode="generic"} == 1
        for: 5m
        labels: { severity: info }
        annotations:
          summary: "An interface is filtered in the slower generic mode"
          runbook: "http://{{ $labels.instance }}/runbook/LimiterGenericMode"

      - alert: LimiterTablePressure
        expr: rate(limiter_bucket_evictions_total[5m]) > 100 or limiter_known_sources > 0.9 * limiter_known_sources_capacity
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The table of buckets or of known sources is crowded"
          runbook: "http://{{ $labels.instance }}/runbook/LimiterTablePressure"

      - alert: LimiterTableFilling
        expr: |
          increase(limiter_known_sources_added_total[5m]) > limiter_known_sources_capacity / 4
          or increase(limiter_known_sources_added_total[5m]) > 2000
          and rate(limiter_known_sources_added_total[5m]) > 10 * avg_over_time(rate(limiter_known_sources_added_total[5m])[6h:5m] offset 10m)
        labels: { severity: warning }
        annotations:
          summary: "Sources become known unusually fast, as when an attacker prepares"
          runbook: "http://{{ $labels.instance }}/runbook/LimiterTableFilling"

      - alert: LimiterFeedStale
        expr: limiter_feed_age_seconds > 2 * limiter_feed_refresh_seconds + 600
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A feed has missed two refreshes, or never had one"
          runbook: "http://{{ $labels.instance }}/runbook/LimiterFeedStale"

      - alert: LimiterGeoStale
        expr: limiter_geo_stale == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A database of countries or networks cannot be used"
          runbook: "http://{{ $labels.instance }}/runbook/LimiterGeoStale"

      - alert: LimiterDown
        expr: |
          up == 0 and on (job, instance)
            (up{job="limiter"} or max_over_time(limiter_build_info[1d]))
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The daemon does not answer"
          description: "After a crash the filter keeps running, and after a stop it is gone. See systemctl status limiter."
          runbook: "{{ $externalURL }}/targets"

      - alert: LimiterFleetDisconnected
        expr: limiter_fleet_connected == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "A host is cut off from its fleet"
          runbook: "http://{{ $labels.instance }}/runbook/LimiterFleetDisconnected"
