#include "formats/labels.h"

#include <algorithm>
#include <cmath>

#include "system/text.h"

namespace trainer {
namespace {

std::uint16_t to_label(float value, const fs::path& path) {
  const float nearest = value + 0.5F;
  const int whole = nearest >= 0 && nearest < largest_label + 1 ? static_cast<int>(nearest) : -1;
  if (whole < 0 || std::abs(value - static_cast<float>(whole)) > 0.1F) {
    throw BadFile(path,
                  "has the value {}, but labels are whole numbers from 0 to {}. Is it a mask, and was it "
                  "resampled with nearest neighbours?",
                  value, largest_label);
  }
  return static_cast<std::uint16_t>(whole);
}

// Many programs save a grey mask as RGB.
void drop_equal_channels(Image& image) {
  for (std::int64_t c = 1; c < image.channels; ++c) {
    if (!std::ranges::equal(image.channel(c), image.channel(0))) return;
  }
  image.voxels.resize(image.channel(0).size());
  image.channels = 1;
}

// The label of each (layer, value).
std::map<std::pair<int, int>, int> number_segments(const Scan& scan, const LabelNames& names, const fs::path& path) {
  std::map<std::pair<int, int>, int> labels;
  std::map<int, std::string> owners;
  const auto is_known = [&](const auto& segment) { return names.contains(lower_case(segment.second)); };
  const bool by_name = std::ranges::any_of(scan.segments, is_known);
  for (const auto& segment : scan.segments) {
    const auto& [place, name] = segment;
    if (by_name && !is_known(segment)) {
      throw BadFile(path, "its segment \"{}\" is not a label of the dataset. Rename it, or add the label.", name);
    }
    const int label = labels[place] = by_name ? names.at(lower_case(name)) : place.second;
    if (const auto [owner, fresh] = owners.emplace(label, name); !fresh && !by_name) {
      throw BadFile(path, "its segments \"{}\" and \"{}\" both have the value {}. Name them as the dataset's labels.",
                    owner->second, name, label);
    }
  }
  return labels;
}

void merge_layers(const Scan& scan, const LabelNames& names, const fs::path& path, LabelScan& result) {
  const auto labels = number_segments(scan, names, path);
  for (const auto& [place, label] : labels) result.segments[label] = scan.segments.at(place);
  Labels& merged = result.labels;
  for (int layer = 0; layer < scan.image.channels; ++layer) {
    const auto values = scan.image.channel(layer);
    for (std::size_t i = 0; i < values.size(); ++i) {
      const int value = to_label(values[i], path);
      if (value == 0) continue;
      const auto found = labels.find({layer, value});
      if (found == labels.end())
        throw BadFile(path, "has the value {}, which belongs to no segment. Save it again.", value);
      if (merged.voxels[i] != 0 && merged.voxels[i] != found->second) {
        throw BadFile(path, "its segment \"{}\" overlaps another, but a voxel has one label. Export it as a label map.",
                      scan.segments.at(found->first));
      }
      merged.voxels[i] = static_cast<std::uint16_t>(found->second);
    }
  }
}

}  // namespace

LabelScan read_labels(const fs::path& path, const LabelNames& names) {
  Scan scan = read_scan(path, Reading::labels);
  if (scan.is_lossy_2d_image) throw BadFile(path, "is a JPEG, whose compression alters labels. Save the mask as PNG.");
  if (scan.header == image_2d_header) drop_equal_channels(scan.image);
  LabelScan result{.grid = scan.grid,
                   .labels = Labels(scan.grid.shape, 1),
                   .warnings = scan.warnings,
                   .parts = scan.parts,
                   .segments = {}};
  if (!scan.segments.empty()) {
    merge_layers(scan, names, path, result);
  } else if (scan.image.channels == 1) {
    std::ranges::transform(scan.image.voxels, result.labels.voxels.begin(),
                           [&](float value) { return to_label(value, path); });
  } else {
    throw BadFile(path, "has {} channels, but a label file has one. Store one label number in each voxel.",
                  scan.image.channels);
  }
  return result;
}

}  // namespace trainer
