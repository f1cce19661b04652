#pragma once

#include "cache/case_store.h"
#include "task/loss_keys.h"
#include "task/segmentation/metrics.h"
#include "task/segmentation/postprocessing_choice.h"
#include "task/segmentation/sampling.h"
#include "task/segmentation/validation_masks.h"
#include "task/training_task.h"

namespace trainer {

struct PseudoDiceSchedule {
  std::int64_t every = 1;
  std::int64_t patches = 0;
};
PseudoDiceSchedule schedule_pseudo_dice(const Config& config);

class SegmentationTraining final : public TrainingTask {
 public:
  SegmentationTraining(const Manifest& manifest, const Config& config, std::shared_ptr<CaseStore> cases,
                       EncodeMask encode_mask);

  std::vector<Draw> draw(const BatchRequest& request) const override;
  Sample sample(const Draw& draw) const override;
  PendingLoss loss(NetworkOutput output, const std::map<std::string, at::Tensor>& targets) const override;
  bool pools_over_batch() const override { return keys_.batch_dice.value(); }
  std::vector<std::string> loss_parts() const override;

  // Pseudo-Dice. As in nnU-Net, the voxels of all patches are pooled. It is in pseudo_dice.cpp.
  std::optional<QuickScores> measure_quickly(const Predictor& model, std::span<const std::size_t> cases,
                                             ProcessGroup& group) const override;

  // On each case's original grid. Cases that were validated before a restart, with the same weights, are not repeated.
  // At the last step it measures surface distances and writes the masks too. It is in validation.cpp.
  Validated validate(const Validation& validation) const override;

 private:
  CaseAnnotation annotation_of(std::size_t index) const;
  Json validate_case(const Validation& validation, std::size_t index, MaskFile& mask, std::string& draft) const;
  void validate_round(const Validation& validation, std::span<const std::size_t> cases, CaseMetrics& results) const;
  Validated summarize(const Validation& validation, CaseMetrics results) const;

  const std::vector<DatasetRecord> datasets_;
  const std::vector<CaseRecord> records_;
  const SegmentationPlan plan_;
  const SegmentationKeys keys_;
  const std::vector<Cleanup> fixed_cleanups_;  // the config's, or those of a model that is validated again
  const PostprocessingChoice choice_;
  const Augmentation augment_;
  const SegmentationLossOptions loss_;
  const std::int64_t pseudo_dice_patches_;
  const std::shared_ptr<CaseStore> cases_;
  const EncodeMask encode_mask_;
};

}  // namespace trainer
