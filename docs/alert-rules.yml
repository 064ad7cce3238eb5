groups:
  - name: raven-reliability
    rules:
      - alert: RavenReliabilityDown
        expr: up{job="raven-reliability"} == 0
        for: 1m
        annotations:
          summary: The API or its database does not answer, so no message is being accepted.
      - alert: RavenReliabilityNoWorker
        expr: max(raven_reliability_workers) == 0
        for: 1m
        annotations:
          summary: Messages are accepted, but nothing is run or sent.
      - alert: RavenReliabilityNeedsAPerson
        expr: max by (kind, subject) (raven_reliability_concerns{kind!~"paused|no_worker"}) > 0
        for: 2m
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.subject }}: see the admin's front page."
      - alert: RavenReliabilitySomeoneWaits
        expr: max by (channel) (raven_reliability_oldest_wait_seconds) > 900
        annotations:
          summary: "Someone on {{ $labels.channel }} has waited over 15 minutes."
      - alert: RavenReliabilityUnreadableEvents
        expr: max by (channel) (increase(raven_reliability_skipped_events_total[1h])) > 0
        annotations:
          summary: "{{ $labels.channel }} sent events that could not be read."
