groups:
  - name: meow
    rules:
      - alert: MeowDown
        expr: up{job="meow"} == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: The service does not answer. }

      - alert: MeowStoreFailing
        expr: meow_ready == 0 or increase(meow_store_errors_total[5m]) >= 3
        for: 30s
        labels: { severity: critical }
        annotations: { summary: The store is failing or its state cannot be loaded; /readyz and the log say why. }

      - alert: MeowFeedSilent
        expr: meow_feed_silence_seconds > clamp_min(3 * meow_step_seconds, 30)
        labels: { severity: critical }
        annotations: { summary: The market is open and no tick has come. }

      - alert: MeowFeedMismatch
        expr: meow_feed_mismatch == 1
        for: 1m
        labels: { severity: critical }
        annotations: { summary: The feed is not the kind that the model was trained on; each reply's warnings say how. }

      - alert: MeowModelFault
        expr: meow_forecasts{status="model_fault"} > 0
        labels: { severity: critical }
        annotations: { summary: The model failed on the latest step. }

      - alert: MeowSlowSteps
        expr: |
          max without (stage) (histogram_quantile(0.99, rate(meow_stage_seconds_bucket{stage=~"model|tick_to_forecast"}[5m])))
            > clamp_max(meow_step_seconds / 10, 0.25)
          and meow_live == 1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: Forecasts take over a tenth of a step or 250 ms. }

      - alert: MeowLateTicks
        expr: |
          sum without (outcome) (rate(meow_ticks_total{outcome="late"}[5m]))
            / sum without (outcome) (rate(meow_ticks_total{outcome=~"accepted|late"}[5m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations: { summary: Over 5% of ticks come after their step has closed; check the feed's delay and --grace. }

      - alert: MeowRejectedTicks
        expr: |
          sum without (outcome) (rate(meow_ticks_total{outcome="rejected"}[5m]))
            / sum without (outcome) (rate(meow_ticks_total[5m])) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations: { summary: Over 1% of ticks are rejected; each reply gives the reasons. }

      - alert: MeowSkillDecayed
        expr: |
          avg without (horizon, window) (meow_skill_pearson{window="day"})
            < avg without (horizon) (meow_validation_pearson) / 2
          and max without (horizon, window) (meow_skill_pairs{window="day"}) >= 5000
        for: 15m
        labels: { severity: warning }
        annotations: { summary: Today's Pearson is under half of what the model scored in validation. }

      - alert: MeowFactorDrift
        expr: max without (factor) (abs(meow_factor_drift)) > 1.5 and meow_drift_coverage > 0.9
        for: 15m
        labels: { severity: warning }
        annotations: { summary: A factor's mean over the last day is far from its mean in training. }

      - alert: MeowRecorderFailing
        expr: max without (state) (meow_recorder{state="failing"}) == 1 or increase(meow_recording_gaps_total[15m]) > 0
        labels: { severity: warning }
        annotations: { summary: The recording cannot be written or has a gap; the log says why. }
