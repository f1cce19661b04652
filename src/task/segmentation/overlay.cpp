#include "task/segmentation/overlay.h"

#include "base/statistics.h"
#include "formats/scan.h"
#include "image/crop.h"
#include "image/geometry.h"

namespace trainer {
namespace {

constexpr std::array<Colour, 6> colours{
    {{230, 159, 0}, {86, 180, 233}, {0, 200, 140}, {240, 228, 66}, {213, 94, 0}, {204, 121, 167}}};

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

}  // namespace

Colour class_colour(int index) { return colours.at((index + colours.size() - 1) % colours.size()); }

std::string draw_overlay(const PreparedCase& prepared, const Mask& predicted, double longer_side) {
  const Box box = prepared.crop.value_or(Box::whole(predicted.shape));
  const Mask labelled = prepared.truth.channels > 0 ? cropped(prepared.truth, box) : Mask(box.shape(), 1);
  const Mask prediction = cropped<std::uint8_t>(predicted, box);
  const Grid grid = prepared.reoriented_grid();
  const Int3& shape = labelled.shape;
  const Real3 spacing = spacing_of(grid);
  const double aspect = static_cast<double>(shape[0]) * spacing[0] / (static_cast<double>(shape[1]) * spacing[1]);
  const double width = std::ceil(longer_side * std::min(aspect, 1.0));
  const double height = std::ceil(longer_side / std::max(aspect, 1.0));
  const double z = (static_cast<double>(fullest_slice(labelled, prediction)) + 0.5) / static_cast<double>(shape[2]);
  const bool y_runs_up = text_of(prepared.source_header) != image_2d_header && grid.affine[1][1] > 0;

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
    const std::uint8_t guess = value_at<std::uint8_t>(prediction, places[i]);
    const bool on_edge = is_foreground(truth) && std::ranges::any_of(std::array{-2.0, 2.0}, [&](double by) {
                           return value_at<std::uint8_t>(labelled, {x + (by / width), y, z}) != truth ||
                                  value_at<std::uint8_t>(labelled, {x, y + (by / height), z}) != truth;
                         });
    const double grey = std::isfinite(greys[i]) ? 255 * std::clamp((greys[i] - black) / range, 0.0, 1.0) : 0;
    const Colour colour = class_colour(on_edge ? truth : guess);
    for (const double part : colour)
      pixels.push_back(static_cast<std::uint8_t>(std::lerp(grey, part, on_edge ? 1 : guess != 0 ? 0.4 : 0)));
  }
  return encode_rgb(static_cast<int>(width), pixels);
}

}  // namespace trainer
