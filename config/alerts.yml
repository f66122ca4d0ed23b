# Prometheus alert rules for a scrape job named pombo-push. docs/monitoring.md lists them.
groups:
  - name: pombo-push
    rules:
      - alert: PomboPushDown
        expr: up{job="pombo-push"} == 0 or absent(up{job="pombo-push"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The relay does not answer.
          description: See `systemctl status pombo-push`, or `docker compose ps`.

      - alert: PomboPushRedisDown
        expr: pombo_push_redis_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Redis does not take the relay's writes.
          description: Wakes and registrations are held in memory, so do not restart the relay. Run `pombo-push doctor`.

      - alert: PomboPushNotReady
        expr: pombo_push_ready == 0 unless pombo_push_redis_up == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: The relay has not joined the push stream.
          description: /readyz gives the reason. Run `pombo-push doctor`.

      - alert: PomboPushUnreachable
        expr: pombo_push_streamr_unreachable == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The entry points cannot connect to STREAMR_PUBLIC_URL, so apps may not either.
          description: Check its DNS, firewall, proxy and certificate.

      - alert: PomboPushSilent
        expr: pombo_push_last_message_age_seconds > 3600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: No message has come for {{ $value | humanizeDuration }}.
          description: Run `pombo-push doctor`. Raise the threshold if your users are often quiet for this long.

      - alert: PomboPushStreamWrong
        expr: pombo_push_stream_problems > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The push stream on chain does not fit this relay.
          description: Run `pombo-push stream show`.

      # Anyone can publish junk, so refusals count only where they outnumber what is accepted.
      - alert: PomboPushClockWrong
        expr: >
          increase(pombo_push_messages_total{outcome="wrong_epoch"}[15m])
          > ignoring (outcome) (increase(pombo_push_messages_total{outcome="wake"}[15m]) + 3)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Most wakes are refused for their time.
          description: Check this machine's clock with `timedatectl`.

      - alert: PomboPushRegistrationsRefused
        expr: >
          increase(pombo_push_messages_total{outcome=~"cannot_open|endpoint_not_allowed"}[1h])
          > ignoring (outcome) group_left ()
          (increase(pombo_push_messages_total{outcome="registration"}[1h]) + 3)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Most registrations are refused as {{ $labels.outcome }}.
          description: Check RELAY_PRIVATE_KEY against the apps' key, and WEBPUSH_HOSTS.

      - alert: PomboPushServiceRefusesUs
        expr: pombo_push_service_problem == 1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "Pushes to {{ $labels.service }} fail: {{ $labels.reason }}."
          description: The status page and `pombo-push doctor` give the fix. No device is removed meanwhile.

      - alert: PomboPushServiceFailing
        expr: >
          sum without (verdict) (increase(pombo_push_pushes_total{verdict!~"ok|delete"}[10m]))
          > sum without (verdict) (increase(pombo_push_pushes_total{verdict="ok"}[10m])) / 4 + 10
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over a fifth of the pushes to {{ $labels.service }} fail.
          description: The status page shows the last reason. Passing faults are retried.

      - alert: PomboPushBacklog
        expr: pombo_push_backlog_age_seconds > 120
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A wake has waited {{ $value | humanizeDuration }} for its fan-out.
          description: If the CPU is full, lower WAKE_RATE_PER_MINUTE or add a relay on the same Redis.

      - alert: PomboPushStoreNearlyFull
        expr: pombo_push_registrations / pombo_push_max_registrations > 0.9
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The store is {{ $value | humanizePercentage }} full.
          description: Raise MAX_REGISTRATIONS, or run `pombo-push clean-expired`.

      - alert: PomboPushDevicesLost
        expr: pombo_push_registrations < (pombo_push_registrations offset 1h) * 0.8 - 10
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Over a fifth of the registrations went within an hour.
          description: Unless you removed them, Redis has lost data. Restore an export with `pombo-push import`.

      - alert: PomboPushRestarting
        expr: changes(process_start_time_seconds{job="pombo-push"}[30m]) > 3
        labels: { severity: warning }
        annotations:
          summary: The relay keeps restarting.
          description: See `journalctl -u pombo-push`, or `docker compose logs relay`.
