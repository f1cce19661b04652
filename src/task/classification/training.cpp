#include "task/classification/training.h"

#include "model/network.h"
#include "task/losses.h"

namespace trainer {

ClassificationTraining::ClassificationTraining(const Manifest& manifest, const ConfigValues& values, LoadBitmap load)
    : datasets_(manifest.datasets),
      records_(manifest.cases),
      plan_(manifest.plan),
      augment_(read_keys<ImageAugmentation>(values)),
      load_(std::move(load)) {
  augment_.crop_range = values.at("augment.crop_range");
}

std::vector<float> ClassificationTraining::targets_of(std::size_t index) const {
  const CaseRecord& record = records_[index];
  return class_targets(record.shown, datasets_[record.dataset].annotated, plan_.head.target);
}

Sample ClassificationTraining::sample(const Draw& draw) const {
  return make_image_sample(load_(draw.case_index), targets_of(draw.case_index), draw, plan_, augment_);
}

std::optional<int> ClassificationTraining::partner_of(int slot, int batch_size) const {
  return augment_.mixup > 0 ? std::optional(batch_size - 1 - slot) : std::nullopt;
}

PendingLoss ClassificationTraining::loss(NetworkOutput output, const NamedTensors& targets) const {
  return finished_loss(classification_loss(output.head_logits, targets.at("classes"), plan_.head.target));
}

}  // namespace trainer
