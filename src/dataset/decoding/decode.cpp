#include "dataset/decoding/decode.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/checksum.h"
#include "base/random.h"
#include "base/read_file.h"
#include "cache/prepared_case.h"
#include "cache/shared_write.h"
#include "dataset/decoding/case_files.h"
#include "dataset/decoding/mask_classes.h"
#include "image/components.h"
#include "image/crop.h"
#include "image/geometry.h"
#include "image/intensity.h"
#include "image/resample.h"
#include "image/thumbnail.h"

namespace trainer {
namespace {

constexpr std::size_t quantile_count = 1000;
constexpr std::int64_t most_foreground_points = 10'000;  // for each class

constexpr std::int64_t most_intensities = 1'000'000;  // that are sorted for the quantiles

std::string checksum_of(const DecodedCase& decoded) {
  const LabelScan& mask = decoded.mask;
  std::string meaning = decoded.is_regridded ? "regridded" : "";  // what the header and the values do not say
  std::map<int, std::string> names = mask.own_names;
  names.insert(mask.segments.begin(), mask.segments.end());
  if (mask.goes_by_name) meaning += to_lossy_line(names);
  if (!mask.overlaps.empty()) meaning += to_line(mask.overlaps);
  return checksum(std::array{bytes_of(decoded.header), bytes_of(decoded.image.voxels), bytes_of(mask.labels.voxels),
                             bytes_of(meaning)});
}

// Blank slices and tiles are common, and are no copies of each other.
template <class T>
std::string checksum_unless_blank(const std::vector<T>& values) {
  return std::ranges::adjacent_find(values, std::not_equal_to()) == values.end()
             ? ""
             : checksum(std::array{bytes_of(values)});
}

// Each overlap's voxels then count for all its members, and lie where the last of them does.
void count_labels(LabelScan& mask, Fingerprint& fingerprint) {
  fingerprint.values = count_values(mask.labels);
  if (mask.overlaps.empty()) return;
  std::vector<std::uint16_t> shown(largest_label + 1);
  std::iota(shown.begin(), shown.end(), 0);
  for (const auto& [value, members] : mask.overlaps) {
    const auto found = fingerprint.values.extract(value);
    if (!found) continue;
    fingerprint.overlaps.insert(members);
    for (const int member : members) fingerprint.values[member] += found.mapped();
    shown[value] = static_cast<std::uint16_t>(members.back());
  }
  for (std::uint16_t& value : mask.labels.voxels) value = shown[value];
}

void measure_components_and_intensities(const DecodedCase& decoded, Fingerprint& fingerprint) {
  const Labels& labels = decoded.mask.labels;
  if (fingerprint.values.size() > most_classes) return;  // it is no mask, and is refused
  for (const auto& [value, voxels] : smallest_components(labels))
    fingerprint.geometry.at(value).least_volume = static_cast<double>(voxels) * voxel_volume(decoded.grid.affine);
  std::vector<std::pair<double, double>> sums(largest_label + 1);
  for (std::size_t i = 0; i < labels.voxels.size(); ++i) {
    if (labels.voxels[i] == 0) continue;
    sums[labels.voxels[i]].first += decoded.image.voxels[i];
    sums[labels.voxels[i]].second += 1;
  }
  for (auto& [value, geometry] : fingerprint.geometry)
    geometry.intensity = sums[value].first / std::max(sums[value].second, 1.0);
}

// Of every `stride`th voxel whose label `counts`.
std::vector<float> foreground_quantiles(std::span<const float> values, const Labels& labels,
                                        const std::vector<bool>& counts, std::int64_t stride) {
  std::vector<float> foreground;
  for (std::int64_t i = 0, seen = 0; i < std::ssize(values); ++i) {
    if (counts[labels.voxels[i]] && seen++ % stride == 0) foreground.push_back(values[i]);
  }
  std::ranges::sort(foreground);
  std::vector<float> quantiles(foreground.empty() ? 0 : quantile_count);
  for (std::size_t i = 0; i < quantiles.size(); ++i) {
    quantiles[i] = foreground[((2 * i) + 1) * foreground.size() / (2 * quantile_count)];
  }
  return quantiles;
}

// A uniform sample of voxels from a stream of them (reservoir sampling).
class Reservoir {
 public:
  void offer(std::int64_t offset, Random& random) {
    if (++seen_ <= most_foreground_points) {
      kept_.push_back(offset);
    } else if (const auto place = random.below(seen_); place < most_foreground_points) {
      kept_[place] = offset;
    }
  }

  std::span<const std::int64_t> kept() const { return kept_; }

