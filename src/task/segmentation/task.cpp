// Semantic segmentation of volumes and 2D images, with an optional classification head.

#include "task/task.h"

#include <fmt/ranges.h>

#include "base/log.h"
#include "checkpoint/upgrade.h"
#include "dataset/label_map.h"
#include "dataset/layouts/named_labels.h"
#include "dataset/prepare.h"
#include "formats/scan.h"
#include "plan/preprocessing.h"
#include "task/segmentation/classes.h"
#include "task/segmentation/postprocessing_choice.h"
#include "task/segmentation/prediction.h"
#include "task/segmentation/presenter.h"
#include "task/segmentation/training.h"

namespace trainer {
namespace {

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
    const auto& given = requested.get<SegmentationKeys>();
    if (given.head != HeadType::none && !architecture.has_both_at_once) {
      requested.values.refuse("classification.target",
                              fmt::format("is set, but has no effect on {}. Remove it.", architecture.name));
    }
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

  std::optional<QuickMetric> quick_metric(const Config& config) const override {
    const auto [every, patches] = schedule_pseudo_dice(config);
    if (patches == 0) return std::nullopt;
    return QuickMetric{.name = "pseudo_dice", .title = "pseudo-Dice", .interval = every};
  }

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
    std::vector<CaseMetrics> folds;
    for (const Json& fold : case_results) folds.push_back(upgrade_case_results(fold).get<CaseMetrics>());
    return PostprocessingChoice(plan, segmentation_plan(plan).labeling).summarize(folds);
  }

  NetworkIo network_io(const Plan& plan) const override { return segmentation_io(segmentation_plan(plan)); }
  Metric metric(const Plan& /*plan*/) const override { return metric_named("mean_dice"); }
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
    if (plan.parts.contains("padding")) config["padding"] = plan.parts.at("padding");
    for (const int axis : plan.tta_axes(std::nullopt)) config["tta_dims"].push_back(-1 - axis);
    if (!plan.postprocessing.empty()) config["postprocessing"] = plan.postprocessing;
    return config;
  }

  Presenter presenter() const override { return segmentation_presenter(); }
};

}  // namespace

const Task& segmentation_task() {
  static const SegmentationTask task;
  return task;
}

}  // namespace trainer
