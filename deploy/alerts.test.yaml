rule_files: [helm/sepsis-cds/files/alerts.yaml]

tests:
  - name: an outage alerts, and so does the one live unit that makes no calls
    interval: 1m
    input_series:
      - { series: 'sepsis_cds_database_up{instance="a"}', values: 1x300 }
      - { series: 'sepsis_cds_census_age_seconds{instance="a"}', values: 60x100 60+60x200 }
      - { series: 'sepsis_cds_duty_failing{instance="a",duty="census"}', values: 0x100 1x200 }
      - { series: 'sepsis_cds_patients{instance="a",unit="ICU",mode="live",tier="low"}', values: 9x300 }
      - { series: 'sepsis_cds_patients{instance="a",unit="ED",mode="live",tier="low"}', values: 9x300 }
      - { series: 'sepsis_cds_patients{instance="a",unit="West",mode="silent",tier="low"}', values: 9x300 }
      - { series: 'sepsis_cds_last_hook_timestamp_seconds{instance="a",unit="ICU"}', values: 0+60x300 }
      - { series: 'sepsis_cds_last_hook_timestamp_seconds{instance="a",unit="ED"}', values: 60x300 }
    alert_rule_test:
      - { eval_time: 100m, alertname: SepsisCdsEhrOutage }
      - { eval_time: 130m, alertname: SepsisCdsDown }
      - { eval_time: 130m, alertname: SepsisCdsNobodyScored }
      - eval_time: 130m
        alertname: SepsisCdsEhrOutage
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "The census, or most patients' results, cannot be read." }
      - { eval_time: 200m, alertname: SepsisCdsNoHookCalls }
      - eval_time: 260m
        alertname: SepsisCdsNoHookCalls
        exp_alerts:
          - exp_labels: { severity: critical, unit: ED }
            exp_annotations: { summary: "No hook call from ED for 4 hours, so no card is seen there." }

  - name: dead monitors are named as such, and not as an EHR outage
    interval: 1m
    input_series:
      - { series: 'sepsis_cds_role{instance="a",role="api"}', values: 1x40 }
      - { series: 'sepsis_cds_census_age_seconds{instance="a"}', values: 0+60x40 }
      - { series: 'sepsis_cds_duty_failing{instance="a",duty="census"}', values: 0x40 }
    alert_rule_test:
      - { eval_time: 30m, alertname: SepsisCdsEhrOutage }
      - eval_time: 30m
        alertname: SepsisCdsRoleDown
        exp_alerts:
          - exp_labels: { severity: critical, role: monitor }
            exp_annotations: { summary: No monitor replica is running. }

  - name: a healthy service that watches nobody alerts
    interval: 1m
    input_series:
      - { series: 'sepsis_cds_database_up{instance="a"}', values: 1x40 }
      - { series: 'sepsis_cds_patients{instance="a",unit="",mode="live",tier="unknown"}', values: 9x10 }
    alert_rule_test:
      - eval_time: 35m
        alertname: SepsisCdsNobodyScored
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: No patient has a risk. }

  - name: losing the database alerts
    interval: 1m
    input_series:
      - { series: 'sepsis_cds_database_up{instance="a"}', values: 0x10 }
    alert_rule_test:
      - eval_time: 5m
        alertname: SepsisCdsDown
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: No replica is running with its database. Nobody is monitored. }

  - name: a misnamed unit and a patient without one both alert
    interval: 1m
    input_series:
      - { series: 'sepsis_cds_named_unit_patients{instance="a",unit="ICU"}', values: 9x400 }
      - { series: 'sepsis_cds_named_unit_patients{instance="a",unit="IUC"}', values: 0x400 }
      - { series: 'sepsis_cds_patients_unplaced{instance="a"}', values: 0x100 1x300 }
    alert_rule_test:
      - { eval_time: 120m, alertname: SepsisCdsPatientsUnplaced }
      - eval_time: 140m
        alertname: SepsisCdsPatientsUnplaced
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Some patients are on no known unit, and get the site's mode." }
      - eval_time: 370m
        alertname: SepsisCdsUnitUnmatched
        exp_alerts:
          - exp_labels: { severity: warning, unit: IUC }
            exp_annotations: { summary: No patient has been on IUC for 6 hours. It may be misnamed. }


  - name: a monitor that is blind while its polls succeed alerts
    interval: 1m
    input_series:
      - { series: 'sepsis_cds_oldest_sweep_age_seconds{instance="a"}', values: 9000+60x90 }
      - { series: 'sepsis_cds_patients_omitted{instance="a"}', values: 0x10 4x80 }
      - { series: 'sepsis_cds_ehr_clock_ahead_seconds{instance="a"}', values: 1x10 -28800x80 }
    alert_rule_test:
      - { eval_time: 10m, alertname: SepsisCdsSweepsOverdue }
      - { eval_time: 10m, alertname: SepsisCdsClockWrong }
      - eval_time: 60m
        alertname: SepsisCdsSweepsOverdue
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: Results that were filed late may be unread. }
      - eval_time: 60m
        alertname: SepsisCdsCensusOmits
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "The census leaves out admitted patients, so new ones may go unwatched." }
      - eval_time: 60m
        alertname: SepsisCdsClockWrong
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "A clock or a time zone is wrong, here or in the EHR." }

  - name: replicas that go on disagreeing alert, but a rolling restart does not
    interval: 1m
    input_series:
      - { series: 'sepsis_cds_replicas_disagree{instance="a"}', values: 1x5 0x15 1x30 }
    alert_rule_test:
      - { eval_time: 20m, alertname: SepsisCdsReplicasDisagree }
      - eval_time: 45m
        alertname: SepsisCdsReplicasDisagree
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: Replicas on one database have different settings. }

  - name: the one silent part of the feed alerts
    interval: 1m
    input_series:
      - { series: 'sepsis_cds_feed_silent{instance="a",stream="adt"}', values: 0x40 }
      - { series: 'sepsis_cds_feed_silent{instance="a",stream="labs"}', values: 0x10 1x30 }
    alert_rule_test:
      - { eval_time: 15m, alertname: SepsisCdsFeedSilent }
      - eval_time: 25m
        alertname: SepsisCdsFeedSilent
        exp_alerts:
          - exp_labels: { severity: critical, stream: labs }
            exp_annotations: { summary: The HL7 v2 feed has stopped sending labs. }

  - name: a fall in the cases caught alerts once for its unit, however many replicas see it
    interval: 1m
    input_series:
      - { series: 'sepsis_cds_caught_has_fallen{instance="a",unit="all"}', values: 0x10 }
      - { series: 'sepsis_cds_caught_has_fallen{instance="a",unit="West"}', values: 0x5 1x5 }
      - { series: 'sepsis_cds_caught_has_fallen{instance="b",unit="West"}', values: 0x5 1x5 }
    alert_rule_test:
      - { eval_time: 4m, alertname: SepsisCdsFewerCaught }
      - eval_time: 9m
        alertname: SepsisCdsFewerCaught
        exp_alerts:
          - exp_labels: { severity: warning, unit: West }
            exp_annotations: { summary: "Fewer septic stays are caught than before (West)." }
