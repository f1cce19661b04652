#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/triple.h"
#include "system/units.h"

// The experiment. Members are named as the keys of docs/config.md; an empty optional is `auto` or `none`.
namespace trainer {

enum class Precision { fp32, bf16, fp16 };
enum class OptimizerKind { sgd, adamw };
enum class Decay { polynomial, cosine, constant };
enum class Normalization { ct, zscore, none, fixed };  // `fixed` is for pictures to classify
enum class Architecture { unet, vit_tiny, vit_small, vit_base, swin_tiny, torchscript };
enum class Weighting { size, equal, sqrt };
enum class Encoder { plain, residual };
enum class HeadTarget { none, patch, whole_case };
enum class OnBadCase { stop, leave_out };

constexpr int fold_count = 5;
constexpr std::int64_t most_steps = 99'999'999;  // a checkpoint's name has eight digits

using Range = std::array<double, 2>;  // low, high

// From a label's value or name to the name of a class, "background" or "ignore".
using LabelMap = std::map<std::string, std::string>;

struct DatasetConfig {
  fs::path path;
  std::optional<fs::path> base;
  std::optional<fs::path> table;
  std::optional<std::vector<std::string>> modality;
  std::optional<LabelMap> labels;
  std::vector<std::string> absent;
  std::optional<double> weight;
  std::optional<std::string> group_by;
  std::optional<std::string> group_pattern;
};

struct DataConfig {
  std::vector<DatasetConfig> datasets;
  std::optional<Weighting> weighting;
  std::optional<int> fold = 0;  // empty is `all`
  std::optional<int> workers;
  std::optional<fs::path> cache;
  OnBadCase on_bad_case = OnBadCase::stop;
  std::optional<Real3> spacing;
  std::optional<Normalization> normalization;
  std::optional<Range> window;
  std::optional<double> mean;
  std::optional<double> deviation;
  double foreground_share = 1.0 / 3;
};

struct PicturesConfig {
  std::optional<std::int64_t> size;
  std::optional<Real3> mean;
  std::optional<Real3> deviation;
  std::optional<double> centre_crop;
};

struct AugmentConfig {
  // The probability of each change:
  double rotate = 0.2;
  double zoom = 0.2;
  double mirror = 0.5;
  double noise = 0.1;
  double blur = 0.2;
  double brightness = 0.15;
  double contrast = 0.15;
  double low_resolution = 0.25;
  double gamma = 0.3;
  double inverted_gamma = 0.1;

  // How far each goes:
  std::optional<double> rotate_degrees;
  Range zoom_range{0.7, 1.4};
  std::vector<int> mirror_axes{0, 1, 2};
  Range noise_range{0, 0.1};
  Range blur_range{0.5, 1};
  Range brightness_range{0.75, 1.25};
  Range contrast_range{0.75, 1.25};
  Range low_resolution_range{0.5, 1};
  Range gamma_range{0.7, 1.5};

  // For pictures to classify, with `mirror`:
  std::optional<Range> crop_range;
  Range aspect_range{0.75, 4.0 / 3};
  double colour_jitter = 0.4;
  double mixup = 0;
  double label_smoothing = 0;
};

struct ModelConfig {
  std::optional<Architecture> name;
  std::optional<fs::path> path;
  Encoder encoder = Encoder::plain;
  std::optional<std::vector<std::int64_t>> features;
  std::optional<std::vector<std::int64_t>> blocks;
  std::optional<std::vector<Int3>> kernels;
  std::optional<std::vector<Int3>> strides;
  double dropout = 0;
  bool deep_supervision = true;
  std::optional<std::int64_t> width;
  std::optional<std::int64_t> heads;
  std::optional<double> drop_path;
};

struct ClassificationConfig {
  HeadTarget target = HeadTarget::none;
  double weight = 0.5;
  std::optional<std::string> field;
  std::vector<std::string> within{"all"};
};

struct TrainConfig {
  std::optional<std::int64_t> steps;
  std::optional<std::int64_t> epochs;
  std::optional<int> batch_size;
  std::optional<Int3> patch_size;
  std::optional<std::int64_t> memory_budget;
  int accumulate = 1;
  std::optional<Precision> precision;
  std::optional<int> threads;
  bool deterministic = true;
  bool fuse = true;
  std::optional<OptimizerKind> optimizer;
  std::optional<double> learning_rate;
  std::optional<double> weight_decay;
  std::optional<bool> decay_norms;
  std::optional<double> momentum;
  Decay schedule = Decay::polynomial;
  std::optional<std::int64_t> warmup_steps;
  std::optional<double> clip_norm = 12;
};

struct CheckpointConfig {
  std::int64_t every_steps = 50;
  int keep = 3;
  std::string staging = "auto";  // auto, off, or a folder
};

struct ValidationConfig {
  std::optional<std::int64_t> every_steps;
  bool mirror = false;
  std::vector<std::string> largest_component;
  double tolerance = 1;
};

struct LogConfig {
  Duration every = std::chrono::seconds(10);
  std::int64_t max_size = 32 << 20;
  bool tensorboard = true;
};

struct MonitorConfig {
  Duration every = std::chrono::seconds(10);
  std::optional<std::string> prometheus;  // PORT or HOST:PORT
};

struct GuardConfig {
  Duration step_deadline = std::chrono::minutes(10);
  Duration load_deadline = std::chrono::minutes(5);
  Duration decode_deadline = std::chrono::minutes(10);
  Duration write_deadline = std::chrono::minutes(30);
  Duration peer_deadline = std::chrono::minutes(1);
  Duration join_deadline = std::chrono::hours(1);
  double quarantine_share = 0.05;
  int skips_in_a_row = 3;
};

struct Config {
  fs::path output;
  std::int64_t seed = 0;
  std::string device = "auto";
  std::optional<std::int64_t> device_memory_limit;
  std::optional<int> device_clock;
  std::optional<fs::path> init_from;
  bool debug = false;
  DataConfig data;
  PicturesConfig pictures;
  AugmentConfig augment;
  ModelConfig model;
  ClassificationConfig classification;
  TrainConfig train;
  CheckpointConfig checkpoint;
  ValidationConfig validation;
  LogConfig log;
  MonitorConfig monitor;
  GuardConfig guards;
};

// How many samples go through the network at once.
inline int micro_batch_size(const TrainConfig& train) {
  return (train.batch_size.value() + train.accumulate - 1) / train.accumulate;
}

}  // namespace trainer
