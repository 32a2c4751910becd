# Prometheus alert rules for streampr. They expect a scrape job named "streampr".
#
# The service judges the model itself, with confidence intervals: see [[alerts]] in its config file. The
# first four rules pass on its verdicts, unless they are silenced there. They read streampr_alert_state,
# which is always 0 or 1, because a window with no positives has an AP of NaN, and NaN never satisfies "<".
#
# Replicas on one database export the same figures, so "without (instance)" makes one alert of them.
groups:
  - name: streampr-models
    rules:
      - record: streampr:alert_state:unsilenced
        expr: >-
          max without (instance) (streampr_alert_state)
          unless ignoring (state) max without (instance) (streampr_alert_silenced) == 1
      - alert: StreamprModelDegraded
        expr: streampr:alert_state:unsilenced{state="firing"} == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.rule }} is firing for model {{ $labels.model }} {{ $labels.slice }}"
      - alert: StreamprLabelsStalled
        expr: max without (rule, slice) (streampr:alert_state:unsilenced{state="labels_stalled"}) == 1
        labels:
          severity: warning
        annotations:
          summary: "Labels have stopped reaching model {{ $labels.model }}, so it is not being judged"
      - alert: StreamprCannotJudge
        expr: max without (slice) (streampr:alert_state:unsilenced{state="cannot_judge"}) == 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.rule }} cannot judge model {{ $labels.model }}: /v1/alerts has the reason"
      - alert: StreamprNotEnoughData
        # Small slices often lack data. This fires when no slice of a rule has enough.
        expr: min without (slice) (streampr:alert_state:unsilenced{state="not_enough_data"}) == 1
        for: 1d
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.rule }} has had too few labels to judge model {{ $labels.model }} for a day"
      - alert: StreamprScoresDrifted
        # 0.25 is the usual rule of thumb. A small window has a high PSI by chance.
        expr: >-
          max without (instance) (
            streampr_score_drift_psi{window="1d"} > 0.25
            and streampr_positives + streampr_negatives + streampr_unlabelled >= 1000
          )
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "The scores of model {{ $labels.model }} have drifted from its reference period"

  - name: streampr-service
    rules:
      - alert: StreamprDown
        expr: up{job="streampr"} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "streampr at {{ $labels.instance }} cannot be scraped"
      - alert: StreamprTaskFailing
        expr: streampr_task_up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "streampr's {{ $labels.task }} task is failing: /v1/status has the cause"
      - alert: StreamprMessagesSetAside
        expr: max without (instance) (increase(streampr_set_aside_messages_total[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: "streampr has rejected messages: /v1/set-aside lists them"
      - alert: StreamprSlicesOverflowing
        expr: max without (instance) (increase(streampr_overflow_rows_total[1h])) > 0
        labels:
          severity: info
        annotations:
          summary: "Rows are going to the overflow slice: slice by less, or raise max_slices"
      - alert: StreamprConfigRefused
        expr: streampr_config_ok == 0
        labels:
          severity: warning
        annotations:
          summary: "streampr at {{ $labels.instance }} rejected its new config file: /v1/status has the cause"
      - alert: StreamprClientsDroppingRows
        expr: max without (instance) (increase(streampr_client_dropped_rows_total[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Clients have dropped rows: {{ $labels.reason }}"
      - alert: StreamprOverloaded
        expr: rate(streampr_overloaded_requests_total[15m]) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "streampr at {{ $labels.instance }} is overloaded, and keeps refusing {{ $labels.lane }} requests"
