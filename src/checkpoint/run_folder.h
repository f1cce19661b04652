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
  fs::path checkpoints() const { return root / "checkpoints"; }
  fs::path model() const { return root / "model.safetensors"; }
  fs::path best_model() const { return root / "best.safetensors"; }
  fs::path script() const { return root / "network.pt"; }
  fs::path validation() const { return root / "validation"; }
  fs::path summary() const { return validation() / "summary.json"; }
  fs::path default_cache() const { return root / "cache"; }
  fs::path lease() const { return root / ".lease"; }
  fs::path remote_tokens() const { return root / ".remote"; }
};

}  // namespace trainer
