# promtool test rules alerts.test.yml
# In each case the instance `bad` must raise the alert, and every other one must not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: down for minutes, not for a restart
    interval: 1m
    input_series:
      - { series: 'up{job="meow", instance="bad"}', values: 1 0x5 }
      - { series: 'up{job="meow", instance="restarted"}', values: 1 1 1 0 0 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: [{ labels: '{alertname="MeowDown", instance="bad"}', value: 1 }]

  - name: a store that is down, not one that failed once
    interval: 1m
    input_series:
      - { series: 'meow_ready{instance="bad"}', values: 1 0x5 }
      - { series: 'meow_ready{instance="once"}', values: 1x6 }
      - { series: 'meow_store_errors_total{instance="once"}', values: 0 1x5 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: [{ labels: '{alertname="MeowStoreFailing", instance="bad"}', value: 1 }]

  - name: a store that keeps failing between scrapes
    interval: 1m
    input_series:
      - { series: 'meow_ready{instance="bad"}', values: 1x6 }
      - { series: 'meow_store_errors_total{instance="bad"}', values: 0+2x6 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: [{ labels: '{alertname="MeowStoreFailing", instance="bad"}', value: 1 }]

  - name: silence, measured against the step
    interval: 1m
    input_series:
      - { series: 'meow_feed_silence_seconds{instance="bad"}', values: 0 0 0 0 45 }
      - { series: 'meow_step_seconds{instance="bad"}', values: 3x4 }
      - { series: 'meow_feed_silence_seconds{instance="minutes"}', values: 0 0 0 60 120 }
      - { series: 'meow_step_seconds{instance="minutes"}', values: 60x4 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: [{ labels: '{alertname="MeowFeedSilent", instance="bad"}', value: 1 }]

  - name: a mismatch that lasts
    interval: 1m
    input_series:
      - { series: 'meow_feed_mismatch{instance="bad"}', values: 0 1x4 }
      - { series: 'meow_feed_mismatch{instance="brief"}', values: 0 0 0 0 1 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: [{ labels: '{alertname="MeowFeedMismatch", instance="bad"}', value: 1 }]

  - name: a model fault
    interval: 1m
    input_series:
      - { series: 'meow_forecasts{instance="bad", status="model_fault"}', values: 0 0 0 0 50 }
      - { series: 'meow_forecasts{instance="good", status="stale"}', values: 50x4 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: [{ labels: '{alertname="MeowModelFault", instance="bad"}', value: 1 }]

  - name: a recorder that fails
    interval: 1m
    input_series:
      - { series: 'meow_recorder{instance="bad", state="failing"}', values: 0 0 1x3 }
      - { series: 'meow_recorder{instance="good", state="failing"}', values: 0x4 }
      - { series: 'meow_recorder{instance="good", state="standby"}', values: 1x4 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: [{ labels: '{alertname="MeowRecorderFailing", instance="bad"}', value: 1 }]

  - name: slow steps on a live feed, not on a replay that sends many at once
    interval: 1m
    input_series:
      - { series: 'meow_stage_seconds_bucket{instance="bad", stage="model", le="0.25"}', values: 0+18x20 }
      - { series: 'meow_stage_seconds_bucket{instance="bad", stage="model", le="1"}', values: 0+20x20 }
      - { series: 'meow_stage_seconds_bucket{instance="bad", stage="model", le="+Inf"}', values: 0+20x20 }
      - { series: 'meow_step_seconds{instance="bad"}', values: 3x20 }
      - { series: 'meow_live{instance="bad"}', values: 1x20 }
      - { series: 'meow_stage_seconds_bucket{instance="quick", stage="model", le="0.25"}', values: 0+20x20 }
      - { series: 'meow_stage_seconds_bucket{instance="quick", stage="model", le="+Inf"}', values: 0+20x20 }
      - { series: 'meow_step_seconds{instance="quick"}', values: 3x20 }
      - { series: 'meow_live{instance="quick"}', values: 1x20 }
      - { series: 'meow_stage_seconds_bucket{instance="replay", stage="tick_to_forecast", le="1"}', values: 0x20 }
      - { series: 'meow_stage_seconds_bucket{instance="replay", stage="tick_to_forecast", le="+Inf"}', values: 0+9x20 }
      - { series: 'meow_step_seconds{instance="replay"}', values: 3x20 }
      - { series: 'meow_live{instance="replay"}', values: 0x20 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="MeowSlowSteps", instance="bad"}', value: 1 }]

  - name: many late ticks, not a few, and not an idle night
    interval: 1m
    input_series:
      - { series: 'meow_ticks_total{instance="bad", outcome="accepted"}', values: 0+900x20 }
      - { series: 'meow_ticks_total{instance="bad", outcome="late"}', values: 0+100x20 }
      - { series: 'meow_ticks_total{instance="few", outcome="accepted"}', values: 0+990x20 }
      - { series: 'meow_ticks_total{instance="few", outcome="late"}', values: 0+10x20 }
      - { series: 'meow_ticks_total{instance="idle", outcome="accepted"}', values: 5x20 }
      - { series: 'meow_ticks_total{instance="idle", outcome="late"}', values: 5x20 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="MeowLateTicks", instance="bad"}', value: 1 }]

  - name: many rejected ticks
    interval: 1m
    input_series:
      - { series: 'meow_ticks_total{instance="bad", outcome="accepted"}', values: 0+950x20 }
      - { series: 'meow_ticks_total{instance="bad", outcome="rejected"}', values: 0+50x20 }
      - { series: 'meow_ticks_total{instance="few", outcome="accepted"}', values: 0+999x20 }
      - { series: 'meow_ticks_total{instance="few", outcome="rejected"}', values: 0+1x20 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="MeowRejectedTicks", instance="bad"}', value: 1 }]

  - name: decayed skill, once enough forecasts have been scored
    interval: 1m
    input_series:
      - { series: 'meow_skill_pearson{instance="bad", horizon="1", window="day"}', values: 0.1x20 }
      - { series: 'meow_skill_pairs{instance="bad", horizon="1", window="day"}', values: 9000x20 }
      - { series: 'meow_validation_pearson{instance="bad", horizon="1"}', values: 0.3x20 }
      - { series: 'meow_skill_pearson{instance="early", horizon="1", window="day"}', values: 0.1x20 }
      - { series: 'meow_skill_pairs{instance="early", horizon="1", window="day"}', values: 900x20 }
      - { series: 'meow_validation_pearson{instance="early", horizon="1"}', values: 0.3x20 }
      - { series: 'meow_skill_pearson{instance="good", horizon="1", window="day"}', values: 0.2x20 }
      - { series: 'meow_skill_pairs{instance="good", horizon="1", window="day"}', values: 9000x20 }
      - { series: 'meow_validation_pearson{instance="good", horizon="1"}', values: 0.3x20 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="MeowSkillDecayed", instance="bad"}', value: 1 }]

  - name: drift over a whole day, not over a first morning
    interval: 1m
    input_series:
      - { series: 'meow_factor_drift{instance="bad", factor="spread"}', values: -2x20 }
      - { series: 'meow_drift_coverage{instance="bad"}', values: 1x20 }
      - { series: 'meow_factor_drift{instance="morning", factor="time_cos"}', values: 1.8x20 }
      - { series: 'meow_drift_coverage{instance="morning"}', values: 0.1x20 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="MeowFactorDrift", instance="bad"}', value: 1 }]
