#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/triple.h"
#include "config/config.h"

// What is decided from the data, once. It travels in the manifest and in every model, and is all that prediction needs.
namespace trainer {

NLOHMANN_JSON_SERIALIZE_ENUM(Normalization, {{Normalization::ct, "ct"},
                                             {Normalization::zscore, "zscore"},
                                             {Normalization::none, "none"},
                                             {Normalization::fixed, "fixed"}})

struct ChannelPlan {
  std::string name;
  Normalization normalization = Normalization::zscore;
  // `ct` clips to the window and then scales; `fixed` scales a brightness that runs from 0 to 1.
  double low = 0;
  double high = 0;
  double mean = 0;
  double deviation = 1;

  bool operator==(const ChannelPlan&) const = default;
};
TRAINER_JSON(ChannelPlan, name, normalization, low, high, mean, deviation)

struct Preprocessing {
  Real3 spacing{};
  std::vector<ChannelPlan> channels;
  int dimensions = 3;      // 2 for pictures, which are one slice along z
  bool one_file = false;   // whether all channels come from one picture
  double centre_crop = 0;  // the share of its shorter side that a picture to classify keeps; 0 stretches all of it
};
TRAINER_JSON(Preprocessing, spacing, channels, dimensions, one_file, centre_crop)

// What the network finds and what is scored: one class, or a region of several.
struct Target {
  std::string name;
  int painted = 0;  // the class that a prediction of it becomes
  std::vector<int> classes;
};
TRAINER_JSON(Target, name, painted, classes)

enum class Activation {
  softmax,  // a score for the background, then one for each target
  sigmoid,  // a score for each target, so that a dataset can leave some unsaid
  regions,  // a sigmoid too, but targets may overlap, and each is painted over those before it
};
NLOHMANN_JSON_SERIALIZE_ENUM(Activation, {{Activation::softmax, "softmax"},
                                          {Activation::sigmoid, "sigmoid"},
                                          {Activation::regions, "regions"}})

// Classes are numbered from 0, the background, without gaps.
struct Labeling {
  std::int64_t outputs() const { return std::ssize(targets) + (activation == Activation::softmax ? 1 : 0); }

  std::vector<int> values;  // of each class, in the masks that we write
  std::vector<Target> targets;
  Activation activation = Activation::softmax;
  bool with_ignored = false;  // whether any mask may have voxels that do not count
};
TRAINER_JSON(Labeling, values, targets, activation, with_ignored)

// How to read one dataset's masks.
struct LabelCoding {
  std::map<int, int> classes;        // from a value in its files to a class, or to ignored_class
  std::map<std::string, int> names;  // from a Slicer segment's name, in lower case, to a value
};
TRAINER_JSON(LabelCoding, classes, names)

NLOHMANN_JSON_SERIALIZE_ENUM(HeadTarget, {{HeadTarget::none, "none"},
                                          {HeadTarget::patch, "patch"},
                                          {HeadTarget::whole_case, "case"}})

// The classification head. A picture has one class under `whole_case`, and any number under `patch`.
struct Head {
  HeadTarget target = HeadTarget::none;
  std::vector<std::string> names;  // of its outputs
  std::vector<int> within;         // the classes in which a case's label can be seen
};
TRAINER_JSON(Head, target, names, within)

struct StagePlan {
  std::int64_t features = 0;
  Int3 kernel{};
  Int3 stride{};
  std::int64_t blocks = 0;  // residual ones; a plain encoder has none
};
TRAINER_JSON(StagePlan, features, kernel, stride, blocks)

enum class Task { segmentation, classification };
NLOHMANN_JSON_SERIALIZE_ENUM(Task, {{Task::segmentation, "segmentation"}, {Task::classification, "classification"}})

NLOHMANN_JSON_SERIALIZE_ENUM(Architecture, {{Architecture::unet, "unet"},
                                            {Architecture::vit_tiny, "vit_tiny"},
                                            {Architecture::vit_small, "vit_small"},
                                            {Architecture::vit_base, "vit_base"},
                                            {Architecture::swin_tiny, "swin_tiny"},
                                            {Architecture::torchscript, "torchscript"}})

inline std::string name_of(Architecture architecture) { return Json(architecture); }

constexpr std::int64_t vit_patch = 16;
constexpr std::int64_t swin_patch = 4;
constexpr std::int64_t swin_window = 7;

struct NetworkPlan {
  Architecture name = Architecture::unet;
  // Of a transformer's first stage; each later one has twice as many:
  std::int64_t width = 0;
  std::int64_t heads = 0;
  std::vector<std::int64_t> blocks = {};  // of each stage
  std::string script = {};                // the checksum of a TorchScript file
};
TRAINER_JSON(NetworkPlan, name, width, heads, blocks, script)

struct Plan {
  // The figure of a validation that decides which model is the best.
  const char* score_name() const {
    if (task == Task::segmentation) return "mean_dice";
    return head.target == HeadTarget::whole_case ? "top1" : "map";
  }

  Task task = Task::segmentation;
  NetworkPlan network;
  Preprocessing preprocessing;
  Labeling labeling;
  Head head;
  Int3 patch{};
  std::vector<StagePlan> stages;
  std::vector<int> mirror_axes;  // along which training mirrored, so that prediction may
};
TRAINER_JSON(Plan, task, network, preprocessing, labeling, head, patch, stages, mirror_axes)

// The places in `labeling.targets` of those named, in any letter case; "all" names them all.
// Throws Error with `code`, naming `key`, for a name that none has.
std::vector<int> find_targets(const Labeling& labeling, const std::vector<std::string>& names, std::string_view key,
                              ExitCode code = ExitCode::bad_config);

}  // namespace trainer
