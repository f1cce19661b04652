#include "task/segmentation/overlay.h"

#include <set>

#include "base/statistics.h"
#include "formats/scan.h"
#include "image/crop.h"
#include "image/geometry.h"
#include "image/runs.h"

namespace trainer {
namespace {

constexpr auto colours = std::to_array<Colour>({{230, 159, 0},
                                                {86, 180, 233},
                                                {0, 200, 140},
                                                {240, 228, 66},
                                                {213, 94, 0},
                                                {204, 121, 167},
                                                {60, 90, 255},
                                                {150, 230, 30},
                                                {160, 60, 230},
                                                {255, 40, 90},
                                                {0, 240, 250},
                                                {140, 100, 40}});

bool is_foreground(std::uint8_t label) { return label != 0 && label != ignored_class; }

std::int64_t fullest_slice(const Mask& truth, const Mask& prediction, const Box& within) {
  std::vector<std::int64_t> counts(static_cast<std::size_t>(truth.shape[2]));
  const auto is_marked = [&](auto i) {
    return is_foreground(truth.voxels[i]) || is_foreground(prediction.voxels[i]) ? 1 : 0;
  };
  for (const VoxelRun& run : find_runs(truth.shape, within, is_marked))
    counts[place_of(truth.shape, run.begin)[2]] += run.end - run.begin;
  return std::ranges::max_element(counts) - counts.begin();
}

// Whether a place, as fractions of each axis, is on a line that runs a few pixels outside `box`.
bool is_on_frame(const Real3& place, const Box& box, const Int3& shape, const std::array<double, 2>& pixels) {
  double outside = -INFINITY;
  for (int axis = 0; axis < 2; ++axis) {
    const auto pixel_of = [&](std::int64_t voxel) {
      return pixels.at(axis) * static_cast<double>(voxel) / static_cast<double>(shape[axis]);
    };
    const double here = pixels.at(axis) * place[axis];
    outside = std::max({outside, pixel_of(box.begin[axis]) - here, here - pixel_of(box.end[axis])});
  }
  return outside >= 5 && outside < 6;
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

// The scan and its masks within the crop, along the axes of RAS.
struct Shown {
  Image image;
  Mask truth;
  Mask prediction;
  Real3 spacing;
  Box focus;
};

// The part of `box` within `crop`, once that is cut out and turned.
Box in_turned_crop(const Box& box, const Box& crop, const Orientation& turn) {
  Box turned;
  for (int axis = 0; axis < 3; ++axis) {
    const int old = turn.source[axis];
    const auto moved = [&](std::int64_t place) {
      place = std::clamp(place, crop.begin[old], crop.end[old]);
      return turn.flipped[axis] ? crop.end[old] - place : place - crop.begin[old];
    };
    std::tie(turned.begin[axis], turned.end[axis]) = std::minmax({moved(box.begin[old]), moved(box.end[old])});
  }
  return turned;
}

Shown in_ras(const PreparedCase& prepared, const Mask& predicted, const std::optional<Box>& focus) {
  const Box box = prepared.crop.value_or(Box::whole(predicted.shape));
  const Grid grid = prepared.reoriented_grid();
  const Orientation turn = to_ras(grid);
  const VolumeView<float> first_channel(prepared.image.shape, 1, prepared.image.channel(0));
  return {.image = reorient(cropped(first_channel, Box::whole(first_channel.shape)), turn),
          .truth = reorient(prepared.truth.channels > 0 ? cropped(prepared.truth, box) : Mask(box.shape(), 1), turn),
          .prediction = reorient(cropped<std::uint8_t>(predicted, box), turn),
          .spacing = spacing_of(reorient(grid, turn)),
          .focus = in_turned_crop(focus.value_or(box), box, turn)};
}

std::string legend_name(int index, const Labeling& labeling) {
  for (const auto* targets : {&labeling.targets, &labeling.overlaps}) {
    const auto target = std::ranges::find(*targets, index, &Target::painted);
    if (target != targets->end()) return fmt::format("{} {}", labeling.values[index], target->name);
  }
  return std::to_string(labeling.values.at(index));
}

}  // namespace

Colour class_colour(int index) { return colours.at((index + colours.size() - 1) % colours.size()); }

std::string draw_overlay(const PreparedCase& prepared, const Mask& predicted, const Labeling& labeling,
                         double longer_side, const std::optional<Box>& focus) {
  const auto [image, labelled, prediction, spacing, box] = in_ras(prepared, predicted, focus);
  const Int3& shape = labelled.shape;
  const double aspect = static_cast<double>(shape[0]) * spacing[0] / (static_cast<double>(shape[1]) * spacing[1]);
  const double width = std::ceil(longer_side * std::min(aspect, 1.0));
  const double height = std::ceil(longer_side / std::max(aspect, 1.0));
  const double z =
      (static_cast<double>(fullest_slice(labelled, prediction, box)) + 0.5) / static_cast<double>(shape[2]);
  const bool is_scan = text_of(prepared.source_header) != image_2d_header;  // whose x and y both run backwards

  std::vector<Real3> places;
  std::vector<float> greys;
  for (int row = 0; row < height; ++row) {
    for (int column = 0; column < width; ++column) {
      const double down = (row + 0.5) / height;
      const double across = (column + 0.5) / width;
      places.push_back(is_scan ? Real3{1 - across, 1 - down, z} : Real3{across, down, z});
      greys.push_back(value_at<float>(image, places.back()));
    }
  }
  const double black = percentile(greys, 0.01);
  const double range = std::max(percentile(greys, 0.99) - black, 1e-6);
  Figure figure{.width = static_cast<int>(width),
                .pixels = {},
                .side_marks = is_scan && prepared.has_orientation ? "RLAP" : "",
                .legend = {}};
  std::set<int> shown;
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
    std::ranges::transform(colour, figure.pixels.emplace_back().begin(), [&](double part) {
      return static_cast<std::uint8_t>(std::lerp(grey, part, on_edge ? 1 : guess != 0 ? 0.4 : 0));
    });
    if (focus && is_on_frame(places[i], box, shape, {width, height})) figure.pixels.back().fill(255);
    if (on_edge || guess != 0) shown.insert(on_edge ? truth : guess);
  }
  for (const int index : shown) figure.legend.emplace_back(class_colour(index), legend_name(index, labeling));
  return encode_figure(figure);
}

}  // namespace trainer
