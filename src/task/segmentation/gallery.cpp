#include "task/segmentation/gallery.h"

#include "checkpoint/run_results.h"
#include "dataset/prepare.h"
#include "formats/scan.h"
#include "task/segmentation/overlay.h"
#include "task/segmentation/planning.h"
#include "telemetry/json_lines.h"

namespace trainer {
namespace {

fs::path find_prepared(const RunFolder& folder, const Manifest& manifest, const CaseRecord& record) {
  // The manifest's paths may be those of a container.
  const fs::path beside = prepared_path(folder.default_cache(), manifest, record);
  return is_present(beside) ? beside : prepared_path(manifest.cache(), manifest, record);
}

Mask read_prediction(const RunFolder& folder, const CaseRecord& record, const PreparedCase& prepared,
                     const Labeling& labeling) {
  const bool is_2d = text_of(prepared.source_header) == image_2d_header;
  const fs::path path = folder.validation() / (record.name + (is_2d ? ".png" : ".nii.gz"));
  const Image values = read_scan(path, Reading::labels).image;
  if (values.shape != prepared.source_grid.shape || values.channels != 1)
    throw BadFile(path, "is not this case's mask.");
  Mask mask(values.shape, 1);
  std::ranges::transform(values.voxels, mask.voxels.begin(), [&](float value) {
    return (std::ranges::find(labeling.values, static_cast<int>(value)) - labeling.values.begin()) %
           std::ssize(labeling.values);
  });
  return reorient(std::move(mask), prepared.reorientation());
}

}  // namespace

Gallery overlay_gallery(const RunFolder& folder, const Manifest& manifest) {
  constexpr std::size_t cases_at_each_end = 3;
  Gallery gallery{.title = "The best and worst validation cases", .note = "They appear after the final validation."};
  const auto summary = present_summary(folder);
  if (!summary) return gallery;
  gallery.note = "The prediction is filled in, and the ground truth is outlined.";
  const std::map<std::string, Json> cases = summary->value("cases", Json::object());
  std::vector<std::pair<double, const CaseRecord*>> ranked;
  for (const CaseRecord& record : manifest.cases) {
    if (!cases.contains(record.name)) continue;
    if (const auto dice = number_in(cases.at(record.name), "mean_dice")) ranked.emplace_back(*dice, &record);
  }
  std::ranges::stable_sort(ranked, std::greater(), [](const auto& entry) { return entry.first; });
  for (std::size_t i = 0; i < ranked.size(); ++i) {
    if (i >= cases_at_each_end && i + cases_at_each_end < ranked.size()) continue;
    const auto& [dice, record] = ranked[i];
    Gallery::Figure& figure = gallery.figures.emplace_back();
    figure.caption = {fmt::format("No. {} of {}, Dice {:.3f}", i + 1, ranked.size(), dice), record->name};
    try {
      const fs::path path = find_prepared(folder, manifest, *record);
      const PreparedCase prepared = read_prepared_case(MappedFile(path), path, Verify::always);
      gallery.sources.push_back(path);
      const Labeling labeling = segmentation_plan(manifest.plan).labeling;
      figure.png = draw_overlay(prepared, read_prediction(folder, *record, prepared, labeling), labeling, 320);
    } catch (const Error& error) {
      figure.failure = error.what();
    }
  }
  return gallery;
}

}  // namespace trainer
