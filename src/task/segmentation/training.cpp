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
      keys_(config.get<SegmentationKeys>()),
      fixed_cleanups_(keys_.largest_component && !keys_.largest_component->empty()
                          ? keep_largest_of(*keys_.largest_component, plan_.labeling, "validation.largest_component")
                          : cleanups_of(plan_, plan_.labeling)),
      choice_(keys_.largest_component ? Plan() : manifest.plan, plan_.labeling),
      augment_(config.get<Augmentation>()),
      loss_(segmentation_loss_options(config.components, output_names(plan_.labeling))),
      pseudo_dice_patches_(schedule_pseudo_dice(config).patches),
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
  if (output.own_loss) {
    const at::Tensor& logits = output.voxel_logits[0];
    const at::Tensor& labels = targets.at("mask");
    at::Tensor annotated = targets.at("annotated").view({logits.size(0), -1, 1, 1, 1});
    if (plan_.labeling.activation == Activation::softmax) annotated = annotated.new_ones({1});
    return finished_loss(
        output.own_loss({.mask = truth_of(logits, labels.flatten(2), plan_.labeling).view(logits.sizes()),
                         .annotated = (annotated * labels.ne(ignored_class)).expand_as(logits),
                         .classes = targets.contains("head") ? targets.at("head") : at::Tensor()}));
  }
  const SegmentationLoss of_masks(std::exchange(output.voxel_logits, {}), targets.at("mask"), targets.at("annotated"),
                                  plan_.labeling, loss_);
  at::Tensor head;
  if (plan_.head.target != HeadType::none) {
    head = classification_loss(output.head_logits, targets.at("head"), plan_.head.target);
  }
  const auto finish = [this, of_masks, head](const at::Tensor& totals) -> std::vector<at::Tensor> {
    const at::Tensor masks = pools_over_batch() ? of_masks.with_batch_dice(totals) : of_masks.with_sample_dice();
    if (!head.defined()) return {masks};
    return {masks + (keys_.head_weight * head), masks, head};
  };
  return {.statistics = pools_over_batch() ? of_masks.dice_statistics() : at::Tensor(), .finish = finish};
}

std::vector<std::string> SegmentationTraining::loss_parts() const {
  if (plan_.head.target == HeadType::none || plan_.parts.contains("own_loss")) return {};
  return {"segmentation_loss", "classification_loss"};
}

}  // namespace trainer
