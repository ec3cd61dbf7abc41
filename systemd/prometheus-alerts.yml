# Example rules. They expect the scrape job to be called syncd.
groups:
  - name: syncd
    rules:
      - alert: SyncdDown
        expr: up{job="syncd"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "syncd on {{ $labels.instance }} is unreachable"
      - alert: SyncdNeedsAPerson
        expr: syncd_state{state=~"halted|crashed|stalled"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} is {{ $labels.state }}; sudo syncd status shows the cause"
      - alert: SyncdCannotGoOn
        expr: syncd_state{state=~"retrying|waiting"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} has been {{ $labels.state }} for ten minutes"
      - alert: SyncdBehind
        expr: >-
          time() - syncd_last_caught_up_timestamp_seconds > 1800
          and ignoring (state) syncd_state{state=~"following|starting"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} has not reached the head of its log for half an hour"
      - alert: SyncdNeverCaughtUp
        expr: >-
          syncd_state{state=~"following|starting"} == 1
          unless ignoring (state) syncd_last_caught_up_timestamp_seconds
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} has not reached the head of its log since it started"
      - alert: SyncdSkippedTransaction
        expr: >-
          syncd_patches_skipped_total > 0
          unless syncd_patches_skipped_total <= syncd_patches_skipped_total offset 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} skipped a transaction; sudo syncd status --skipped lists it"
      - alert: SyncdLeftRowsOut
        expr: increase(syncd_rows_left_out_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} rejected rows; sudo syncd status --skipped lists them"
