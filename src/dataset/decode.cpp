#include "dataset/decode.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/checksum.h"
#include "base/random.h"
#include "cache/prepared_case.h"
#include "cache/shared_write.h"
#include "formats/scan.h"
#include "image/geometry.h"
#include "image/intensity.h"
#include "image/resample.h"

namespace trainer {
namespace {

constexpr std::size_t quantile_count = 1000;
constexpr std::int64_t most_foreground_points = 10'000;  // for each class

// In the canonical orientation.
struct Decoded {
  Grid source_grid;
  Grid grid;
  std::string header;
  Image image;
  Mask mask;
  std::vector<std::string> warnings;
};

LabelScan read_canonical_labels(const fs::path& path) {
  LabelScan scan = read_labels(path);
  const Orientation orientation = to_canonical(scan.grid);
  scan.labels = reorient(std::move(scan.labels), orientation);
  scan.grid = reorient(scan.grid, orientation);
  return scan;
}

void require_same_grid(const fs::path& path, const Grid& grid, const fs::path& other_path, const Grid& other) {
  if (same_grid(grid, other)) return;
  throw BadFile(path, "lies on another grid than {}: {}, against {}. Resample it to that grid, or mend its header.",
                other_path, describe(grid), describe(other));
}

Mask to_classes(const Labels& labels, const std::vector<ClassLabel>& classes, const fs::path& path) {
  std::vector<int> class_of(largest_label + 1, -1);
  std::vector<int> values;
  for (const ClassLabel& label : classes) {
    class_of[label.value] = static_cast<int>(values.size());
    values.push_back(label.value);
  }
  Mask mask(labels.shape, 1);
  std::ranges::transform(labels.voxels, mask.voxels.begin(), [&](std::uint16_t value) {
    if (class_of[value] < 0) {
      throw BadFile(path, "{} voxels have label {}, but dataset.json lists {}. Add the label there, or mend the mask.",
                    std::ranges::count(labels.voxels, value), value, fmt::join(values, ", "));
    }
    return static_cast<std::uint8_t>(class_of[value]);
  });
  return mask;
}

Decoded decode(const fs::path& image, const fs::path& label, std::int64_t channels,
               const std::vector<ClassLabel>& classes) {
  Scan scan = read_scan(image);
  if (scan.image.channels != channels) {
    throw BadFile(image,
                  "has {} channels, but the dataset's scans have {}. Store one for each modality, along the "
                  "fourth axis.",
                  scan.image.channels, channels);
  }
  const Orientation orientation = to_canonical(scan.grid);
  Decoded decoded{.source_grid = scan.grid,
                  .grid = reorient(scan.grid, orientation),
                  .header = scan.header,
                  .image = reorient(std::move(scan.image), orientation),
                  .mask = {},
                  .warnings = scan.warnings};
  if (label.empty()) return decoded;
  const LabelScan labels = read_canonical_labels(label);
  require_same_grid(label, labels.grid, image, decoded.grid);
  decoded.mask = to_classes(labels.labels, classes, label);
  decoded.warnings.insert(decoded.warnings.end(), labels.warnings.begin(), labels.warnings.end());
  return decoded;
}

std::string checksum_of(const Decoded& decoded) {
  return checksum(std::array{bytes_of(decoded.header), bytes_of(decoded.image.voxels), bytes_of(decoded.mask.voxels)});
}

std::vector<float> foreground_quantiles(std::span<const float> values, const Mask& mask) {
  std::vector<float> foreground;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (mask.voxels[i] != 0) foreground.push_back(values[i]);
  }
  std::ranges::sort(foreground);
  std::vector<float> quantiles(foreground.empty() ? 0 : quantile_count);
  for (std::size_t i = 0; i < quantiles.size(); ++i) {
    quantiles[i] = foreground[((2 * i) + 1) * foreground.size() / (2 * quantile_count)];
  }
  return quantiles;
}

// An even draw from each class that the mask has (reservoir sampling).
std::vector<std::vector<std::int64_t>> pick_foreground(const Mask& mask) {
  std::vector<std::vector<std::int64_t>> points(most_classes);
  std::array<std::int64_t, most_classes> seen{};
  Random random(Key(0).with("foreground"));
  for (std::int64_t offset = 0; offset < std::ssize(mask.voxels); ++offset) {
    const std::uint8_t label = mask.voxels[offset];
    if (label == 0) continue;
    if (++seen[label] <= most_foreground_points) {
      points[label].push_back(offset);
    } else if (const auto place = random.below(seen[label]); place < most_foreground_points) {
      points[label][place] = offset;
    }
  }
  std::erase_if(points, [](const auto& offsets) { return offsets.empty(); });
  return points;
}

}  // namespace

