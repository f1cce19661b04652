#pragma once

#include "base/error.h"

namespace trainer {

// A table of predictions, in a run's validation folder or in the output of `trainer predict`.
constexpr const char* predictions_name = "predictions.csv";

// The names in an output folder. docs/formats.md describes each.
struct RunFolder {
  fs::path root;

  fs::path config() const { return root / "config.yaml"; }
  fs::path manifest() const { return root / "manifest.json"; }
  fs::path journal() const { return root / "journal.json"; }
  fs::path metrics() const { return root / "metrics.jsonl"; }
  fs::path events() const { return root / "events.jsonl"; }
  fs::path timings() const { return root / "timings.jsonl"; }
  fs::path monitor() const { return root / "monitor.jsonl"; }
  fs::path status() const { return root / "status.json"; }
  fs::path last_exit() const { return root / "last_exit.json"; }
  fs::path log() const { return root / "trainer.log"; }
  fs::path tensorboard() const { return root / "tensorboard"; }
  fs::path profile() const { return root / "profile.json"; }
  fs::path checkpoints() const { return root / "checkpoints"; }
  fs::path model() const { return root / "model.safetensors"; }
  fs::path best_model() const { return root / "best.safetensors"; }
  fs::path initial_weights() const { return root / "initial.safetensors"; }
  fs::path script() const { return root / "network.pt"; }
  fs::path validation() const { return root / "validation"; }
  fs::path summary() const { return validation() / "summary.json"; }
  fs::path case_results() const { return validation() / "cases.json"; }
  fs::path validation_settings() const { return validation() / "settings.json"; }  // of `trainer validate`
  fs::path finish_request() const { return root / ".finish"; }
  fs::path default_cache() const { return root / "cache"; }
  fs::path lease() const { return root / ".lease"; }
  fs::path remote_tokens() const { return root / ".remote"; }
};

// The names in the output folder of a cross-validation.
struct CrossValidationFolder {
  fs::path root;

  fs::path description() const { return root / "crossval.json"; }
  RunFolder fold(int number) const { return {root / fmt::format("fold_{}", number)}; }
  fs::path summary() const { return root / "summary.json"; }
  fs::path class_table() const { return root / "summary.csv"; }
  fs::path case_table() const { return root / "cases.csv"; }
};

}  // namespace trainer
