#include "task/segmentation/gallery.h"

#include <ranges>

#include "checkpoint/run_results.h"
#include "dataset/prepare.h"
#include "formats/scan.h"
#include "image/geometry.h"
#include "image/lesions.h"
#include "image/mask_metrics.h"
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

constexpr double figure_side = 320;

// A finished run's validation cases.
class Galleries {
 public:
  Galleries(const RunFolder& folder, const Manifest& manifest, Json summary)
      : folder_(folder), manifest_(manifest), summary_(std::move(summary)) {}

  Gallery best_and_worst() const {
    constexpr std::size_t cases_at_each_end = 3;
    Gallery gallery{.title = best_and_worst_title, .note = colours_note, .figures = {}, .sources = {}};
    const auto ranked = rank([](const Json& result) { return number_in(result, "mean_dice"); });
    for (std::size_t i = 0; i < ranked.size(); ++i) {
      if (i >= cases_at_each_end && i + cases_at_each_end < ranked.size()) continue;
      const auto& [dice, record] = ranked[i];
      Gallery::Figure& figure = gallery.figures.emplace_back();
      figure.caption = {fmt::format("No. {} of {}, Dice {:.3f}", i + 1, ranked.size(), dice), record->name};
      try {
        const auto [prepared, mask] = open(*record, gallery);
        figure.png = draw_overlay(prepared, mask, labeling_, figure_side);
      } catch (const Error& error) {
        figure.failure = error.what();
      }
    }
    return gallery;
  }

  // `kind` is "missed" or "false". The largest of all lie in the cases whose own largest are.
  Gallery largest_lesions(const std::string& kind, std::vector<Component> LesionMatch::* of_kind) const {
    constexpr std::size_t most_shown = 6;
    Gallery gallery{
        .title = fmt::format("The largest {} lesions", kind), .note = colours_note, .figures = {}, .sources = {}};
    const auto largest_in = [&](const Json& result, std::size_t target) -> std::optional<double> {
      const auto lesions = Json::json_pointer("/classes") / metrics_key(labeling_, target) / "lesions";
      if (!summary_.contains(lesions) || !result.contains(lesions)) return std::nullopt;
      return number_in(result.at(lesions), ("largest_" + kind).c_str());
    };
    const auto ranked = rank([&](const Json& result) {
      std::optional<double> largest;
      for (std::size_t target = 0; target < labeling_.targets.size(); ++target)
        largest = std::max(largest, largest_in(result, target));
      return largest;
    });
    std::multimap<double, Gallery::Figure, std::greater<>> shown;
    for (const auto& [largest, record] : ranked | std::views::take(most_shown)) {
      try {
        const auto [prepared, mask] = open(*record, gallery);
        const double voxel = voxel_volume(prepared.source_grid.affine);
        const MaskRuns runs(prepared.truth, mask);
        for (std::size_t index = 0; const Target& target : labeling_.targets) {
          if (!largest_in(cases_.at(record->name), index++)) continue;
          std::vector<Component> lesions = match_lesions(runs, ClassSet(target.classes), voxel).*of_kind;
          std::ranges::stable_sort(lesions, std::greater(), &Component::voxels);
          for (const Component& lesion : lesions) {
            const double volume = static_cast<double>(lesion.voxels) * voxel;
            if (std::distance(shown.begin(), shown.upper_bound(volume)) >= std::ptrdiff_t{most_shown}) break;
            const std::string size =
                mask.shape[2] == 1 ? fmt::format("{} pixels", lesion.voxels) : fmt::format("{:.0f} mm³", volume);
            shown.insert({volume,
                          {.png = draw_overlay(prepared, mask, labeling_, figure_side, lesion.box),
                           .failure = "",
                           .caption = {fmt::format("{}, {}", target.name, size), record->name}}});
          }
        }
      } catch (const Error& error) {
        shown.insert({largest, {.png = "", .failure = error.what(), .caption = {record->name}}});
      }
    }
    std::ranges::move(shown | std::views::values | std::views::take(most_shown), std::back_inserter(gallery.figures));
    return gallery;
  }

  static constexpr const char* best_and_worst_title = "The best and worst validation cases";

 private:
  static constexpr const char* colours_note = "The prediction is filled in, and the ground truth is outlined.";

  // The cases that have a value, the highest first.
  std::vector<std::pair<double, const CaseRecord*>> rank(
      const std::function<std::optional<double>(const Json& result)>& value_of) const {
    std::vector<std::pair<double, const CaseRecord*>> ranked;
    for (const CaseRecord& record : manifest_.cases) {
      if (!cases_.contains(record.name)) continue;
      if (const auto value = value_of(cases_.at(record.name))) ranked.emplace_back(*value, &record);
    }
    std::ranges::stable_sort(ranked, std::greater(), [](const auto& entry) { return entry.first; });
    return ranked;
  }

  std::pair<PreparedCase, Mask> open(const CaseRecord& record, Gallery& gallery) const {
    const fs::path path = find_prepared(folder_, manifest_, record);
    PreparedCase prepared = read_prepared_case(MappedFile(path), path, Verify::always);
    gallery.sources.push_back(path);
    Mask mask = read_prediction(folder_, record, prepared, labeling_);
    return {std::move(prepared), std::move(mask)};
  }

  const RunFolder& folder_;
  const Manifest& manifest_;
  const Json summary_;
  const std::map<std::string, Json> cases_ = summary_.value("cases", Json::object());
  const Labeling labeling_ = segmentation_plan(manifest_.plan).labeling;
};

}  // namespace

std::vector<Gallery> overlay_galleries(const RunFolder& folder, const Manifest& manifest) {
  auto summary = present_summary(folder);
  if (!summary) {
    return {{.title = Galleries::best_and_worst_title,
             .note = "They appear after the final validation.",
             .figures = {},
             .sources = {}}};
  }
  const Galleries galleries(folder, manifest, std::move(*summary));
  std::vector all{galleries.best_and_worst(), galleries.largest_lesions("missed", &LesionMatch::missed),
                  galleries.largest_lesions("false", &LesionMatch::false_positives)};
  std::erase_if(all, [](const Gallery& gallery) { return gallery.figures.empty(); });
  return all;
}

}  // namespace trainer
