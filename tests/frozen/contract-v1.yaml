version: 1
extends: health
fields:
  divergence_from_reference: {from: kl, required: true, finite: true, min: 0, max: 0.6}
  wall_ms: {from: wall_ms, unit: ms}
latency_budget: {ms: 100, statistic: p99, steps: [0, 3]}
sampling_period_steps: 1
patience_epochs: 2
target_val_loss: 2.0
rules: {step-order: error, non-finite: "off"}
