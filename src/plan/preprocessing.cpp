#include "plan/preprocessing.h"

#include <algorithm>

#include "base/statistics.h"
#include "plan/normalization.h"
#include "plan/slices.h"

namespace trainer {
namespace {

template <class Of>
Real3 percentile_by_axis(const std::vector<CheckedCase>& cases, double fraction, Of of) {
  Real3 result{};
  for (int axis = 0; axis < 3; ++axis) {
    std::vector<double> values;
    for (const CheckedCase& checked : cases) {
      if (checked.informs_plan()) values.push_back(static_cast<double>(of(checked.fingerprint)[axis]));
    }
    result[axis] = percentile(values, fraction);
  }
  return result;
}

// A crop is used where it removes a quarter of the median scan, which is nnU-Net's test for masked normalisation, and
// cuts off no label. A config that asks for z-score normalisation gets that of the whole scan.
Crop plan_crop(const std::vector<CheckedCase>& cases, const std::vector<ChannelPlan>& channels,
               const PreprocessingKeys& keys) {
  const bool is_ct =
      std::ranges::count(channels, Normalization::ct, &ChannelPlan::normalization) == std::ssize(channels);
  if (!is_ct && keys.normalization) return Crop::none;
  const Crop crop = is_ct ? Crop::body : Crop::nonzero;
  std::vector<double> fractions;
  for (const CheckedCase& checked : cases) {
    if (!checked.informs_plan()) continue;
    const Box box = checked.fingerprint.box_for(crop);
    if (box.empty() || !box.holds(checked.fingerprint.labelled)) return Crop::none;
    fractions.push_back(static_cast<double>(product(box.shape())) /
                        static_cast<double>(product(checked.fingerprint.shape)));
  }
  return percentile(fractions, 0.5) < 0.75 ? crop : Crop::none;
}

// nnU-Net always cuts off a border of zeros, so a model that does the same gives the same masks there.
bool can_crop_as_nnunet(const std::vector<CheckedCase>& cases, const PreprocessingKeys& keys) {
  return std::ranges::all_of(cases, [&](const CheckedCase& checked) {
    const Fingerprint& scan = checked.fingerprint;
    const bool is_harmless =
        keys.normalization ? scan.nonzero.shape() == scan.shape : scan.nonzero.holds(scan.labelled);
    return !checked.informs_plan() || is_harmless;
  });
}

// Headers hold floats, so digits past the sixth are noise.
Real3 without_noise(Real3 spacing) {
  for (double& value : spacing) value = parse_number<double>(fmt::format("{:.6g}", value)).value();
  return spacing;
}

Real3 plan_spacing(const std::vector<CheckedCase>& cases, Crop crop) {
  const auto spacing_of = [](const Fingerprint& fingerprint) { return fingerprint.spacing; };
  Real3 spacing = percentile_by_axis(cases, 0.5, spacing_of);
  const Real3 shape =
      percentile_by_axis(cases, 0.5, [&](const Fingerprint& each) { return each.box_for(crop).shape(); });
  // A few thick slices: aim finer on that axis, so that the better scans keep their detail.
  const auto axis = std::ranges::max_element(spacing) - spacing.begin();
  const double others = std::max(spacing[(axis + 1) % 3], spacing[(axis + 2) % 3]);
  if (spacing[axis] > 3 * others && 3 * shape[axis] < std::min(shape[(axis + 1) % 3], shape[(axis + 2) % 3])) {
    spacing[axis] = std::max(percentile_by_axis(cases, 0.1, spacing_of)[axis], others + 1e-5);
  }
  return without_noise(spacing);
}

[[noreturn]] void refuse_missing_z(std::string_view key) {
  throw Error(ExitCode::bad_config, "{} has no z, but the data are volumes. Give [x, y, z].", key);
}

}  // namespace

void PreprocessingKeys::bind(KeyBinder& key) {
  using namespace codec;
  key("data.spacing", spacing, or_auto(by_axis(real(1e-6, 1e6))));
  key("data.normalization", normalization,
      or_auto(choice<Normalization>({"ct", "zscore", "none", "rescale_to_0_1", "rgb_to_0_1"})));
  key("data.window", window, or_auto(range(-1e9, 1e9)));
  key("data.mean", mean, or_auto(real(-1e9, 1e9)));
  key("data.std", deviation, or_auto(real(1e-6, 1e9)));
  key("data.crop", crop, or_auto(choice<Crop>()));
  key("data.slice_axis", slice_axis, one_of({"none", "auto", "x", "y", "z"}));
  key("data.orientation", orientation, or_auto(choice<AxisOrder>()));
  key("data.plans", plans, or_none(path("one of nnU-Net's plans files")), OnChange::accept);
  key("data.configuration", configuration, or_auto(text<std::string>("a name such as 3d_fullres")));
}

void PreprocessingKeys::check(const ConfigValues& values) const {
  if (window && window->front() == window->back()) {
    values.refuse("data.window", "has no width. Give its low and high end, such as [-80, 300].");
  }
  if (configuration && !plans) {
    values.refuse("data.configuration", "chooses within the file that data.plans names. Set that too, or remove it.");
  }
}

Preprocessing plan_preprocessing(const Collection& collection, const std::vector<CheckedCase>& cases,
                                 const PreprocessingKeys& keys, const std::optional<Plan>& inherited) {
  Preprocessing plan{.channels = plan_channels(collection, cases, keys, inherited),
                     .orientation = keys.axes(),

                     .converts_units = collection.converts_units};
  const bool is_2d = std::ranges::find_if(cases, &CheckedCase::informs_plan)->fingerprint.is_picture;
  plan.dimensions = is_2d ? 2 : 3;
  if (inherited && inherited->preprocessing.dimensions != plan.dimensions) {
    throw Error(ExitCode::bad_config,
                "{}: is planned for {}, but the data are {}. Use one that was made for such data.", inherited->source,
                is_2d ? "volumes" : "2D images", is_2d ? "2D images" : "volumes");
  }
  plan.one_file = is_2d && std::ranges::none_of(cases, [](const auto& each) { return each.files.images.size() > 1; });
  plan.crop = keys.crop.value_or(plan_crop(cases, plan.channels, keys));
  if (!keys.crop && plan.crop == Crop::none && collection.has_masks() && can_crop_as_nnunet(cases, keys))
    plan.crop = Crop::nonzero_box;
  set_spacing(plan, keys.spacing.value_or(plan_spacing(cases, plan.crop)));
  if (keys.slice_axis == "none") return plan;
  if (is_2d)
    throw Error(ExitCode::bad_config, "data.slice_axis is for volumes, but the data are 2D images. Remove it.");
  plan.slice_axis = keys.slice_axis == "auto" ? coarsest_axis(median_spacing(cases)) : keys.slice_axis[0] - 'x';
  return plan;
}

void set_spacing(Preprocessing& plan, const Real3& spacing) {
  plan.spacing = spacing;
  if (plan.dimensions == 2) plan.spacing[2] = std::max({1.0, spacing[0], spacing[1]});
  if (plan.spacing[2] == 0) refuse_missing_z("data.spacing");
}

Choices choices_of(const Preprocessing& plan) {
  const ChannelPlan& first = plan.channels.at(0);
  Choices choices{{"data.spacing", plan.spacing}, {"data.crop", plan.crop}, {"data.orientation", plan.orientation}};
  if (plan.slice_axis) choices["data.slice_axis"] = std::string(1, axis_name(*plan.slice_axis));
  if (std::ranges::count(plan.channels, first.normalization, &ChannelPlan::normalization) ==
      std::ssize(plan.channels)) {
    choices["data.normalization"] = first.normalization;
  }
  if (plan.channels.size() == 1 && first.normalization == Normalization::ct) {
    choices["data.window"] = Range{first.low, first.high};
    choices["data.mean"] = first.mean;
    choices["data.std"] = first.deviation;
  }
  return choices;
}

Real3 median_spacing(const std::vector<CheckedCase>& cases) {
  return without_noise(percentile_by_axis(cases, 0.5, [](const Fingerprint& each) { return each.spacing; }));
}

Real3 median_shape(const std::vector<CheckedCase>& cases, const Preprocessing& plan) {
  return percentile_by_axis(cases, 0.5, [&](const Fingerprint& each) { return each.prepared_shape(plan); });
}

Int3 with_z(std::string_view key, Int3 shape, int dimensions) {
  if (dimensions == 3 && shape[2] == 0) refuse_missing_z(key);
  if (dimensions == 3) return shape;
  if (shape[2] > 1)
    throw Error(ExitCode::bad_config, "{} has a z, but the data are 2D images or slices. Give [x, y].", key);
  return {shape[0], shape[1], 1};
}

}  // namespace trainer
