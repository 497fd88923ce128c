# Only the leader reports on runtimes. `last_over_time` carries its last values across a change of
# leader, which would otherwise resolve each alert and start its `for` again.
groups:
  - name: shimwright
    rules:
      - alert: ShimwrightRolloutStalled
        expr: max by (runtime) (last_over_time(shimwright_runtime_condition{condition="Stalled"}[2m])) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The rollout of {{ $labels.runtime }} has stopped, and needs a person."
          description: >-
            A change that fails is undone, so pods normally run on, and the nodes that were not
            reached keep what they had. `shimwright status {{ $labels.runtime }}` gives the cause, how
            many nodes take pods, and the next step.
      - alert: ShimwrightRuntimeHasNoReadyNode
        # Not for a first install, or a pool with no node. A pause or a window is no exception: a
        # rollout that only waits leaves its nodes ready.
        expr: >-
          max by (runtime) (last_over_time(shimwright_runtime_ready_nodes[2m])) == 0
          and on (runtime) last_over_time(shimwright_runtime_proven[2m]) == 1
          and on (runtime) last_over_time(shimwright_runtime_nodes{phase=~"WaitingToInstall|Installing|FailedToInstall"}[2m])
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.runtime }} has worked before, and is now ready on none of its nodes."
          description: >-
            New pods that need it cannot start. `shimwright nodes {{ $labels.runtime }}` shows each
            node's phase, and `shimwright logs {{ $labels.runtime }}` what a failed node printed. If an
            upgrade is the cause, run `shimwright rollback {{ $labels.runtime }}`.
            `shimwright status {{ $labels.runtime }}` says if a pause or a window holds the nodes up.
      - alert: ShimwrightNodeIsStuckBehindTaint
        expr: max by (runtime) (last_over_time(shimwright_runtime_condition{condition="NodesStuck"}[2m])) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A node keeps a startup taint of {{ $labels.runtime }}."
          description: >-
            That node takes no pod that does not tolerate the taint, and an autoscaler may not replace
            it. `shimwright status {{ $labels.runtime }}` names the node, the cause and the next step.
      - alert: ShimwrightHasNoLeader
        # The share of the time with a leader, so that one that keeps crashing counts as none. Only
        # where the operator has been scraped at all.
        expr: >-
          avg_over_time((max(shimwright_leader) or vector(0))[5m:30s]) < 0.5
          and on () count(last_over_time(shimwright_leader[7d])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No replica of Shimwright's operator leads, or Prometheus cannot scrape the one that does.
          description: >-
            Running pods are not affected. With no leader, new nodes get no runtimes, rollouts stand
            still, and Shimwright's other alerts cannot fire. Run `shimwright doctor`.
      - alert: ShimwrightIsNotPlanning
        # The share of the leaders' time in which they could plan. A leader that cannot is restarted,
        # and each successor looks well for its first 30 s.
        expr: sum(sum_over_time(shimwright_planning[5m])) / sum(sum_over_time(shimwright_leader[5m])) < 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Shimwright's operator cannot list or watch the cluster.
          description: >-
            Running pods are not affected, but new nodes get no runtimes, rollouts stand still, and
            statuses are out of date. Look for "cannot watch" in
            `kubectl logs --namespace $(namespace) --selector app.kubernetes.io/component=operator --tail 500`.
      - alert: ShimwrightWritesFail
        expr: sum(rate(shimwright_api_writes_total{result="failed"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The writes of Shimwright's operator to the API server keep failing.
          description: >-
            Running pods are not affected, but a rollout, a new node or a status may be held up. Run
            `shimwright status`, and look for "not written" in
            `kubectl logs --namespace $(namespace) --selector app.kubernetes.io/component=operator --tail 500`.
