#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/triple.h"
#include "config/input_profile.h"

// What is decided from the data, once. It is stored in the manifest and in every model, and is all that inference
// needs.
namespace trainer {

enum class Normalization { ct, zscore, none, rescale_to_0_1, rgb_to_0_1, fixed };
TRAINER_ENUM(Normalization, "ct", "zscore", "none", "rescale_to_0_1", "rgb_to_0_1", "fixed")

// As in nnU-Net, it is chosen by the channel's name. Any name that plainly means CT counts as CT.
Normalization default_normalization(const std::string& channel_name);

struct ChannelPlan {
  std::string name;
  Normalization normalization = Normalization::zscore;
  // `ct` clips to the window and then standardises; `fixed` standardises a brightness that runs from 0 to 1.
  double low = 0;
  double high = 0;
  double mean = 0;
  double deviation = 1;    // the standard deviation
  std::string units = {};  // of DICOM PET, as in PetUnits

  bool depends_on_units() const { return normalization == Normalization::ct || normalization == Normalization::none; }

  bool operator==(const ChannelPlan&) const = default;
};
TRAINER_JSON(ChannelPlan, name, normalization, low, high, mean, deviation, units)

// What a scan is cropped to. `nonzero` and `nonzero_box` keep the same box, but with `nonzero`, z-score normalisation
// leaves out the zeros around the region.
enum class Crop { none, nonzero, body, nonzero_box };
TRAINER_ENUM(Crop, "none", "nonzero", "body", "nonzero_box")

// The axes that a network sees: those of RAS, or those that each file stores, as nnU-Net's usual readers give them.
enum class AxisOrder { ras, file };
TRAINER_ENUM(AxisOrder, "ras", "file")

struct Preprocessing {
  // What a scan of the spacing `own` is resampled to.
  Real3 spacing_for(const Real3& own) const;

  Real3 spacing{};
  std::vector<ChannelPlan> channels;
  int dimensions = 3;      // a 2D image is one slice along z
  bool one_file = false;   // whether all channels come from one 2D image
  double centre_crop = 0;  // the fraction of its shorter side that a resized image keeps; 0 stretches all of it
  Crop crop = Crop::none;
  std::optional<int> slice_axis = {};  // if a 2D network takes the slices of volumes, which are not resampled along it
  AxisOrder orientation = AxisOrder::ras;
  // With AxisOrder::file, the training files' axes, such as "LPS", to which every scan is turned. If it is empty, they
  // are not known, and each file's are taken as they are.
  std::string file_axes = {};
  // How the model's training scans were read, and so how all others must be:
  bool reads_stack_spacing = true;  // if not, each TIFF stack is at 1 mm
  bool converts_units = true;       // whether DICOM's modality LUT applies, and PET becomes SUV
};
TRAINER_JSON(Preprocessing, spacing, channels, dimensions, one_file, centre_crop, crop, slice_axis, orientation,
             file_axes, reads_stack_spacing, converts_units)

// A multi-label head has a sigmoid for each class, and a single-label head one softmax. The stored names are those of
// classification.target.
enum class HeadType { none, multi_label, single_label };
TRAINER_ENUM(HeadType, "none", "patch", "case")

// The network's outputs for a whole patch or image.
struct Head {
  HeadType target = HeadType::none;
  std::vector<std::string> names;  // of its outputs
  std::vector<int> within;         // the mask classes in which a case's label can be seen
};
TRAINER_JSON(Head, target, names, within)

struct Plan {
  // Throws UnknownName.
  template <class T>
  T part(const char* key) const {
    return from_stored<T>(parts.at(key), source);
  }

  // Whether the model was validated with test-time augmentation, and so uses it unless it is told otherwise.
  bool uses_tta() const { return parts.value("tta", false); }

  // The axes that test-time augmentation mirrors, if it is `wanted`.
  std::vector<int> tta_axes(std::optional<bool> wanted) const {
    return wanted.value_or(uses_tta()) ? mirror_axes : std::vector<int>();
  }

  std::string task;
  std::string architecture;
  std::string script;  // the checksum of the file that model.path names
  Preprocessing preprocessing;
  Head head;
  Int3 patch{};
  std::vector<int> mirror_axes;  // along which training mirrored, so that test-time augmentation may

  InputProfile input_profile = {};
  // The task's steps that validation found to help. Only a model's plan has any.
  std::vector<Json> postprocessing = {};

  // What only the task or the architecture understands. An architecture keeps its own under "network", where the
  // members of an ensemble may differ.
  Json parts = Json::object();
  fs::path source;  // the file that it was read from, for messages
};

void to_json(Json& json, const Plan& plan);

// Throws UnknownName.
Plan read_plan(const Json& stored, const fs::path& source);

}  // namespace trainer