 private:
  std::vector<std::int64_t> kept_;
  std::int64_t seen_ = 0;
};

// One for each class; that of the background holds any annotated voxels, if some are ignored.
std::vector<Reservoir> pick_points(const Mask& mask) {
  std::vector<Reservoir> points(most_classes);
  const bool with_ignored = std::ranges::count(mask.voxels, ignored_class) > 0;
  Random random(Key(0).with("foreground"));
  for (std::int64_t offset = 0; offset < std::ssize(mask.voxels); ++offset) {
    const std::uint8_t label = mask.voxels[offset];
    if (label == ignored_class) continue;
    if (label != 0) points[label].offer(offset, random);
    if (with_ignored) points[0].offer(offset, random);
  }
  return points;
}

Fingerprint fingerprint_bitmap(const fs::path& path) {
  const std::string file = read_file(path, largest_2d_image_file);
  const Bitmap bitmap = decode_bitmap(bytes_of(file), path);
  const std::string of_pixels =
      std::visit([](const auto& values) { return checksum_unless_blank(values); }, bitmap.values);
  return {.checksum = checksum(file),
          .image_checksum = of_pixels,
          .shape = {bitmap.width, bitmap.height, 1},
          .is_picture = true};
}

// A CT's window then comes from all voxels but the padding outside its field of view.
Fingerprint with_intensities_of_whole_scan(Fingerprint fingerprint, const DecodedCase& decoded) {
  constexpr float air = -1024;
  Labels measured(decoded.image.shape, 1);
  for (std::int64_t c = 0; c < decoded.image.channels; ++c) {
    const auto values = decoded.image.channel(c);
    std::ranges::transform(values, measured.voxels.begin(), [](float value) { return value >= air ? 1 : 0; });
    fingerprint.lowest.push_back(std::ranges::min(values));
    fingerprint.quantiles.push_back(
        foreground_quantiles(values, measured, {false, true}, 1 + (std::ssize(values) / most_intensities)));
  }
  return fingerprint;
}

// One dataset can have both greyscale and colour images.
void fit_2d_channels(Image& image, std::int64_t channels) {
  if (image.channels == 3 && channels == 1) image = to_grey(image);
  if (image.channels != 1 || channels != 3) return;
  const Image grey = std::exchange(image, Image(image.shape, channels));
  for (std::int64_t c = 0; c < channels; ++c) std::ranges::copy(grey.voxels, image.channel(c).begin());
}

std::vector<ChannelTraits> traits_of(const DecodedCase& decoded) {
  std::vector<ChannelTraits> channels = measure_channels(decoded.image);
  for (std::size_t c = 0; c < channels.size(); ++c) {
    channels[c].modality = decoded.origins[c].modality;
    channels[c].units = decoded.origins[c].units.name;
  }
  return channels;
}

// Where a model does not record its units, its window or its input profile shows them.
bool expects_suv(const PrepareJob& job, std::size_t index) {
  const Preprocessing& plan = job.preprocessing;
  const ChannelPlan& channel = plan.channels[index];
  if (!channel.units.empty()) return channel.units == "SUV";
  if (channel.normalization == Normalization::ct) return channel.high < highest_suv;
  const auto& known = job.profile.channels;
  return index < known.size() && !known[index].values.empty() ? known[index].values.back() < highest_suv
                                                              : plan.converts_units;
}

void require_expected_units(const DecodedCase& decoded, const PrepareJob& job) {
  const Preprocessing& plan = job.preprocessing;
  for (std::size_t c = 0; c < std::min(decoded.origins.size(), plan.channels.size()); ++c) {
    const auto& [path, uid, modality, units] = decoded.origins[c];
    const ChannelPlan& channel = plan.channels[c];
    const std::string expected = expects_suv(job, c) ? "SUV" : channel.units;
    if (!channel.depends_on_units() || units.name.empty() || expected.empty() || units.name == expected) continue;
    throw BadFile(path, "its PET has the units {}, but the model is for {}. {}{}To predict it as it is, pass --force.",
                  units.name, expected, units.obstacle, units.obstacle.empty() ? "" : " ");
  }
}

void normalize_channels(Image& image, const Preprocessing& plan, const fs::path& source) {
  const Mask inside = plan.crop == Crop::nonzero ? nonzero_mask(image) : Mask();
  for (std::int64_t c = 0; const ChannelPlan& channel : plan.channels) {
    const std::span<float> values = image.channel(c++);
    if (channel.normalization == Normalization::rgb_to_0_1) {
      if (const auto [low, high] = extremes_of(values); low < 0 || high > 255) {
        throw BadFile(source,
                      "has values from {:g} to {:g}, but the normalisation rgb_to_0_1 is for 0 to 255. Save it with 8 "
                      "bits, or choose another data.normalization.",
                      low, high);
      }
    }
    if (plan.crop == Crop::nonzero && channel.normalization == Normalization::zscore) {
      normalize_inside(values, inside);
    } else {
      normalize(values, channel);
    }
  }
}

}  // namespace

Box Fingerprint::box_for(Crop crop) const {
  if (crop == Crop::none) return Box::whole(shape);
  return crop == Crop::body ? body : nonzero;
}

Int3 Fingerprint::prepared_shape(const Preprocessing& plan) const {
  return shape_at_spacing(box_for(plan.crop).shape(), spacing, plan.spacing_for(spacing));
}

void Fingerprint::turn_to(const std::string& file_axes) {
  if (file_axes.empty() || !has_orientation || file_axes == axes) return;
  const Orientation change = between_codes(std::exchange(axes, file_axes), file_axes);
  const Fingerprint old = *this;
  if (!thumbnail.empty()) thumbnail = reorient_thumbnail(thumbnail, change);
  for (int axis = 0; axis < 3; ++axis) {
    const int source = change.source[axis];
    const bool is_flipped = change.flipped[axis];
    shape[axis] = old.shape[source];
    spacing[axis] = old.spacing[source];
    for (Box Fingerprint::* member : {&Fingerprint::nonzero, &Fingerprint::body, &Fingerprint::labelled}) {
      const Box& box = old.*member;
      if (box.empty()) continue;
      (this->*member).begin[axis] = is_flipped ? shape[axis] - box.end[source] : box.begin[source];
      (this->*member).end[axis] = is_flipped ? shape[axis] - box.begin[source] : box.end[source];
    }
    for (auto& [value, own] : geometry) {
      const double place = old.geometry.at(value).centroid[source];
      own.centroid[axis] = is_flipped ? (static_cast<double>(shape[axis] - 1) * spacing[axis]) - place : place;
    }
  }
}

Fingerprint fingerprint_case(const FingerprintJob& job) {
  if (job.label.empty() && !job.is_scan_to_classify) return fingerprint_bitmap(job.images.at(0));
  DecodedCase decoded = decode_case({.images = job.images,
                                     .series = job.series,
                                     .reads_stack_spacing = job.reads_stack_spacing,
                                     .converts_units = job.converts_units},
                                    job.label, job.segment_values);
  const std::string of_case = checksum_of(decoded);
  const std::string of_image = checksum_unless_blank(decoded.image.voxels);
  set_axis_order(decoded, job.orientation);
  Fingerprint fingerprint{.checksum = of_case,
                          .image_checksum = of_image,
                          .shape = decoded.grid.shape,
                          .spacing = spacing_of(decoded.grid),
                          .nonzero = crop_box(decoded.image, Crop::nonzero),
                          .body = crop_box(decoded.image, Crop::body),
                          .parts = decoded.parts,
                          .warnings = decoded.warnings,
                          .is_picture = decoded.header == image_2d_header,
                          .channels = traits_of(decoded),
                          .has_orientation = decoded.has_orientation,
                          .axes = axis_codes(decoded.grid),
                          .patient = decoded.patient};
  if (job.is_scan_to_classify) return with_intensities_of_whole_scan(std::move(fingerprint), decoded);
  fingerprint.thumbnail = thumbnail_of(decoded.image, fingerprint.subject());
  count_labels(decoded.mask, fingerprint);
  fingerprint.geometry = measure_labels(decoded.mask.labels, fingerprint.spacing);
  measure_components_and_intensities(decoded, fingerprint);
  fingerprint.segments = decoded.mask.segments;
  fingerprint.goes_by_name = decoded.mask.goes_by_name;
  fingerprint.skipped = decoded.mask.skipped;
  fingerprint.first_channel = decoded.mask.first_channel;
  if (fingerprint.values.size() > most_classes) {
    throw BadFile(job.label,
                  "has {} different values, but a mask has at most {}. It is an image, or was resized with "
                  "interpolation; resize masks with nearest neighbours.",
                  fingerprint.values.size(), most_classes);
  }
  std::vector<bool> counts(largest_label + 1, true);
  for (const int value : job.not_foreground) counts[value] = value != 0 && decoded.mask.goes_by_name;
  fingerprint.labelled = bounding_box(decoded.mask.labels, [&](int value) { return value != 0 && counts[value]; });
  std::int64_t foreground = 0;
  for (const auto& [value, count] : fingerprint.values) foreground += counts[value] ? count : 0;
  for (std::int64_t c = 0; c < decoded.image.channels; ++c) {
    const auto values = decoded.image.channel(c);
    fingerprint.lowest.push_back(std::ranges::min(values));
    if (!job.with_quantiles) continue;
    fingerprint.quantiles.push_back(
        foreground_quantiles(values, decoded.mask.labels, counts, 1 + (foreground / most_intensities)));
  }
  return fingerprint;
}

void require_plausible_spacing(const fs::path& image, const Int3& shape, const Real3& spacing,
                               const Preprocessing& plan) {
  constexpr double largest_factor = 30;
  const Real3 target = plan.spacing_for(spacing);
  const Int3 planned = shape_at_spacing(shape, spacing, target);
  const double factor = std::cbrt(spacing[0] / target[0] * spacing[1] / target[1] * spacing[2] / target[2]);
  if (product(planned) <= most_voxels / std::ssize(plan.channels) && std::max(factor, 1 / factor) <= largest_factor)
    return;
  throw BadFile(image,
                "has {} voxels of {:.4g} mm, which would become {} at the planned {:.4g} mm. Check the spacing and its "
                "unit in the header, and data.spacing.",
                fmt::join(shape, "x"), fmt::join(spacing, "x"), fmt::join(planned, "x"), fmt::join(target, "x"));
}

PrepareResult prepare_case(const PrepareJob& job) {
  const Preprocessing& plan = job.preprocessing;
  const std::string& path = job.images.at(0);
  CaseSource source{.images = job.images,
                    .series = job.series,
                    .reads_stack_spacing = plan.reads_stack_spacing,
                    .converts_units = plan.converts_units};
  for (std::size_t c = 0; c < plan.channels.size() && job.checksum.empty(); ++c)
    source.to_suv.push_back(expects_suv(job, c));
  DecodedCase decoded = decode_case(source, job.label, job.coding.names);
  if (!job.checksum.empty() && checksum_of(decoded) != job.checksum) {
    throw BadFile(path, "it or its label has changed since the run started. Restore the original.");
  }
  const std::string file_axes = decoded.has_orientation ? plan.file_axes : "";
  set_axis_order(decoded, plan.orientation, file_axes);
  if (const bool is_2d = decoded.header == image_2d_header; is_2d != (plan.dimensions == 2)) {
    throw BadFile(path, "is a {}, but the model is for {}s. Use a model that was trained on this kind of image.",
                  is_2d ? "2D image" : "volume", is_2d ? "volume" : "2D image");
  }
  if (plan.dimensions == 2 && job.images.size() == 1) fit_2d_channels(decoded.image, std::ssize(plan.channels));
  if (decoded.image.channels != std::ssize(plan.channels)) {
    throw BadFile(path,
                  "has {} channels, but the model takes {}. Store one for each modality, along the fourth axis or in "
                  "files that end in _0000, _0001 and so on.",
                  decoded.image.channels, plan.channels.size());
  }
  const std::map<int, int> codes = classes_of_values(decoded.mask, job.coding, job.label);
  const Mask truth = job.label.empty() ? Mask() : to_classes(std::exchange(decoded.mask.labels, {}), codes, job.label);
  const Real3 spacing = stated_spacing_of(decoded.grid);
  require_plausible_spacing(path, decoded.grid.shape, spacing, plan);
  if (!job.profile.channels.empty()) {
    require_expected_units(decoded, job);
    if (const auto misfit =
            find_misfit(job.profile, measure_channels(decoded.image), decoded.grid, decoded.has_orientation))
      throw BadFile(path, "{} To predict it as it is, pass --force.", *misfit);
  }
  const Box box = crop_box(decoded.image, plan.crop);
  if (box.shape() != decoded.image.shape) decoded.image = cropped<float>(decoded.image, box);
  normalize_channels(decoded.image, plan, path);
  const Int3 shape = shape_at_spacing(box.shape(), spacing, plan.spacing_for(spacing));
  const Interpolations methods = sparing_coarse_axis(Interpolation::cubic, spacing, plan.spacing_for(spacing));
  const Image image = resample(std::move(decoded.image), shape, methods);
  const Mask label = job.label.empty() ? Mask() : resample(cropped<std::uint8_t>(truth, box), shape, methods);
  const std::vector<Reservoir> points = pick_points(label);
  std::vector<std::span<const std::int64_t>> foreground;
  for (const Reservoir& each : std::span(points).subspan(1)) {
    if (!each.kept().empty()) foreground.push_back(each.kept());
  }
  std::vector<std::string> sources = decoded.parts;
  std::ranges::copy(job.images, std::back_inserter(sources));
  sources.push_back(job.label);
  try {
    write_prepared_case(job.destination,
                        {.image = image,
                         .source_grid = decoded.source_grid,
                         .source_header = bytes_of(decoded.header),
                         .crop = plan.crop == Crop::none ? std::nullopt : std::optional(box),
                         .orientation = plan.orientation,
                         .file_axes = file_axes,
                         .has_orientation = decoded.has_orientation,
                         .has_spacing = decoded.has_spacing,
                         .label = label,
                         .truth = truth,
                         .foreground = foreground,
                         .annotated = points[0].kept(),
                         .owner = {}},
                        audience_of(sources, job.destination));
  } catch (const IoError& error) {
    throw cache_error(error);
  }
  const ChannelOrigin& base = decoded.origins[decoded.base];
  return {.warnings = decoded.warnings, .parts = decoded.parts, .base = base.path, .series_uid = base.series_uid};
}

}  // namespace trainer
