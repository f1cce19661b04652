#include "task/segmentation/presenter.h"

#include <fmt/ranges.h>

#include "dataset/label_map.h"
#include "dataset/layouts/named_labels.h"
#include "system/text.h"
#include "task/segmentation/diagnosis.h"
#include "task/segmentation/gallery.h"
#include "task/segmentation/metrics.h"
#include "task/segmentation/planning.h"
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

RunDescription describe_segmentation(const Manifest& manifest) {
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

std::string describe_mask_cases(const CheckedRun& run) {
  return describe_structures(run.cases, run.manifest, segmentation_plan(run.manifest.plan).labeling);
}

}  // namespace

Presenter segmentation_presenter() {
  return {.describe = describe_segmentation,
          .format_summary = format_mask_summary,
          .diagnose = diagnose_masks,
          .describe_cases = describe_mask_cases,
          .find_unusual_cases = find_unusual_masks,
          .draw_previews = preview_masks,
          .galleries = overlay_galleries};
}

}  // namespace trainer
