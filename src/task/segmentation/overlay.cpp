#include "task/segmentation/overlay.h"

#include "base/statistics.h"
#include "dataset/prepare.h"
#include "formats/scan.h"
#include "image/crop.h"
#include "image/geometry.h"
#include "task/segmentation/planning.h"
#include "telemetry/json_lines.h"

namespace trainer {
namespace {

constexpr double longer_side = 320;

using Colour = std::array<double, 3>;
constexpr std::array<Colour, 6> colours{
    {{230, 159, 0}, {86, 180, 233}, {0, 200, 140}, {240, 228, 66}, {213, 94, 0}, {204, 121, 167}}};

PreparedCase open_prepared(const RunFolder& folder, const Manifest& manifest, const CaseRecord& record) {
  // The manifest's paths may be those of a container.
  const fs::path beside = prepared_path(folder.default_cache(), manifest, record);
  const fs::path path = is_present(beside) ? beside : prepared_path(manifest.cache(), manifest, record);
  return read_prepared_case(MappedFile(path), path, Verify::always);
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
  return reorient(std::move(mask), to_ras(prepared.source_grid));
}

bool is_foreground(std::uint8_t label) { return label != 0 && label != ignored_class; }

std::int64_t fullest_slice(const VolumeView<std::uint8_t>& truth, const Mask& prediction) {
  const std::int64_t area = truth.shape[0] * truth.shape[1];
  std::vector<std::int64_t> counts(static_cast<std::size_t>(truth.shape[2]));
  for (std::size_t i = 0; i < truth.voxels.size(); ++i) {
    counts[i / area] += is_foreground(truth.voxels[i]) || is_foreground(prediction.voxels[i]) ? 1 : 0;
  }
  return std::ranges::max_element(counts) - counts.begin();
}

// The voxel at these fractions of each axis, so that volumes on different grids line up.
template <class T>
T value_at(const VolumeView<T>& volume, const Real3& place) {
  std::int64_t offset = 0;
  for (const int axis : {2, 1, 0}) {
    const auto index = static_cast<std::int64_t>(place[axis] * static_cast<double>(volume.shape[axis]));
    offset = (offset * volume.shape[axis]) + std::clamp<std::int64_t>(index, 0, volume.shape[axis] - 1);
  }
  return volume.voxels[offset];
}

// A PNG of the slice that has the most foreground. Throws Error if the prepared case or the mask is gone or damaged.
std::string draw_overlay(const RunFolder& folder, const Manifest& manifest, const CaseRecord& record) {
  const PreparedCase prepared = open_prepared(folder, manifest, record);
  const Box box = prepared.crop.value_or(Box::whole(prepared.truth.shape));
  const Mask labelled = cropped(prepared.truth, box);
  const Mask prediction =
      cropped<std::uint8_t>(read_prediction(folder, record, prepared, segmentation_plan(manifest.plan).labeling), box);
  const Int3& shape = labelled.shape;
  const Real3 spacing = spacing_of(reorient(prepared.source_grid, to_ras(prepared.source_grid)));
  const double aspect = static_cast<double>(shape[0]) * spacing[0] / (static_cast<double>(shape[1]) * spacing[1]);
  const double width = std::ceil(longer_side * std::min(aspect, 1.0));
  const double height = std::ceil(longer_side / std::max(aspect, 1.0));
  const double z = (static_cast<double>(fullest_slice(labelled, prediction)) + 0.5) / static_cast<double>(shape[2]);
  const bool y_runs_up = manifest.plan.preprocessing.dimensions == 3;

  std::vector<Real3> places;
  std::vector<float> greys;
  for (int row = 0; row < height; ++row) {
    for (int column = 0; column < width; ++column) {
      const double down = (row + 0.5) / height;
      greys.push_back(
          value_at(prepared.image, places.emplace_back(Real3{(column + 0.5) / width, y_runs_up ? 1 - down : down, z})));
    }
  }
  const double black = percentile(greys, 0.01);
  const double range = std::max(percentile(greys, 0.99) - black, 1e-6);
  std::vector<std::uint8_t> pixels;
  for (std::size_t i = 0; i < places.size(); ++i) {
    const auto [x, y, ignored] = places[i];
    const std::uint8_t truth = value_at<std::uint8_t>(labelled, places[i]);
    const std::uint8_t predicted = value_at<std::uint8_t>(prediction, places[i]);
    const bool on_edge = is_foreground(truth) && std::ranges::any_of(std::array{-2.0, 2.0}, [&](double by) {
                           return value_at<std::uint8_t>(labelled, {x + (by / width), y, z}) != truth ||
                                  value_at<std::uint8_t>(labelled, {x, y + (by / height), z}) != truth;
                         });
    const double grey = std::isfinite(greys[i]) ? 255 * std::clamp((greys[i] - black) / range, 0.0, 1.0) : 0;
    const Colour& colour = colours[((on_edge ? truth : predicted) + colours.size() - 1) % colours.size()];
    for (const double part : colour)
      pixels.push_back(static_cast<std::uint8_t>(std::lerp(grey, part, on_edge ? 1 : predicted != 0 ? 0.4 : 0)));
  }
  return encode_rgb(static_cast<int>(width), pixels);
}

}  // namespace

Gallery overlay_gallery(const RunFolder& folder, const Manifest& manifest) {
  constexpr std::size_t cases_at_each_end = 3;
  Gallery gallery{.title = "The best and worst validation cases", .note = "They appear after the final validation."};
  if (!is_present(folder.summary())) return gallery;
  gallery.note = "The prediction is filled in, and the ground truth is outlined.";
  const std::map<std::string, Json> cases = read_json(folder.summary()).value("cases", Json::object());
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
      figure.png = draw_overlay(folder, manifest, *record);
    } catch (const Error& error) {
      figure.failure = error.what();
    }
  }
  return gallery;
}

}  // namespace trainer
