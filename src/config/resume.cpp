#include "config/resume.h"

#include "config/dataset_keys.h"
#include "config/schema.h"

namespace trainer {
namespace {

std::string device_type(const std::string& device) { return device.substr(0, device.find(':')); }

std::string show(const Json& value) { return value.is_string() ? value.get<std::string>() : to_line(value); }

}  // namespace

Config continue_config(const Config& requested, const Config& first, const Config& stored) {
  Config config = requested;
  std::string refused;
  const auto refuse = [&](std::string_view key, const Json& before, const Json& after) {
    refused += fmt::format("\n  {}: was {}, is now {}", key, show(before), show(after));
  };
  for (const Field& field : config_fields()) {
    if (field.on_change != OnChange::refuse) continue;
    const Json wanted = field.write(requested);
    const Json kept = field.write(stored);
    if (wanted != kept && wanted != field.write(first)) refuse(field.key, kept, wanted);
    field.read(config, parse_tree(to_line(kept), field.key), field.key);
  }
  for (std::size_t i = 0; i < std::min(requested.data.datasets.size(), stored.data.datasets.size()); ++i) {
    for (const auto& field : dataset_fields()) {
      const Json wanted = field.write(requested.data.datasets[i]);
      const Json kept = field.write(stored.data.datasets[i]);
      if (field.on_change == OnChange::refuse && wanted != kept) {
        refuse(fmt::format("data.datasets[{}].{}", i, field.key), kept, wanted);
      }
    }
  }

  if (requested.device == "auto" || requested.device == device_type(stored.device)) config.device = stored.device;
  if (device_type(config.device) != device_type(stored.device)) refuse("device", stored.device, config.device);
  if (requested.init_from.has_value() != stored.init_from.has_value()) {
    refuse("init_from", stored.init_from.value_or("none"), requested.init_from.value_or("none"));
  }
  if (!requested.train.steps && !requested.train.epochs) config.train.steps = stored.train.steps;

  if (!refused.empty()) {
    throw Error(
        ExitCode::bad_config,
        "{}: holds a run that was started with other settings:{}\nPut them back to resume it, or choose another "
        "output. init_from starts a new run from this one's weights.",
        requested.output, refused);
  }
  return config;
}

std::vector<Change> differences(const Config& before, const Config& after) {
  std::vector<Change> changes;
  for (const Field& field : config_fields()) {
    Change change{.key = field.key, .before = field.write(before), .after = field.write(after)};
    if (change.before != change.after) changes.push_back(std::move(change));
  }
  return changes;
}

}  // namespace trainer
