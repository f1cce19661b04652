#pragma once

#include <functional>

#include "base/error.h"
#include "base/ledger.h"

namespace trainer {

// A table of predictions, in a run's validation folder or in the output of `trainer predict`.
constexpr const char* predictions_name = "predictions.csv";

struct Manifest;

enum class FileKind {
  log,      // written from the moment that the folder has a lease, which marks it as the run's
  state,    // written once the folder has a manifest, which marks it as the run's
  result,   // people open and edit it, so it is the run's only while the ledger says so
  scratch,  // hidden, and made again if it is lost
};

// Whether a file goes to the bucket. Some also get a copy under their own name there, for other tools.
enum class Upload { no, yes, also_by_name };

// One row of the table of a run's files. Refusing a folder, uploading and cleaning up all go by that table.
struct RunFile {
  const char* pattern;  // below the output folder, as in a shell
  FileKind kind;
  Upload upload = Upload::yes;
};
std::span<const RunFile> run_file_table();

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
  fs::path validation_progress() const { return validation() / ".progress.json"; }
  fs::path finish_request() const { return root / ".finish"; }
  fs::path default_cache() const { return root / "cache"; }
  fs::path lease() const { return root / ".lease"; }
  fs::path last_commit() const { return root / ".remote"; }
  fs::path trust() const { return root / ".trusted"; }
  fs::path ledger_records() const { return root / ".ledger"; }

  Ledger ledger(FileSystem& files) const { return {files, root, ledger_records()}; }

  // Null for a path that is not in the table.
  const RunFile* entry_for(const fs::path& path) const;

  // The files that are there under some of the table's names, in its order, whoever wrote them. Hidden ones are left
  // out. This and the following throw Error.
  std::vector<fs::path> list_files(const std::function<bool(const RunFile&)>& is_wanted) const;

  // Whether the file is there, and is the run's.
  bool owns(const fs::path& path) const;

  // As write_durably. A result goes through the ledger.
  void write(FileSystem& files, const fs::path& path, std::string_view contents, const Audience& audience = {}) const;

  // What the last validation of the run's cases writes.
  std::vector<fs::path> validation_files(const Manifest& run) const;

  // Gives a run that has no ledger one, with the results that it holds.
  void ensure_ledger(FileSystem& files) const;
};

// The names in the output folder of a cross-validation.
struct CrossValidationFolder {
  fs::path root;

  fs::path description() const { return root / "crossval.json"; }
  RunFolder fold(int number) const { return {root / fmt::format("fold_{}", number)}; }
  fs::path summary() const { return root / "summary.json"; }
  fs::path class_table() const { return root / "summary.csv"; }
  fs::path case_table() const { return root / "cases.csv"; }
  std::vector<fs::path> results() const { return {summary(), class_table(), case_table()}; }
  Ledger ledger() const { return RunFolder{root}.ledger(real_file_system()); }
};

}  // namespace trainer
