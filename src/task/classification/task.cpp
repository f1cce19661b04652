// Single-label and multi-label classification of 2D images.

#include "task/task.h"

#include <fmt/ranges.h>

#include "dataset/load_bitmap.h"
#include "task/classification/metrics.h"
#include "task/classification/planning.h"
#include "task/classification/prediction.h"
#include "task/classification/training.h"

namespace trainer {
namespace {

// Images are decoded each time that they are drawn, so nothing is prepared.
LoadBitmap open_images(const CheckedRun& run) {
  struct Source {
    std::string name;
    std::string path;
    std::string checksum;
  };
  auto sources = std::make_shared<std::vector<Source>>();
  for (std::size_t i = 0; i < run.cases.size(); ++i) {
    const auto& images = run.cases[i].files.images;
    const CaseRecord& record = run.manifest.cases[i];
    sources->emplace_back(record.name, images.empty() ? "" : images[0], record.checksum);
  }
  // It must give up before the wait for its sample counts as a hang.
  const GuardConfig& guards = run.config.guards;
  return [sources, deadline = std::min(guards.decode_deadline, guards.load_deadline / 2)](std::size_t index) {
    const Source& source = (*sources)[index];
    return load_bitmap(source.name, source.path, source.checksum, deadline);
  };
}

class ClassificationTask final : public Task {
 public:
  std::string name() const override { return "classification"; }
  std::vector<KeyGroup> keys() const override { return {key_group<ImageKeys>(), key_group<ImageAugmentation>()}; }
  bool accepts(const Collection& collection) const override { return !collection.has_masks(); }
  std::string default_architecture() const override { return "vit_small"; }
  bool can_use(const Architecture& architecture) const override { return architecture.has_image_outputs; }

  void check(const RequestedConfig& requested, const Architecture& /*architecture*/) const override {
    for (int i = 0; const DatasetConfig& dataset : requested.data.datasets) {
      for (const auto& [key, is_set] :
           {std::pair("modality", dataset.modality.has_value()), std::pair("labels", dataset.labels.has_value()),
            std::pair("absent", !dataset.absent.empty()), std::pair("weight", dataset.weight.has_value())}) {
        if (!is_set) continue;
        throw Error(ExitCode::bad_config, "data.datasets[{}].{} is set, but has no effect on {}. Remove it.", i, key,
                    name());
      }
      ++i;
    }
  }

  Choices plan(const Planning& planning, Manifest& manifest) const override {
    return plan_classification(planning, manifest);
  }

  std::shared_ptr<const TrainingTask> open(const CheckedRun& run, Heartbeat& /*heartbeat*/,
                                           Events& /*events*/) const override {
    return std::make_shared<ClassificationTraining>(run.manifest, run.config.values, open_images(run));
  }

  NetworkIo network_io(const Plan& plan) const override { return classification_io(plan); }

  Metric metric(const Plan& plan) const override {
    if (plan.head.target == HeadType::single_label) return {.name = "top1", .title = "top-1 accuracy"};
    return {.name = "map", .title = "mAP"};
  }

  void predict(const Prediction& prediction) const override { predict_classes(prediction); }

  // In the format of timm's hub.
  Json export_config(const Plan& plan) const override {
    const double crop = plan.preprocessing.centre_crop;
    Json input{{"input_size", {3, plan.patch[1], plan.patch[0]}},
               {"interpolation", "bicubic"},
               {"crop_pct", crop > 0 ? crop : 1},
               {"crop_mode", crop > 0 ? "center" : "squash"},
               {"num_classes", plan.head.names.size()}};
    for (const ChannelPlan& channel : plan.preprocessing.channels) {
      input["mean"].push_back(channel.mean);
      input["std"].push_back(channel.deviation);
    }
    return {{"num_classes", plan.head.names.size()},
            {"label_names", plan.head.names},
            {"activation", plan.head.target == HeadType::single_label ? "softmax" : "sigmoid"},
            {"pretrained_cfg", input}};
  }

  RunDescription describe(const Manifest& manifest) const override {
    const Head& head = manifest.plan.head;
    const auto shown = std::span(head.names).first(std::min<std::size_t>(head.names.size(), 4));
    return {
        .data = fmt::format("each with {} of {} classes ({}{})", head.target == HeadType::single_label ? "one" : "any",
                            head.names.size(), fmt::join(shown, ", "), shown.size() < head.names.size() ? ", ..." : ""),
        .samples = "images"};
  }

  std::string format_summary(const Json& summary) const override { return format_classification(summary); }
};

}  // namespace

const Task& classification_task() {
  static const ClassificationTask task;
  return task;
}

}  // namespace trainer
