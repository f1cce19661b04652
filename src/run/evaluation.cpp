#include "run/evaluation.h"

#include <mutex>
#include <ranges>
#include <set>

#include "base/log.h"
#include "cache/case_store.h"
#include "checkpoint/manifest.h"
#include "checkpoint/run_folder.h"
#include "dataset/decoders.h"
#include "dataset/parallel.h"
#include "dataset/scan_folder.h"
#include "system/text.h"
#include "task/segmentation/metrics.h"

namespace trainer {

namespace {

// All but the two files.
CompareJob job_for(const EvaluateOptions& options) {
  CompareJob job;
  job.tolerance = options.tolerance;
  if (options.run.empty()) return job;
  const auto manifest = read_manifest(RunFolder{options.run}.manifest());
  if (!manifest) throw BadFile(options.run, "holds no run. Name a run's output folder after --run.");
  std::vector<std::string> names;
  for (const DatasetRecord& dataset : manifest->datasets) {
    names.push_back(dataset.name);
    if (options.dataset.empty() ? manifest->datasets.size() > 1 : dataset.name != options.dataset) continue;
    job.labeling = segmentation_plan(manifest->plan).labeling;
    job.coding = dataset.coding;
    job.annotated = dataset.annotated;
    return job;
  }
  throw Error(ExitCode::usage, "--dataset must name one of the datasets of {}: {}.", options.run, join(names, ", "));
}

// The run is the one that --run names, or the one whose validation folder holds the predictions.
bool is_validation_fold(const EvaluateOptions& options, const std::vector<std::string>& ids) {
  const fs::path folder = fs::weakly_canonical(options.prediction);
  const bool is_in_run = folder.parent_path().filename() == RunFolder().validation();
  if (options.run.empty() && !is_in_run) return false;
  const auto manifest =
      read_manifest(RunFolder{options.run.empty() ? folder.parent_path().parent_path() : options.run}.manifest());
  if (!manifest) return false;
  // Each id is as the ground truth's file has it, which may differ from the case's by a word such as "label".
  std::map<int, std::set<std::string>> folds;
  for (const CaseRecord& record : manifest->cases) {
    if (record.role == Role::validation) folds[record.dataset].insert(pairing_key(record.id));
  }
  std::set<std::string> predicted;
  std::ranges::transform(ids, std::inserter(predicted, predicted.end()), pairing_key);
  return std::ranges::count(std::views::values(folds), predicted) > 0;
}

}  // namespace

Json run_evaluation(const EvaluateOptions& options, Heartbeat& heartbeat) {
  const CompareJob common = job_for(options);
  const auto truths = list_scans(options.truth, "--truth");
  const auto predictions = list_scans(options.prediction, "--prediction");
  std::vector<std::string> true_ids;
  for (const auto& [id, files] : truths) true_ids.push_back(id);
  std::map<std::string, std::string> predicted;  // by the ground-truth mask's id
  std::vector<std::string> ids;
  std::vector<std::string> faults;
  for (const auto& [id, files] : predictions) {
    const auto truth = truths.contains(id) ? id : match_id(id, true_ids);
    if (truth && (truth == id || !predictions.contains(*truth)) && predicted.emplace(*truth, files[0]).second) {
      ids.push_back(*truth);
    } else {
      faults.push_back(fmt::format("{}: has no ground-truth mask of that name in {}. Add it, or move this one away.",
                                   files[0], options.truth));
    }
  }

  std::vector<std::string> unpredicted = true_ids;
  std::erase_if(unpredicted, [&](const std::string& id) { return predicted.contains(id); });
  if (faults.empty() && !unpredicted.empty() && !options.subset && !is_validation_fold(options, ids)) {
    throw Error(ExitCode::bad_data,
                "{}: has no prediction for {} of the {} ground-truth masks, such as {}, so the metrics would leave "
                "those cases out. Predict them, or pass --subset. With --run, its validation fold needs no flag.",
                options.prediction, unpredicted.size(), truths.size(), unpredicted[0]);
  }

  const RunSettings defaults;
  constexpr std::int64_t memory_for_a_large_pair = std::int64_t{2} << 30;
  heartbeat.enter("evaluating", defaults.guards.load_deadline);
  Decoders decoders(heartbeat, defaults.guards.decode_deadline);
  CaseMetrics results;
  std::mutex mutex;
  for_each_case("evaluating", ids.size(), memory_for_a_large_pair, defaults.log.every, [&](std::size_t i) {
    try {
      CompareJob job = common;
      job.truth = truths.at(ids[i])[0];
      job.prediction = predicted.at(ids[i]);
      const Json classes = decoders.compare(ids[i], job);
      const std::scoped_lock lock(mutex);
      results[ids[i]] = {{"classes", classes}};
    } catch (const BadCase& fault) {
      const std::scoped_lock lock(mutex);
      faults.emplace_back(fault.what());
    }
    heartbeat.beat();
  });
  if (!faults.empty()) {
    std::ranges::sort(faults);
    throw Error(ExitCode::bad_data, "{} of {} masks cannot be evaluated:\n  {}", faults.size(), predictions.size(),
                join(faults, "\n  "));
  }

  Json summary{{"tolerance", options.tolerance}};
  summary.update(summarize_masks(results, common.labeling));
  summary["not_predicted"] = unpredicted;
  return summary;
}

}  // namespace trainer
