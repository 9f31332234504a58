# docs/operations.md says what to do for each. Every replica reports the whole site's gauges, so
# those take `max`; counters are each replica's own, and take `sum`.
groups:
  - name: sepsis-cds
    rules:
      - alert: SepsisCdsDown
        expr: absent(sepsis_cds_database_up == 1)
        for: 2m
        labels: { severity: critical }
        annotations: { summary: No replica is running with its database. Nobody is monitored. }

      - alert: SepsisCdsRoleDown
        expr: absent(sepsis_cds_role{role="api"}) or absent(sepsis_cds_role{role="monitor"})
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "No {{ $labels.role }} replica is running." }

      - alert: SepsisCdsEhrOutage
        expr: >-
          max(sepsis_cds_census_age_seconds) > 900 and max(sepsis_cds_duty_failing{duty="census"}) > 0
          or max(sepsis_cds_patients_failing) > 0.5 * max(sum by (instance) (sepsis_cds_patients))
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "The census, or most patients' results, cannot be read." }

      - alert: SepsisCdsNobodyScored
        # Wrong encounter classes or an empty list make no poll fail.
        expr: max(sepsis_cds_database_up) == 1 unless on () sepsis_cds_patients{tier!="unknown"}
        for: 30m
        labels: { severity: critical }
        annotations: { summary: No patient has a risk. }

      - alert: SepsisCdsPatientsFailing
        expr: max(sepsis_cds_patients_failing) > 0
        for: 1h
        labels: { severity: warning }
        annotations: { summary: Some patients' results cannot be read. }

      - alert: SepsisCdsUnitUnmatched
        expr: max by (unit) (sepsis_cds_named_unit_patients) == 0
        for: 6h
        labels: { severity: warning }
        annotations: { summary: "No patient has been on {{ $labels.unit }} for 6 hours. It may be misnamed." }

      - alert: SepsisCdsPatientsUnplaced
        expr: max(sepsis_cds_patients_unplaced) > 0
        for: 30m
        labels: { severity: warning }
        annotations: { summary: "Some patients are on no known unit, and get the site's mode." }

      - alert: SepsisCdsFallingBehind
        expr: >-
          max(sepsis_cds_oldest_assessment_age_seconds) > 4500
          or max(sepsis_cds_poll_backlog_age_seconds) > 600
        for: 5m
        labels: { severity: critical }
        annotations: { summary: Polls or hourly scores are overdue. }

      - alert: SepsisCdsSweepsOverdue
        expr: max(sepsis_cds_oldest_sweep_age_seconds) > 3 * 3600
        for: 15m
        labels: { severity: warning }
        annotations: { summary: Results that were filed late may be unread. }

      - alert: SepsisCdsFeedSilent
        expr: max by (stream) (sepsis_cds_feed_silent) > 0
        for: 10m
        labels: { severity: critical }
        annotations: { summary: "The HL7 v2 feed has stopped sending {{ $labels.stream }}." }

      - alert: SepsisCdsFeedUnused
        expr: max by (state) (sepsis_cds_feed_unused_messages{state!="waiting"}) > 10
        for: 30m
        labels: { severity: warning }
        annotations: { summary: "HL7 v2 messages are {{ $labels.state }}." }

      - alert: SepsisCdsFeedLacking
        expr: max by (variable) (sepsis_cds_feed_lacking) > 0
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "The HL7 v2 feed does not bring every {{ $labels.variable }}." }

      - alert: SepsisCdsReplicasDisagree
        # A rolling restart with new settings takes less time than this.
        expr: max(sepsis_cds_replicas_disagree) > 0
        for: 15m
        labels: { severity: critical }
        annotations: { summary: Replicas on one database have different settings. }

      - alert: SepsisCdsCensusOmits
        expr: max(sepsis_cds_patients_omitted) > 0
        for: 30m
        labels: { severity: warning }
        annotations: { summary: "The census leaves out admitted patients, so new ones may go unwatched." }

      - alert: SepsisCdsClockWrong
        expr: >-
          max(abs(sepsis_cds_ehr_clock_ahead_seconds)) > 300
          or max(sepsis_cds_patients_unread{reason="future_values"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "A clock or a time zone is wrong, here or in the EHR." }

      - alert: SepsisCdsNoHookCalls
        # Only for a unit that has had patients all that time.
        expr: >-
          max by (unit) (sepsis_cds_patients{mode="live"}) > 0
          and max by (unit) (sepsis_cds_patients{mode="live"} offset 4h) > 0
          unless max by (unit) (max_over_time(sepsis_cds_last_hook_timestamp_seconds[4h])) > time() - 4 * 3600
        for: 10m
        labels: { severity: critical }
        annotations: { summary: "No hook call from {{ $labels.unit }} for 4 hours, so no card is seen there." }

      - alert: SepsisCdsHookErrors
        expr: >-
          sum(rate(sepsis_cds_hook_seconds_count{status!="200"}[10m]))
          > 0.05 * sum(rate(sepsis_cds_hook_seconds_count[10m]))
        for: 10m
        labels: { severity: critical }
        annotations: { summary: Over 5% of hook calls are refused or fail. }

      - alert: SepsisCdsSlowHooks
        expr: histogram_quantile(0.95, sum by (le) (rate(sepsis_cds_hook_seconds_bucket[10m]))) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations: { summary: One hook call in twenty takes over half a second. }

      - alert: SepsisCdsUndelivered
        expr: max(sepsis_cds_outbox_age_seconds) > 600
        labels: { severity: critical }
        annotations: { summary: A page or a write-back has waited over ten minutes. }

      - alert: SepsisCdsAuditUpkeep
        expr: max(sepsis_cds_duty_failing{duty!="census"}) > 0
        labels: { severity: warning }
        annotations: { summary: "A checkpoint could not be written, or pruning found the trail unsound." }

      - alert: SepsisCdsRefusedReadings
        expr: >-
          sum(increase(sepsis_cds_refused_readings_total{reason!="unmapped_code"}[1h])) > 50
          + 3 * sum(increase(sepsis_cds_refused_readings_total{reason!="unmapped_code"}[24h])) / 24
        for: 15m
        labels: { severity: warning }
        annotations: { summary: Far more values are refused than usual. }

      - alert: SepsisCdsAlertRate
        expr: >-
          max(sum by (instance) (sepsis_cds_patients{tier="high"}))
          > 3 + 0.25 * max(sum by (instance) (sepsis_cds_patients))
        for: 2h
        labels: { severity: warning }
        annotations: { summary: Over a quarter of patients are in the high tier. }

      - alert: SepsisCdsInputDrift
        expr: abs(avg by (variable) (sepsis_cds_input_drift)) > 1
        for: 6h
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.variable }} differs from the training data." }

      - alert: SepsisCdsFewerCaught
        expr: max by (unit) (sepsis_cds_caught_has_fallen) > 0
        labels: { severity: warning }
        annotations: { summary: "Fewer septic stays are caught than before ({{ $labels.unit }})." }
