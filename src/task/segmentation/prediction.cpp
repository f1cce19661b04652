#include "task/segmentation/prediction.h"

#include "base/log.h"
#include "cache/case_store.h"
#include "dataset/decoders.h"
#include "dataset/scan_folder.h"
#include "formats/scan.h"
#include "system/text.h"
#include "task/segmentation/mask_folder.h"
#include "task/segmentation/postprocessing.h"
#include "task/segmentation/segment.h"
#include "telemetry/activity.h"
#include "telemetry/progress.h"

namespace trainer {
namespace {

// The flag's classes replace those that the model stores.
std::vector<int> targets_to_postprocess(const std::vector<std::string>& names, const SegmentationPlan& plan) {
  if (names.empty()) return postprocessed_targets(plan, plan.labeling);
  const bool is_a_class = std::ranges::count(plan.labeling.targets, "none",
                                             [](const Target& target) { return lower_case(target.name); }) > 0;
  if (names.size() == 1 && names[0] == "none" && !is_a_class) return {};
  return find_targets(plan.labeling, names, "--largest-component", ExitCode::usage);
}

}  // namespace

void predict_masks(const Prediction& prediction) {
  const PredictOptions& options = prediction.options;
  const SegmentationPlan plan = segmentation_plan(prediction.plan);
  const GuardConfig guards;
  Heartbeat& heartbeat = prediction.heartbeat;
  const SegmentOptions segmenting{.overlap = options.overlap,
                                  .largest_component = targets_to_postprocess(options.largest_component, plan),
                                  .tick = prediction.tick};
  const auto scans =
      list_scans(options.input, "--input", plan.preprocessing.one_file ? 1 : std::ssize(plan.preprocessing.channels));
  const Predictor predictor =
      prediction.start({{"overlap", segmenting.overlap}, {"largest_component", segmenting.largest_component}});
  const MaskFolder output(options.output);

  Decoders decoders(heartbeat, guards.decode_deadline);
  const auto predict = [&](const std::string& id, const std::vector<std::string>& files) {
    const std::string stamp = MaskFolder::stamp(files);
    PrepareJob job;
    job.images = files;
    job.preprocessing = plan.preprocessing;
    job.destination = options.output / ".prepared.safetensors";
    for (const auto& warning : decoders.prepare(id, job)) log::warn("{}", warning);
    const Activity activity("predicting " + id);
    const PreparedCase prepared = read_prepared_case(MappedFile(job.destination), job.destination, Verify::always);
    real_file_system().remove_all(job.destination);
    Segmentation result = segment(prepared, plan, predictor, segmenting);
    heartbeat.enter("writing a mask", guards.write_deadline);
    const Labels labels = to_source_labels(std::move(result.mask), prepared.source_grid, plan.labeling);
    output.write(id, stamp, encode_mask(prepared.source_header, labels), by_output(plan.head, result.probabilities));
    heartbeat.report_progress("predicted " + id);
  };

  std::vector<std::string> pending;
  for (const auto& [id, files] : scans) {
    if (!output.is_finished(id, files)) pending.push_back(id);
  }
  if (pending.size() < scans.size())
    log::info("skipping {} cases that are already predicted", scans.size() - pending.size());

  std::vector<std::string> failed;
  Progress progress("predicting", "case", 0, std::ssize(pending), LogConfig().every);
  for (std::int64_t done = 0; const std::string& id : pending) {
    heartbeat.enter("predicting", guards.step_deadline);
    try {
      predict(id, scans.at(id));
    } catch (const BadCase& fault) {
      log::warn("{}", fault.what());
      failed.push_back(id);
    } catch (const IoError& error) {
      if (!error.is_bad_name()) throw;
      log::warn("{} Give {} a shorter or plainer name.", error.what(), scans.at(id)[0]);
      failed.push_back(id);
    }
    progress.update(++done);
  }
  if (!failed.empty()) {
    throw Error(ExitCode::bad_data,
                "{} of {} scans have no mask, for the causes above: {}. Fix them and run this again.", failed.size(),
                scans.size(), join(failed, ", "));
  }
  log::info("the masks are in {}", options.output);
}

}  // namespace trainer
