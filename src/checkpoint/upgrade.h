#pragma once

#include "base/ledger.h"
#include "checkpoint/model_file.h"
#include "checkpoint/run_folder.h"
#include "config/requested.h"
#include "config/tree.h"

// Turns what an earlier release stored into today's, as it is read. No other code knows of releases. Their version
// numbers stayed the same through many changes, so their files are recognised by their fields. Each function leaves
// today's input as it is.
namespace trainer {

// A config in its sections.
Json upgrade_key_names(Json config);

// The manifest may be cut off before its plan, as read_manifest_head() reads it.
Json upgrade_manifest(Json manifest);
Json upgrade_plan(Json plan);

// What RunFolder::case_results() holds for a segmentation run.
Json upgrade_case_results(Json results);

// For a run's config.yaml, which people pass to --config. Any other config stays as it is.
Node upgrade_config_file(Node root);

void upgrade_checkpoint(TensorSet& state, const RunFolder& folder);

// The config of a cross-validation's fold that is to fit those which were started with other defaults.
RequestedConfig fit_to_started_folds(const RequestedConfig& fold, const CrossValidationFolder& folder);

// An output folder of `predict` that recorded neither its results' contents nor its scans'. Its results are kept, but
// are predicted again when they are next asked for.
class EarlierPredictions {
 public:
  explicit EarlierPredictions(fs::path root);

  bool exist() const { return !settings_.is_null(); }

  // If the folder names this model, it now does so by today's `checksum`.
  void recognize(const ModelFile& model, const std::string& checksum);

  // As today's folders store them. The precision is taken from `wanted` if it was not recorded.
  Json settings(const Json& wanted) const;

  // Gives the results today's records. Store the settings next, and then remove the old records.
  void adopt(const Ledger& ledger, const fs::path& case_records) const;
  void remove_records() const;

 private:
  fs::path root_;
  Json settings_;
};

}  // namespace trainer
