# For `promtool test rules`: the chart's alerts, at their true durations, through made-up histories.
# A series has one value a minute. `_x9` is nine minutes with no value, and `stale` ends a series.
rule_files: [rules.json]
evaluation_interval: 30s
tests:
  - name: a stall fires after 5 minutes, outlasts a change of leader, and clears
    interval: 1m
    input_series:
      - {series: 'shimwright_runtime_condition{pod="a", runtime="vm", condition="Stalled"}', values: 1x9 stale}
      - {series: 'shimwright_runtime_condition{pod="b", runtime="vm", condition="Stalled"}', values: _x11 1x4 0x5}
    promql_expr_test:
      - {eval_time: 4m, expr: &firing 'count by (alertname, runtime) (ALERTS{alertstate="firing"})', exp_samples: []}
      - {eval_time: 5m, expr: *firing, exp_samples: &stalled [{labels: '{alertname="ShimwrightRolloutStalled", runtime="vm"}', value: 1}]}
      - {eval_time: 10m, expr: *firing, exp_samples: *stalled}
      - {eval_time: 12m, expr: *firing, exp_samples: *stalled}
      - {eval_time: 16m, expr: *firing, exp_samples: []}

  - name: a stuck node fires after 10 minutes, outlasts a change of leader, and clears
    interval: 1m
    input_series:
      - {series: 'shimwright_runtime_condition{pod="a", runtime="vm", condition="NodesStuck"}', values: 1x4 stale}
      - {series: 'shimwright_runtime_condition{pod="b", runtime="vm", condition="NodesStuck"}', values: _x6 1x5 0x5}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
      - {eval_time: 10m, expr: *firing, exp_samples: [{labels: '{alertname="ShimwrightNodeIsStuckBehindTaint", runtime="vm"}', value: 1}]}
      - {eval_time: 12m, expr: *firing, exp_samples: []}

  - name: a runtime that has lost its nodes pages after 15 minutes, across a change of leader
    interval: 1m
    input_series:
      - {series: 'shimwright_runtime_ready_nodes{pod="a", runtime="vm"}', values: 0x9 stale}
      - {series: 'shimwright_runtime_proven{pod="a", runtime="vm"}', values: 1x9 stale}
      - {series: 'shimwright_runtime_nodes{pod="a", runtime="vm", phase="Installing"}', values: 1x9 stale}
      - {series: 'shimwright_runtime_reason{pod="a", runtime="vm", reason="Installing"}', values: 1x9 stale}
      - {series: 'shimwright_runtime_ready_nodes{pod="b", runtime="vm"}', values: _x11 0x8 1x5}
      - {series: 'shimwright_runtime_proven{pod="b", runtime="vm"}', values: _x11 1x14}
      - {series: 'shimwright_runtime_nodes{pod="b", runtime="vm", phase="FailedToInstall"}', values: _x11 1x14}
      - {series: 'shimwright_runtime_reason{pod="b", runtime="vm", reason="FailedToInstall"}', values: _x11 1x14}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing, exp_samples: []}
      - {eval_time: 15m, expr: *firing, exp_samples: [{labels: '{alertname="ShimwrightRuntimeHasNoReadyNode", runtime="vm"}', value: 1}]}
      - {eval_time: 20m, expr: *firing, exp_samples: []}

  - name: a first install, a pool at zero and an upgrade that waits with its nodes ready page nobody
    interval: 1m
    input_series:
      - {series: 'shimwright_runtime_ready_nodes{runtime="first"}', values: 0x30}
      - {series: 'shimwright_runtime_proven{runtime="first"}', values: 0x30}
      - {series: 'shimwright_runtime_nodes{runtime="first", phase="Installing"}', values: 1x30}
      - {series: 'shimwright_runtime_ready_nodes{runtime="zero"}', values: 0x30}
      - {series: 'shimwright_runtime_proven{runtime="zero"}', values: 1x30}
      - {series: 'shimwright_runtime_nodes{runtime="zero", phase="Ineligible"}', values: 3x30}
      - {series: 'shimwright_runtime_ready_nodes{runtime="waits"}', values: 3x30}
      - {series: 'shimwright_runtime_proven{runtime="waits"}', values: 1x30}
      - {series: 'shimwright_runtime_nodes{runtime="waits", phase="WaitingToInstall"}', values: 3x30}
    promql_expr_test:
      - {eval_time: 30m, expr: &ever_fired 'count by (alertname) (last_over_time(ALERTS{alertstate="firing"}[1h]))', exp_samples: []}

  - name: a runtime that takes no pods until its next window pages
    interval: 1m
    input_series:
      - {series: 'shimwright_runtime_ready_nodes{runtime="vm"}', values: 0x30}
      - {series: 'shimwright_runtime_proven{runtime="vm"}', values: 1x30}
      - {series: 'shimwright_runtime_nodes{runtime="vm", phase="WaitingToInstall"}', values: 1x30}
      - {series: 'shimwright_runtime_reason{runtime="vm", reason="OutsideWindow"}', values: 1x30}
    promql_expr_test:
      - {eval_time: 15m, expr: *firing, exp_samples: [{labels: '{alertname="ShimwrightRuntimeHasNoReadyNode", runtime="vm"}', value: 1}]}

  - name: two replicas that start late and hand over fire nothing
    interval: 1m
    input_series:
      - {series: 'shimwright_leader{pod="a"}', values: _x20 1x9 0x20}
      - {series: 'shimwright_planning{pod="a"}', values: _x20 1x9 0x20}
      - {series: 'shimwright_leader{pod="b"}', values: _x20 0x10 1x19}
      - {series: 'shimwright_planning{pod="b"}', values: _x20 0x10 1x19}
    promql_expr_test:
      - {eval_time: 50m, expr: *ever_fired, exp_samples: []}

  - name: replicas that do not lead fire one alert, which clears with a leader
    interval: 1m
    input_series:
      - {series: 'shimwright_leader{pod="a"}', values: 1x9 0x19 1x15}
      - {series: 'shimwright_planning{pod="a"}', values: 1x9 0x19 1x15}
      - {series: 'shimwright_leader{pod="b"}', values: 0x45}
      - {series: 'shimwright_planning{pod="b"}', values: 0x45}
    promql_expr_test:
      - {eval_time: 17m, expr: *firing, exp_samples: []}
      - {eval_time: 18m, expr: *firing, exp_samples: &no_leader [{labels: '{alertname="ShimwrightHasNoLeader"}', value: 1}]}
      - {eval_time: 33m, expr: *firing, exp_samples: []}
      - {eval_time: 45m, expr: *ever_fired, exp_samples: *no_leader}

  - name: a leader that keeps crashing counts as none
    interval: 1m
    input_series:
      - {series: 'shimwright_leader{pod="a"}', values: 1x9 stale _x2 1 stale _x2 1 stale _x2 1 stale _x2 1}
    promql_expr_test:
      - {eval_time: 25m, expr: *firing, exp_samples: *no_leader}

  - name: leaders that cannot plan fire although each is restarted after 5 minutes
    interval: 1m
    input_series:
      - {series: 'shimwright_leader{pod="a"}', values: 1x14 0x6 1x4 0x15}
      - {series: 'shimwright_planning{pod="a"}', values: 1x9 0x11 1 0x19}
      - {series: 'shimwright_leader{pod="b"}', values: 0x15 1x4 0x6 1x14}
      - {series: 'shimwright_planning{pod="b"}', values: 0x15 1 0x10 1x14}
    promql_expr_test:
      - {eval_time: 16m, expr: *firing, exp_samples: []}
      - {eval_time: 18m, expr: *firing, exp_samples: &not_planning [{labels: '{alertname="ShimwrightIsNotPlanning"}', value: 1}]}
      - {eval_time: 21m, expr: *firing, exp_samples: *not_planning}
      - {eval_time: 27m, expr: *firing, exp_samples: *not_planning}
      - {eval_time: 31m, expr: *firing, exp_samples: []}

  - name: writes that fail for 15 minutes fire, across a change of leader
    interval: 1m
    input_series:
      - {series: 'shimwright_api_writes_total{pod="a", result="failed"}', values: 0+2x9 stale}
      - {series: 'shimwright_api_writes_total{pod="b", result="failed"}', values: _x10 0+2x10 20x10}
    promql_expr_test:
      - {eval_time: 15m, expr: *firing, exp_samples: []}
      - {eval_time: 16m, expr: *firing, exp_samples: [{labels: '{alertname="ShimwrightWritesFail"}', value: 1}]}
      - {eval_time: 26m, expr: *firing, exp_samples: []}

  - name: a burst of failed writes, and any number of stale ones, fire nothing
    interval: 1m
    input_series:
      - {series: 'shimwright_api_writes_total{result="failed"}', values: 0x4 50x25}
      - {series: 'shimwright_api_writes_total{result="stale"}', values: 0+10x30}
    promql_expr_test:
      - {eval_time: 30m, expr: *ever_fired, exp_samples: []}
