#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "config/component_keys.h"
#include "config/values.h"
#include "system/units.h"

// The part of the config that planning never changes. Members are named after the keys of docs/config.md.
namespace trainer {

class KeyBinder;

enum class OnBadCase { stop, leave_out };

// How a dataset without folds of its own is divided.
enum class Split { ids, nnunet, stratified };
TRAINER_ENUM(Split, "ids", "nnunet", "stratified")

constexpr int fold_count = 5;
constexpr std::int64_t most_steps = 99'999'999;  // a checkpoint's name has eight digits

// From a label's value or name to the name of a class, "background" or "ignore".
using LabelMap = std::map<std::string, std::string>;

// An entry of data.datasets. Where a key is `auto`, the dataset's own files decide.
struct DatasetConfig {
  void bind(KeyBinder& key);
  std::optional<std::string> group_field() const { return group_by == "auto" ? std::nullopt : group_by; }
  bool finds_patients() const { return group_by == "auto" && !group_pattern; }

  fs::path path;
  Auto<fs::path> base;
  std::optional<fs::path> table;
  Auto<std::vector<std::string>> modality;
  Auto<std::vector<std::string>> series;
  Auto<LabelMap> labels;
  std::vector<std::string> absent;
  Auto<double> weight;
  std::optional<std::string> group_by = "auto";  // or a field; empty is `none`
  std::optional<std::string> group_pattern;
  bool inherits_pattern = false;  // no key: whether group_pattern was written for another dataset
};

struct DataConfig {
  std::vector<DatasetConfig> datasets;
  std::optional<int> fold = 0;  // empty is `all`
  Split split = Split::stratified;
  std::map<std::string, int> fixed_folds = {};  // no key: by case, as a cross-validation drew them at its start
  bool is_one_of_folds = false;                 // no key: whether a cross-validation trains it
  bool converts_units = true;                   // no key: as in Preprocessing, which all folds must share
  OnBadCase on_bad_case = OnBadCase::stop;
  std::optional<std::string> class_field;  // classification.field
};

struct CheckpointConfig {
  std::int64_t every_steps = 50;
  int keep = 3;
  Auto<Duration> sync_every;     // empty goes by the checkpoint's size
  std::string staging = "auto";  // auto, off, or a folder
};

struct ValidationConfig {
  std::optional<std::int64_t> every_steps;
  Auto<bool> tta;
};

struct LogConfig {
  Duration every = std::chrono::seconds(10);
  std::int64_t max_size = 32 << 20;
  bool tensorboard = true;
  std::optional<std::int64_t> profile_step;
  std::optional<std::string> mlflow;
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
  Duration last_call = std::chrono::seconds(5);
  Duration lease_deadline = std::chrono::seconds(30);
  double quarantine_fraction = 0.05;
  int skips_in_a_row = 3;
  double audit_fraction = 0;
};

// What RequestedConfig and Config have in common.
struct RunSettings {
  template <class Keys>
  const Keys& get() const {
    return components.get<Keys>();
  }

  fs::path output;
  std::optional<std::string> remote;  // "s3://BUCKET/PREFIX"
  std::int64_t seed = 0;
  std::optional<fs::path> init_from;
  std::optional<fs::path> network_file;  // model.path
  DataConfig data;
  CheckpointConfig checkpoint;
  ValidationConfig validation;
  LogConfig log;
  MonitorConfig monitor;
  GuardConfig guards;
  ComponentKeys components;
  ConfigValues values;  // as they are written: for storing and comparing, and for the line that a message names
};

}  // namespace trainer
