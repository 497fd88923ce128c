groups:
  - name: shimwright
    rules:
      - alert: ShimwrightRolloutStalled
        expr: max by (runtime) (shimwright_runtime_condition{condition="Stalled"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.runtime }} needs a person. See kubectl describe noderuntime {{ $labels.runtime }}."
      - alert: ShimwrightRuntimeHasNoReadyNode
        expr: >-
          max by (runtime) (shimwright_runtime_ready_nodes) == 0
          and on (runtime) shimwright_runtime_nodes{phase=~"WaitingToInstall|Installing|FailedToInstall"}
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "No node takes the pods of {{ $labels.runtime }}."
      - alert: ShimwrightNodeIsStuckBehindTaint
        expr: max by (runtime) (shimwright_runtime_condition{condition="NodesStuck"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A node keeps a startup taint of {{ $labels.runtime }}, and takes no pods. See shimwright doctor."
      - alert: ShimwrightHasNoLeader
        # Only where the operator has been scraped at all.
        expr: absent(shimwright_leader == 1) and on () count(last_over_time(shimwright_leader[7d])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No operator leads, so new nodes get no runtimes.
      - alert: ShimwrightIsNotPlanning
        expr: max(shimwright_leader) == 1 and max(avg_over_time(shimwright_planning[5m])) < 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The operator that leads cannot list or watch the cluster, so nothing moves. See its log.
      - alert: ShimwrightWritesFail
        expr: sum(rate(shimwright_api_writes_total{result="failed"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The API server keeps refusing the operator's writes. See kubectl get noderuntimes, and its log.
