#include "task/segmentation/prediction.h"

#include <deque>
#include <future>

#include "base/log.h"
#include "base/spelling.h"
#include "cache/case_store.h"
#include "dataset/layouts/scan_list.h"
#include "dataset/prepare.h"
#include "formats/same_format.h"
#include "plan/input_profile.h"
#include "system/text.h"
#include "task/segmentation/mask_folder.h"
#include "task/segmentation/postprocessing.h"
#include "task/segmentation/segment.h"
#include "telemetry/activity.h"
#include "telemetry/progress.h"

namespace trainer {
namespace {

// The flag's classes replace those that the model stores.
std::vector<Cleanup> cleanups_to_apply(const std::vector<std::string>& names, const SegmentationPlan& plan) {
  if (names.empty()) return cleanups_of(plan, plan.labeling);
  if (names.size() == 1 && names[0] == "none" && !find_name(output_names(plan.labeling), "none")) return {};
  return keep_largest_of(names, plan.labeling, "--largest-component", ExitCode::usage);
}

// A stray file fails alone, but a folder without any DICOM shows that the flag is wrong.
void require_studies(ScanList& scans, const std::string& format) {
  if (format != "dicom-seg" && format != "rtstruct") return;
  std::map<std::string, std::string> faults;
  for (const auto& [id, files] : scans.cases) {
    if (same_ending(files[0]) == ".dcm") continue;
    faults[id] = fmt::format("{}: is not DICOM, so --format {} has no study to refer to. Use --format nifti or same.",
                             files[0], format);
  }
  if (faults.size() == scans.cases.size()) throw Error(ExitCode::usage, "{}", faults.begin()->second);
  scans.faults.merge(faults);
}

// One rank's scans on their way to masks. While the device segments one, the next ones are read and the last is
// written.
class MaskPipeline {
 public:
  MaskPipeline(const Prediction& prediction, const SegmentationPlan& plan, const ScanList& scans,
               const MaskFolder& output, std::vector<Cleanup> postprocessed)
      : prediction_(prediction),
        plan_(plan),
        scans_(scans),
        output_(output),
        postprocessed_(std::move(postprocessed)) {}

  // Returns the ids that failed, each after a warning with the cause.
  std::vector<std::string> run(const std::vector<std::string>& ids, const Predictor& predictor) {
    constexpr int most_read_ahead = 4;  // since each holds a whole scan in memory
    std::deque<std::future<PredictedScan>> reading;
    std::future<void> writing;
    Progress progress("predicting", "case", 0, std::ssize(ids), LogConfig().every);
    for (std::size_t done = 0, started = 0; done < ids.size(); ++done) {
      const auto read_until = [&](std::size_t end) {
        for (; started < std::min(end, ids.size()); ++started) {
          reading.push_back(std::async(std::launch::async, &MaskPipeline::read, this, ids[started], started));
        }
      };
      prediction_.heartbeat.enter("predicting", guards_.step_deadline);
      read_until(1);
      reading.front().wait();
      read_until(done + 1 + std::clamp(prediction_.workers, 1, most_read_ahead));
      unless_bad(ids[done], [&] {
        const PredictedScan input = reading.front().get();
        const Activity activity("predicting " + input.id);
        const auto on_progress = [&](double fraction) {
          progress.update_partly(static_cast<double>(done) + (0.99 * fraction));
        };
        Segmentation result = segment(input.prepared, plan_, predictor,
                                      {.overlap = prediction_.options.overlap,
                                       .uses_all_windows = prediction_.uses_all_windows,
                                       .with_maps = prediction_.options.probabilities,
                                       .with_mean_probabilities = needs_probabilities(postprocessed_),
                                       .tick = prediction_.tick,
                                       .on_progress = on_progress});
        finish(writing);
        writing = std::async(std::launch::async, &MaskPipeline::write, this, input, std::move(result));
      });
      reading.pop_front();
      progress.update(static_cast<std::int64_t>(done) + 1);
    }
    finish(writing);
    return failed_;
  }

 private:
  PredictedScan read(const std::string& id, std::size_t number) {
    const std::vector<std::string>& files = scans_.files_of(id);
    const PredictionFolder folder{prediction_.options.output};
    const std::string stamps = stamps_of(files);
    const fs::path scratch = folder.scratch() / fmt::format("{}-{}", prediction_.group.ranks().rank, number);
    auto [prepared, read] = prepare_to_predict(prediction_.decoders, id, files, prediction_.options.series,
                                               plan_.preprocessing, profile_, scratch);
    std::vector<std::string> parts = read.parts;
    const SourceIdentity identity = identify_source(files, parts, stamps);
    std::ranges::copy(files, std::back_inserter(parts));
    return {.id = id,
            .files = files,
            .identity = identity,
            .audience = audience_of(parts, folder.root),
            .prepared = std::move(prepared),
            .base = read.base,
            .series_uid = read.series_uid};
  }

