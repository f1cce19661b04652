// Semantic segmentation of volumes and 2D images, with an optional classification head.

#include "task/task.h"

#include <fmt/ranges.h>

#include "base/log.h"
#include "dataset/label_map.h"
#include "dataset/named_labels.h"
#include "dataset/prepare.h"
#include "formats/scan.h"
#include "plan/preprocessing.h"
#include "task/segmentation/classes.h"
#include "task/segmentation/diagnosis.h"
#include "task/segmentation/gallery.h"
#include "task/segmentation/postprocessing.h"
#include "task/segmentation/prediction.h"
#include "task/segmentation/training.h"
#include "task/segmentation/unusual_cases.h"

namespace trainer {
namespace {

std::string describe_channel(const ChannelPlan& channel) {
  if (channel.normalization == Normalization::none) return channel.name + " not normalised";
  if (channel.normalization == Normalization::zscore) return channel.name + " z-score normalised";
  if (channel.normalization != Normalization::ct) return channel.name + " scaled from 0 to 1";
  return fmt::format("{} clipped from {:.4g} to {:.4g}", channel.name, channel.low, channel.high);
}

// One line for each dataset: its fraction of the samples, and the classes that it annotates.
std::string describe_datasets(const Manifest& manifest) {
  const Labeling labeling = segmentation_plan(manifest.plan).labeling;
  std::vector<double> weights(manifest.datasets.size());
  double total = 0;
  for (const CaseRecord& record : manifest.cases) {
    const double weight = record.role == Role::training ? manifest.datasets[record.dataset].case_weight : 0;
    weights[record.dataset] += weight;
    total += weight;
  }
  std::string text;
  for (std::size_t index = 0; const DatasetRecord& dataset : manifest.datasets) {
    std::vector<std::string> annotated;
    for (std::size_t i = 0; i < labeling.targets.size(); ++i) {
      const Target& target = labeling.targets[i];
      if (dataset.annotated[i])
        annotated.push_back(fmt::format("{} ({})", target.name, labeling.values[target.painted]));
    }
    text += fmt::format("\n  {}: {:.0f}% of the samples, annotating {}", dataset.name, 100 * weights[index++] / total,
                        join(annotated, ", "));
  }
  std::vector<std::string> overlaps;
  for (const Target& overlap : labeling.overlaps)
    overlaps.push_back(fmt::format("{} ({})", overlap.name, labeling.values[overlap.painted]));
  if (!overlaps.empty())
    text += "\n  the classes are overlapping regions, and masks have further values for " + join(overlaps, ", ");
  return text;
}

class SegmentationTask final : public Task {
 public:
  std::string name() const override { return "segmentation"; }

  std::vector<KeyGroup> keys() const override {
    return {key_group<PreprocessingKeys>(), key_group<PatchKeys>(), key_group<Augmentation>(),
            key_group<SegmentationKeys>(),  key_group<LossKeys>(),  key_group<SegmentationLossOptions>()};
  }

  bool accepts(const Collection& collection) const override { return collection.has_masks(); }
  std::string default_architecture() const override { return "unet"; }
  bool can_use(const Architecture& architecture) const override { return architecture.has_voxel_outputs; }

  void check(const RequestedConfig& requested, const Architecture& architecture) const override {
    const auto given = read_keys<SegmentationKeys>(requested.values);
    if (given.head != HeadType::none && !architecture.has_both_at_once) {
      requested.values.refuse("classification.target",
                              fmt::format("is set, but has no effect on {}. Remove it.", architecture.name));
    }
    // These are warnings, since configs that have them must keep working.
    if (given.head == HeadType::none && given.head_weight != SegmentationKeys().head_weight) {
      log::warn("classification.weight has no effect unless classification.target is patch or case");
    }
    if (given.head != HeadType::single_label && given.within != SegmentationKeys().within) {
      log::warn("classification.within has no effect unless classification.target is case");
    }
  }

  Choices plan(const Planning& planning, Manifest& manifest) const override {
    return plan_segmentation(planning, manifest);
  }

  void review(const CheckedRun& run) const override { review_classes(run); }

  void prepare(CheckedRun& run, Heartbeat& heartbeat) const override {
    prepare_cases(run.config, run.manifest, run.cases, heartbeat);
  }

  std::shared_ptr<const TrainingTask> open(const CheckedRun& run, Heartbeat& heartbeat, Events& events) const override {
    return std::make_shared<SegmentationTraining>(
        run.manifest, run.config, open_case_store(run.config, run.manifest, run.cases, heartbeat, events), encode_mask);
  }

