groups:
  - name: handsoff-monitor
    rules:
      - alert: HandsoffEditStands
        expr: max by (namespace) (handsoff_drift_oldest_edit_age_seconds{state!="in-git"}) > 3600
        labels: {severity: warning}
        annotations:
          summary: A hand edit has stood for over an hour. `handsoff drift -A --table` lists them.
      - alert: HandsoffMonitorBlind
        expr: absent(time() - handsoff_monitor_last_pass_timestamp_seconds < 3 * handsoff_monitor_interval_seconds + 1800)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The monitor has not completed a pass for too long, so its counts may be stale. Its log says why.
