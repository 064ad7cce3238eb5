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
      - alert: RavenReliabilityTurnsFail
        # Over a tenth of the turns of the last 5 minutes have failed, and at least 3. Every host gives the same counts.
        expr: >-
          (max by (channel) (raven_reliability_recent_turns{state="failed"}) >= 3)
          / sum by (channel) (max by (channel, state) (raven_reliability_recent_turns)) > 0.1
        for: 1m
        annotations:
          summary: "{{ $value | humanizePercentage }} of the recent turns on {{ $labels.channel }} have failed."
      - alert: RavenReliabilityUnreadableEvents
        expr: max by (channel) (increase(raven_reliability_skipped_events_total[1h])) > 0
        annotations:
          summary: "{{ $labels.channel }} sent events that could not be read."