  void write(const PredictedScan& input, Segmentation result) {
    const Activity activity("writing the mask of " + input.id);
    unless_bad(input.id, [&] {
      postprocess(result.draft, input.prepared.source_grid, plan_.labeling, postprocessed_);
      output_.write(input, std::move(result));
      prediction_.heartbeat.report_progress("predicted " + input.id);
    });
  }

  void finish(std::future<void>& writing) const {
    prediction_.heartbeat.enter("writing a mask", guards_.write_deadline);
    if (writing.valid()) writing.get();
  }

  void unless_bad(const std::string& id, const std::function<void()>& work) {
    try {
      return work();
    } catch (const BadCase& fault) {
      log::warn("{}", fault.what());
    } catch (const BadFile& fault) {  // a source that a DICOM result cannot refer to
      log::warn("{}", fault.what());
    } catch (const IoError& error) {
      if (!error.is_bad_name()) throw;
      log::warn("{} Give {} a shorter or plainer name.", error.what(), scans_.cases.at(id)[0]);
    }
    output_.remove_outdated(id, scans_.cases.at(id));
    const std::scoped_lock lock(mutex_);
    failed_.push_back(id);
  }

  const Prediction& prediction_;
  const SegmentationPlan& plan_;
  const ScanList& scans_;
  const MaskFolder& output_;
  const std::vector<Cleanup> postprocessed_;
  const InputProfile profile_ =
      prediction_.options.force ? InputProfile() : input_profile_of(plan_, output_names(plan_.labeling));
  const GuardConfig guards_;
  std::mutex mutex_;
  std::vector<std::string> failed_;
};

// This rank's part of the scans that rank 0 has found `pending`.
std::vector<std::string> own_part(std::vector<std::string> pending, const ScanList& scans, ProcessGroup& group) {
  std::vector<std::string> all;
  std::ranges::copy(std::views::keys(scans.cases), std::back_inserter(all));
  if (group.broadcast("the scans", to_line(all)) != to_line(all)) {
    throw Error(ExitCode::usage, "rank {} finds other scans than rank 0. Give all ranks the same --input.",
                group.ranks().rank);
  }
  pending = from_line(group.broadcast("the scans to predict", to_line(pending))).get<std::vector<std::string>>();
  if (pending.size() < scans.cases.size())
    log::info("skipping {} cases that are already predicted", scans.cases.size() - pending.size());
  std::vector<std::string> own;
  for (std::size_t i = group.ranks().rank; i < pending.size(); i += group.size()) own.push_back(pending[i]);
  return own;
}

}  // namespace

void predict_masks(const Prediction& prediction) {
  const PredictOptions& options = prediction.options;
  const SegmentationPlan plan = segmentation_plan(prediction.plan);
  const std::vector<Cleanup> postprocessed = cleanups_to_apply(options.largest_component, plan);
  ScanList scans = list_scans(options.input, "--input", plan.preprocessing, options.series, options.output);
  require_studies(scans, options.format);
  MaskFolder output(options, plan);
  std::vector<std::string> pending;
  const auto find_pending = [&] {
    output.require_free_table();
    for (const auto& [id, files] : scans.cases) {
      if (scans.faults.contains(id) || output.needs_prediction(id, files)) pending.push_back(id);
      prediction.tick();
    }
  };
  Json targets = Json::array();
  for (const auto& [target, least_volume, least_probability] : postprocessed) {
    targets.push_back(std::isfinite(least_volume) ? Json::array({target, least_volume}) : Json(target));
    if (least_probability) targets.back().push_back(*least_probability);
  }
  const std::vector<std::string> inputs = all_files(scans.cases);
  const Predictor predictor =
      prediction.start({.options = {{"overlap", options.overlap}, {"largest_component", targets}},
                        .inputs = inputs,
                        .check_outputs = find_pending,
                        .vote = voter_for(plan.labeling)});
  output.update_records();

  ProcessGroup& group = prediction.group;
  const auto own_failures =
      MaskPipeline(prediction, plan, scans, output, postprocessed).run(own_part(pending, scans, group), predictor);
  std::vector<std::string> failed;
  for (const std::string& text : group.gather("the failed scans", to_line(own_failures))) {
    std::ranges::copy(from_line(text).get<std::vector<std::string>>(), std::back_inserter(failed));
  }
  if (!group.is_leader()) return;
  real_file_system().clean_up(PredictionFolder{options.output}.scratch());
  output.write_volumes(audience_of(inputs, options.output));
  if (!failed.empty()) {
    std::ranges::sort(failed);
    throw Error(ExitCode::bad_data,
                "{} of {} scans have no mask, for the causes above: {}. Fix them and run this again.", failed.size(),
                scans.cases.size(), join(failed, ", "));
  }
  log::info("the masks are in {}", options.output);
}

}  // namespace trainer
