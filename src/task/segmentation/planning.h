#pragma once

#include "config/labeling.h"
#include "dataset/splitting/split.h"
#include "plan/slices.h"
#include "task/task.h"

namespace trainer {

// Its keys besides those of PreprocessingKeys, PatchKeys and Augmentation.
struct SegmentationKeys {
  void bind(KeyBinder& key);
  void check(const ConfigValues& values) const;

  Auto<Weighting> weighting;
  double foreground_fraction = 1.0 / 3;
  Auto<bool> batch_dice;

  // The classification head:
  HeadType head = HeadType::none;
  double head_weight = 0.5;
  std::optional<std::string> class_field;
  std::vector<std::string> within{"all"};

  // Validation:
  Auto<std::vector<std::string>> largest_component;  // `auto` stays, and lets validation choose
  double tolerance = 1;
  Auto<std::int64_t> pseudo_dice_patches;
  Auto<std::int64_t> pseudo_dice_every;
};

// Its `patch` and `mirror_axes` are along the network's axes; see plan/slices.h.
struct SegmentationPlan : Plan {
  Int3 patch_in_scan() const { return to_scan_axes(patch, preprocessing.slice_axis); }

  // Each channel's value outside the scan. If it is empty, all are 0.
  std::vector<float> padding() const;

  Labeling labeling;
};

inline SegmentationPlan segmentation_plan(const Plan& plan) { return {plan, plan.part<Labeling>("labeling")}; }

std::vector<std::string> output_names(const Labeling& labeling);

NetworkIo segmentation_io(const SegmentationPlan& plan);

// As Task::plan, by nnU-Net's rules. A CPU gets a smaller and shorter recipe than a GPU.
Choices plan_segmentation(const Planning& planning, Manifest& manifest);

}  // namespace trainer
