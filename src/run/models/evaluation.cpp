#include "run/models/evaluation.h"

#include <mutex>
#include <ranges>
#include <set>

#include "base/log.h"
#include "base/spelling.h"
#include "cache/case_store.h"
#include "checkpoint/manifest.h"
#include "checkpoint/run_folder.h"
#include "dataset/decoding/decoders.h"
#include "dataset/layouts/scan_folder.h"
#include "dataset/layouts/scan_list.h"
#include "dataset/layouts/series_channels.h"
#include "dataset/parallel.h"
#include "run/models/common_classes.h"
#include "system/text.h"
#include "task/segmentation/metrics.h"

namespace trainer {

namespace {

// What --run gives. Without it, scans have one channel, and masks their own classes.
struct RunRules {
  CompareJob job;  // all but the files
  Preprocessing input{.channels = {ChannelPlan()}};
};

RunRules rules_for(const EvaluateOptions& options) {
  RunRules rules;
  CompareJob& job = rules.job;
  job.tolerance = options.tolerance;
  job.series = options.series;
  if (options.run.empty()) return rules;
  const auto manifest = read_manifest(RunFolder{options.run}.manifest());
  if (!manifest) throw BadFile(options.run, "holds no run. Name a run's output folder after --run.");
  std::vector<std::string> names;
  for (const DatasetRecord& dataset : manifest->datasets) {
    names.push_back(dataset.name);
    if (options.dataset.empty() ? manifest->datasets.size() > 1 : dataset.name != options.dataset) continue;
    rules.input = manifest->plan.preprocessing;
    job.labeling = segmentation_plan(manifest->plan).labeling;
    job.coding = dataset.coding;
    job.annotated = dataset.annotated;
    const Json& source = manifest->config.at("data").at("datasets").at(names.size() - 1);
    job.absent = find_targets(job.labeling, source.value("absent", std::vector<std::string>()), "absent");
    return rules;
  }
  throw Error(ExitCode::usage, "--dataset must name one of the datasets of {}: {}.", options.run, join(names, ", "));
}

// The files of a case's scan: from --images, or else the DICOM images beside its structures. There may be none.
std::vector<std::string> scan_of(const std::string& id, const ScanList& scans, const ListedMask& truth,
                                 const ListedMask& prediction) {
  if (!scans.cases.empty()) {
    std::vector<std::string> ids;
    std::ranges::copy(std::views::keys(scans.cases), std::back_inserter(ids));
    const auto own = scans.cases.contains(id) ? id : match_id(id, ids);
    if (!own) throw BadCase(id, "listing", truth.path + ": has no scan of that name among --images. Add it.");
    return scans.files_of(*own);
  }
  for (const ListedMask* mask : {&truth, &prediction}) {
    if (!mask->patient.empty()) return {mask->patient};
  }
  const fs::path beside = fs::absolute(truth.path).parent_path();
  const bool lacks_grid =
      dicom_kind(truth.path) == DicomKind::structures && dicom_kind(prediction.path) == DicomKind::structures;
  return lacks_grid && is_dicom_folder(beside) ? std::vector{beside.native()} : std::vector<std::string>();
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

Json summarize_comparisons(std::map<std::string, MaskComparison> comparisons, const CompareJob& common,
                           double tolerance) {
  const std::map<int, std::string> names = unify_classes(comparisons);
  CaseMetrics results;
  for (auto& [id, comparison] : comparisons) {
    for (const auto& [number, name] : names) {
      if (comparison.may_lack_structures && !comparison.true_names.contains(name_key(name)))
        comparison.not_annotated.push_back(std::to_string(number));
    }
    results[id] = {{"classes", comparison.classes}};
    if (!comparison.not_annotated.empty()) results[id]["not_annotated"] = comparison.not_annotated;
  }
  Json summary{{"tolerance", tolerance}};
  summary.update(summarize_masks(results, common.labeling));
  for (const auto& [number, entry] : summary["classes"].items()) {
    if (names.contains(std::stoi(number))) entry["name"] = names.at(std::stoi(number));
  }
  return summary;
}

}  // namespace

Json run_evaluation(const EvaluateOptions& options, Heartbeat& heartbeat) {
  const auto [common, input] = rules_for(options);
  const auto truths = list_masks(options.truth, "--truth");
  auto predictions = list_masks(options.prediction, "--prediction");
  if (!fs::is_directory(options.truth) && !fs::is_directory(options.prediction))
    predictions = {{truths.begin()->first, predictions.begin()->second}};  // two files need not share a name
  ScanList scans = options.images.empty()
                       ? ScanList()
                       : list_scans(options.images, "--images", input, options.series, options.prediction);
  if (!options.images.empty() && !fs::is_directory(options.truth) && !scans.cases.contains(truths.begin()->first))
    scans = {.cases = {{truths.begin()->first,
                        scans.cases.size() == 1 ? scans.cases.begin()->second : std::vector{options.images.native()}}},
             .faults = {}};
  std::vector<std::string> true_ids;
  for (const auto& [id, mask] : truths) true_ids.push_back(id);
  std::map<std::string, ListedMask> predicted;  // by the ground-truth mask's id
  std::vector<std::string> ids;
  std::vector<std::string> faults;
  for (const auto& [id, mask] : predictions) {
    const auto truth = truths.contains(id) ? id : match_id(id, true_ids);
    if (truth && (truth == id || !predictions.contains(*truth)) && predicted.emplace(*truth, mask).second) {
      ids.push_back(*truth);
    } else {
      faults.push_back(fmt::format("{}: has no ground-truth mask of that name in {}. Add it, or move this one away.",
                                   mask.path, options.truth));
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
  std::map<std::string, MaskComparison> comparisons;
  std::mutex mutex;
  for_each_case("evaluating", ids.size(), memory_for_a_large_pair, defaults.log.every, [&](std::size_t i) {
    try {
      CompareJob job = common;
      job.truth = truths.at(ids[i]).path;
      job.prediction = predicted.at(ids[i]).path;
      job.images = scan_of(ids[i], scans, truths.at(ids[i]), predicted.at(ids[i]));
      job.series = series_to_read(job.images, job.series, channel_names_of(input));
      MaskComparison comparison = decoders.compare(ids[i], job);
      for (const std::string& warning : comparison.warnings) log::warn("{}", warning);
      const std::scoped_lock lock(mutex);
      comparisons[ids[i]] = std::move(comparison);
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

  Json summary = summarize_comparisons(std::move(comparisons), common, options.tolerance);
  summary["not_predicted"] = unpredicted;
  return summary;
}

}  // namespace trainer