Survey survey_case(const SurveyJob& job) {
  const Decoded decoded = decode(job.image, job.label, job.channels, job.classes);
  Survey survey{.checksum = checksum_of(decoded),
                .shape = decoded.grid.shape,
                .spacing = spacing_of(decoded.grid),
                .quantiles = {},
                .classes = {},
                .warnings = decoded.warnings};
  std::array<bool, most_classes> present{};
  for (const std::uint8_t label : decoded.mask.voxels) present[label] = true;
  for (int label = 1; label < std::ssize(present); ++label) {
    if (present[label]) survey.classes.push_back(label);
  }
  for (std::int64_t c = 0; job.with_quantiles && c < job.channels; ++c) {
    survey.quantiles.push_back(foreground_quantiles(decoded.image.channel(c), decoded.mask));
  }
  return survey;
}

void require_plausible_spacing(const fs::path& image, const Int3& shape, const Real3& spacing,
                               const Preprocessing& plan) {
  constexpr double largest_factor = 30;
  const Int3 planned = shape_at_spacing(shape, spacing, plan.spacing);
  const double factor =
      std::cbrt(spacing[0] / plan.spacing[0] * spacing[1] / plan.spacing[1] * spacing[2] / plan.spacing[2]);
  if (product(planned) <= most_voxels / std::ssize(plan.channels) && std::max(factor, 1 / factor) <= largest_factor)
    return;
  throw BadFile(image,
                "has {} voxels of {:.4g} mm, which would become {} at the planned {:.4g} mm. Check the spacing and its "
                "unit in the header, and data.spacing.",
                fmt::join(shape, "x"), fmt::join(spacing, "x"), fmt::join(planned, "x"), fmt::join(plan.spacing, "x"));
}

std::vector<std::string> prepare_case(const PrepareJob& job) {
  const Preprocessing& plan = job.preprocessing;
  Decoded decoded = decode(job.image, job.label, std::ssize(plan.channels), plan.classes);
  if (!job.checksum.empty() && checksum_of(decoded) != job.checksum) {
    throw BadFile(job.image, "it or its label has changed since the run started. Put the original back.");
  }
  const Real3 spacing = spacing_of(decoded.grid);
  const Int3 shape = shape_at_spacing(decoded.grid.shape, spacing, plan.spacing);
  require_plausible_spacing(job.image, decoded.grid.shape, spacing, plan);
  for (std::int64_t c = 0; c < decoded.image.channels; ++c) normalize(decoded.image.channel(c), plan.channels[c]);
  const Interpolations methods = sparing_coarse_axis(Interpolation::cubic, spacing, plan.spacing);
  const Image image = resample(std::move(decoded.image), shape, methods);
  const Mask label = job.label.empty() ? Mask() : resample(decoded.mask, shape, methods);
  const auto foreground = pick_foreground(label);
  try {
    write_prepared_case(job.destination, {.image = image,
                                          .source_grid = decoded.source_grid,
                                          .source_header = bytes_of(decoded.header),
                                          .label = label,
                                          .truth = decoded.mask,
                                          .foreground = {foreground.begin(), foreground.end()},
                                          .owner = {}});
  } catch (const IoError& error) {
    throw cache_error(error);
  }
  return decoded.warnings;
}

Overlaps compare_masks(const CompareJob& job) {
  const LabelScan truth = read_canonical_labels(job.truth);
  const LabelScan prediction = read_canonical_labels(job.prediction);
  require_same_grid(job.prediction, prediction.grid, job.truth, truth.grid);
  return count_overlaps<std::uint16_t>(truth.labels.voxels, prediction.labels.voxels);
}

}  // namespace trainer
