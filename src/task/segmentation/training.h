#pragma once

#include "cache/case_store.h"
#include "task/segmentation/metrics.h"
#include "task/segmentation/sampling.h"
#include "task/training_task.h"

namespace trainer {

// From a source's header, and labels in its axis order.
using EncodeMask = std::function<MaskFile(Bytes header, const Labels& labels)>;

class SegmentationTraining final : public TrainingTask {
 public:
  SegmentationTraining(const Manifest& manifest, const ConfigValues& values, std::shared_ptr<CaseStore> cases,
                       EncodeMask encode_mask);

  std::vector<Draw> draw(const BatchRequest& request) const override;
  Sample sample(const Draw& draw) const override;
  std::vector<at::Tensor> loss(NetworkOutput output, const std::map<std::string, at::Tensor>& targets) const override;
  std::vector<std::string> loss_parts() const override;
  Json scalars(const Json& summary) const override;

  // On each case's original grid. Cases that were validated before a restart, with the same weights, are not repeated.
  // At the last step it measures surface distances and writes the masks too. It is in validation.cpp.
  Json validate(const Validation& validation) const override;

 private:
  CaseAnnotation annotation_of(std::size_t index) const;
  Json validate_case(const Validation& validation, std::size_t index, MaskFile& mask) const;
  void validate_round(const Validation& validation, std::span<const std::size_t> cases, CaseMetrics& results) const;

  const std::vector<DatasetRecord> datasets_;
  const std::vector<CaseRecord> records_;
  const SegmentationPlan plan_;
  const SegmentationKeys keys_;
  const Augmentation augment_;
  const std::shared_ptr<CaseStore> cases_;
  const EncodeMask encode_mask_;
};

}  // namespace trainer