  void diagnose(const CheckedRun& run, const Json& summary) const override { diagnose_masks(run, summary); }

  bool has_pseudo_dice(const Config& config) const override { return schedule_pseudo_dice(config).patches > 0; }
  std::int64_t cache_size(const CheckedRun& run) const override {
    return prepared_size(run.cases, run.manifest.plan.preprocessing);
  }

  void adopt_cases(const Collection& collection, const std::vector<CheckedCase>& cases, const DataConfig& data,
                   Manifest& manifest) const override {
    const SegmentationPlan plan = segmentation_plan(manifest.plan);
    manifest.datasets = match_labels(collection, cases, plan.labeling);
    note_unknown_targets(manifest, collection, cases, plan.labeling, data);
    for (std::size_t i = 0; i < cases.size(); ++i) {
      const auto known = std::ranges::find(plan.head.names, cases[i].files.case_class);
      if (known != plan.head.names.end())
        manifest.cases[i].case_class = static_cast<int>(known - plan.head.names.begin());
    }
  }

  Json merge_folds(const Plan& plan, const std::vector<Json>& case_results) const override {
    CaseMetrics results;
    for (const Json& fold : case_results) results.merge(fold.get<CaseMetrics>());
    return summarize_with_postprocessing(std::move(results), segmentation_plan(plan).labeling, harmless_cleanups(plan));
  }

  NetworkIo network_io(const Plan& plan) const override { return segmentation_io(segmentation_plan(plan)); }
  Metric metric(const Plan& /*plan*/) const override { return {.name = "mean_dice", .title = "mean Dice"}; }
  void predict(const Prediction& prediction) const override { predict_masks(prediction); }

  Json export_config(const Plan& plan) const override {
    const Labeling labeling = segmentation_plan(plan).labeling;
    Json outputs = Json::array();
    if (labeling.activation == Activation::softmax) outputs.push_back({{"name", "background"}, {"value", 0}});
    for (const Target& target : labeling.targets) {
      outputs.push_back({{"name", target.name}, {"value", labeling.values[target.painted]}});
    }
    const Preprocessing input = network_input(plan.preprocessing);
    Json config{{"patch_size", in_tensor_order(plan.patch, input.dimensions)},
                {"spacing", in_tensor_order(input.spacing, input.dimensions)},
                {"channels", plan.preprocessing.channels},
                {"activation", labeling.activation},
                {"outputs", outputs}};
    if (input.crop != Crop::none) config["crop"] = input.crop;
    if (!plan.postprocessing.empty()) config["postprocessing"] = plan.postprocessing;
    return config;
  }

  RunDescription describe(const Manifest& manifest) const override {
    const Preprocessing input = network_input(manifest.plan.preprocessing);
    std::vector<std::string> steps;
    if (input.orientation == AxisOrder::file) steps.emplace_back("in each file's own axis order");
    if (input.slice_axis) steps.push_back(fmt::format("in slices along {}", axis_name(*input.slice_axis)));
    if (input.crop != Crop::none)
      steps.emplace_back(input.crop == Crop::body ? "cropped to the body" : "cropped to the non-zero region");
    for (const ChannelPlan& channel : input.channels) steps.push_back(describe_channel(channel));
    return {.data = fmt::format("at {:.3g} {}, {}", fmt::join(std::span(input.spacing).first(input.dimensions), "x"),
                                manifest.plan.preprocessing.dimensions == 2 ? "pixels" : "mm", fmt::join(steps, ", ")),
            .samples = "patches",
            .details = describe_datasets(manifest)};
  }

  std::string describe_cases(const CheckedRun& run) const override {
    return describe_structures(run.cases, run.manifest, segmentation_plan(run.manifest.plan).labeling);
  }

  std::vector<UnusualCase> find_unusual_cases(const CheckedRun& run) const override { return find_unusual_masks(run); }

  std::map<std::string, std::string> draw_previews(CheckedRun& run, const std::vector<std::size_t>& cases,
                                                   Heartbeat& heartbeat) const override {
    return preview_masks(run, cases, heartbeat);
  }

  std::string format_summary(const Json& summary) const override { return format_mask_summary(summary); }

  std::optional<Gallery> gallery(const RunFolder& folder, const Manifest& manifest) const override {
    return overlay_gallery(folder, manifest);
  }
};

}  // namespace

const Task& segmentation_task() {
  static const SegmentationTask task;
  return task;
}

}  // namespace trainer
