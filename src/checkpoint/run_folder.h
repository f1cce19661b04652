#pragma once

#include <string>

#include "base/error.h"
#include "system/unique_fd.h"
#include "system/units.h"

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
};

// Throws Error with ExitCode::bad_output unless a run could write in `folder`, which is the value of `key`.
void check_folder(const fs::path& folder, std::string_view key);

// Who holds the folder now, if any process does, on this machine or another.
std::optional<std::string> holder_of(const fs::path& folder);

// Creates a folder and holds it for this process alone. The kernel lets go when the process ends, however it ends.
class FolderLock {
 public:
  // Waits that long for a holder to go. Throws Error with ExitCode::bad_output, naming the holder if there is one.
  FolderLock(const fs::path& folder, Duration patience);

 private:
  UniqueFd fd_;
};

}  // namespace trainer
