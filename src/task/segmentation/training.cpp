#include "task/segmentation/training.h"

#include <ATen/TensorOperators.h>

#include "model/network.h"
#include "task/losses.h"
#include "task/segmentation/loss.h"

namespace trainer {

SegmentationTraining::SegmentationTraining(const Manifest& manifest, const Config& config,
                                           std::shared_ptr<CaseStore> cases, EncodeMask encode_mask)
    : datasets_(manifest.datasets),
      records_(manifest.cases),
      plan_(segmentation_plan(manifest.plan)),
      keys_(read_keys<SegmentationKeys>(config.values)),
      fixed_cleanups_(keys_.largest_component.empty()
                          ? cleanups_of(plan_, plan_.labeling)
                          : keep_largest_of(keys_.largest_component, plan_.labeling, "validation.largest_component")),
      tried_cleanups_(config.values.is_auto("validation.largest_component") ? harmless_cleanups(plan_)
                                                                            : std::vector<Cleanup>()),
      augment_(read_keys<Augmentation>(config.values)),
      loss_(segmentation_loss_options(config.values, output_names(plan_.labeling))),
      pseudo_dice_(schedule_pseudo_dice(config)),
      cases_(std::move(cases)),
      encode_mask_(std::move(encode_mask)) {}

CaseAnnotation SegmentationTraining::annotation_of(std::size_t index) const {
  const CaseRecord& record = records_[index];
  std::vector<bool> annotated = datasets_[record.dataset].annotated;
  for (const int target : record.unknown) annotated.at(target) = false;
  return {.annotated = annotated, .case_class = record.case_class};
}

std::vector<Draw> SegmentationTraining::draw(const BatchRequest& request) const {
  return draw_patches(request, keys_.foreground_fraction);
}

Sample SegmentationTraining::sample(const Draw& draw) const {
  return make_patch(cases_->open(draw.case_index), annotation_of(draw.case_index), draw, plan_, augment_);
}

PendingLoss SegmentationTraining::loss(NetworkOutput output, const NamedTensors& targets) const {
  const SegmentationLoss of_masks(std::exchange(output.voxel_logits, {}), targets.at("mask"), targets.at("annotated"),
                                  plan_.labeling, loss_);
  at::Tensor head;
  if (plan_.head.target != HeadType::none) {
    head = classification_loss(output.head_logits, targets.at("head"), plan_.head.target);
  }
  const auto finish = [this, of_masks, head](const at::Tensor& totals) -> std::vector<at::Tensor> {
    const at::Tensor masks = keys_.batch_dice ? of_masks.with_batch_dice(totals) : of_masks.with_sample_dice();
    if (!head.defined()) return {masks};
    return {masks + (keys_.head_weight * head), masks, head};
  };
  return {.statistics = keys_.batch_dice ? of_masks.dice_statistics() : at::Tensor(), .finish = finish};
}

std::vector<std::string> SegmentationTraining::loss_parts() const {
  if (plan_.head.target == HeadType::none) return {};
  return {"segmentation_loss", "classification_loss"};
}

Json SegmentationTraining::scalars(const Json& summary) const {
  Json dice = Json::object();
  for (const auto& [label, metrics] : summary.at("classes").items()) {
    dice["dice/" + metrics.value("name", label)] = metrics.at("dice");
  }
  return dice;
}

}  // namespace trainer
