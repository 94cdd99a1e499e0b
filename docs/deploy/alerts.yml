# Every instance reports the same queues and history, hence max.
groups:
  - name: lastcall
    rules:
      - alert: DrainNearTimeout
        expr: max by (service) (lastcall_worst_drain_timeout_ratio) > 0.8
        annotations:
          summary: "A drain of {{ $labels.service }} took {{ $value | humanizePercentage }} of its timeout"
      - alert: InstanceDied
        expr: max(lastcall_instances_died) > 0
        annotations:
          summary: An instance ended without a report, as after SIGKILL
      - alert: ServerDown
        expr: min by (server) (lastcall_server_up) == 0
        for: 1m
        annotations:
          summary: "{{ $labels.server }} does not answer"
      - alert: QueueStalled
        expr: max by (queue) (lastcall_queue_oldest_seconds) > 300 unless max by (queue) (lastcall_queue_paused) == 1
        for: 5m
        annotations:
          summary: "The next task or job in {{ $labels.queue }} has waited {{ $value | humanizeDuration }}"
      - alert: QueueUnserved
        expr: max by (queue) (lastcall_queue_unserved) == 1
        for: 5m
        annotations:
          summary: "Work waits in {{ $labels.queue }}, which no live worker serves"
      - alert: JobsFailed
        expr: max by (queue) (lastcall_queue_jobs{state="failed"}) > 0
        annotations:
          summary: "{{ $value }} jobs in {{ $labels.queue }} have failed for good; retry or cancel them"
      - alert: SchedulesStuck
        expr: max(lastcall_schedules_stuck) > 0
        for: 1m
        annotations:
          summary: "{{ $value }} schedules cannot fire; status says why"
      - alert: HandlersStuck
        expr: lastcall_stuck_handlers > 0
        for: 1m
        annotations:
          summary: "{{ $value }} handlers ignore their contexts; the log has their stacks"
      - alert: TasksFailing
        expr: |
          sum by (type) (rate(lastcall_task_duration_seconds_count{outcome="failed"}[10m]))
            / sum by (type) (rate(lastcall_task_duration_seconds_count[10m])) > 0.1
        for: 10m
        annotations:
          summary: "{{ $value | humanizePercentage }} of the runs of {{ $labels.type }} fail"
      - alert: ServiceRestarting
        expr: increase(lastcall_service_restarts_total[10m]) > 3
        annotations:
          summary: "{{ $labels.service }} keeps restarting"
