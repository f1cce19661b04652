#include "config/schema.h"

#include <set>

#include "config/codec.h"

namespace trainer {
namespace {

std::string describe(const Node& node) {
  switch (node.kind) {
    case Node::Kind::null: return "empty";
    case Node::Kind::scalar: return fmt::format("\"{}\"", node.text.substr(0, 200));
    case Node::Kind::map: return "a section";
    case Node::Kind::list: break;
  }
  std::vector<std::string> items;
  for (const Node& child : node.children) items.push_back(child.kind == Node::Kind::scalar ? child.text : "...");
  return fmt::format("[{}]", join(items, ", ").substr(0, 200));
}

[[noreturn]] void refuse_value(const Node& node, std::string_view key, std::string_view expected,
                               const std::vector<std::string>& words = {}) {
  const auto close = node.text.empty() || parse_number<double>(node.text) ? std::nullopt : nearest(node.text, words);
  throw Error(ExitCode::bad_config, "{}: {} is {}; expected {}.{}", node.origin, key, describe(node), expected,
              close ? fmt::format(" Did you mean {}?", *close) : "");
}

template <class Access, class T>
Field make_field(const std::string& key, Access access, const codec::Codec<T>& codec, OnChange on_change) {
  return {.key = key,
          .on_change = on_change,
          .read =
              [=](Config& config, const Node& node) {
                const auto value = codec.parse(node);
                if (!value) refuse_value(node, key, codec.expected, codec.words);
                access(config) = *value;
              },
          .write = [=](const Config& config) { return codec.print(access(config)); }};
}

void read_datasets(Config& config, const Node& node) {
  if (node.kind != Node::Kind::list) refuse_value(node, "data.datasets", "a list such as [{path: Task04_Hippocampus}]");
  const auto path = codec::text<fs::path>("a folder");
  for (const Node& entry : node.children) {
    const std::string key = fmt::format("data.datasets[{}]", config.data.datasets.size());
    if (entry.kind != Node::Kind::map || entry.children.empty()) refuse_value(entry, key, "{path: FOLDER}");
    DatasetConfig& dataset = config.data.datasets.emplace_back();
    for (const Node& child : entry.children) {
      if (child.key != "path") {
        throw Error(ExitCode::bad_config, "{}: {}.{} is not a key. Did you mean {}.path?", child.origin, key, child.key,
                    key);
      }
      const auto value = path.parse(child);
      if (!value) refuse_value(child, key + ".path", path.expected);
      dataset.path = *value;
    }
  }
}

Json write_datasets(const Config& config) {
  Json list = Json::array();
  for (const auto& dataset : config.data.datasets) list.push_back({{"path", dataset.path}});
  return list;
}

bool is_device(const std::string& text) {
  const bool indexed = text.starts_with("cuda:") && parse_number<unsigned>(text.substr(5)).value_or(128) < 128;
  return text == "auto" || text == "cpu" || text == "cuda" || indexed;
}

std::vector<Field> make_fields() {
  using namespace codec;
  using enum OnChange;
  const auto or_auto = [](const auto& inner) { return or_word("auto", inner); };
  const auto or_none = [](const auto& inner) { return or_word("none", inner); };
  const auto steps = integer<std::int64_t>(1, most_steps);
  const auto share = real(0, 1);
  const auto folder = text<fs::path>("a folder");

#define FIELD(member, kind, on_change) \
  make_field(#member, [](auto& config) -> auto& { return config.member; }, kind, on_change)
  return {
      FIELD(output, folder, accept),
      FIELD(seed, integer<std::int64_t>(0, INT64_MAX), refuse),
      FIELD(device, text<std::string>("auto, cpu, cuda or cuda:N", is_device), accept),
      FIELD(device_memory_limit, or_none(size()), accept),
      FIELD(init_from, or_none(text<fs::path>("a model file or a run folder")), accept),
      FIELD(debug, boolean(), accept),
      {.key = "data.datasets", .on_change = accept, .read = read_datasets, .write = write_datasets},
      FIELD(data.fold, or_word("all", integer(0, fold_count - 1)), refuse),
      FIELD(data.workers, or_auto(integer(0, 128)), accept),
      FIELD(data.cache, or_auto(folder), accept),
      FIELD(data.on_bad_case, choice<OnBadCase>({"stop", "leave_out"}), accept),
      FIELD(data.spacing, or_auto(triple(real(1e-6, 1e6))), refuse),
      FIELD(data.normalization, or_auto(choice<Normalization>({"ct", "zscore"})), refuse),
      FIELD(data.foreground_share, share, refuse),
      FIELD(augment.rotate, share, refuse),
      FIELD(augment.zoom, share, refuse),
      FIELD(augment.mirror, share, refuse),
      FIELD(augment.noise, share, refuse),
      FIELD(augment.blur, share, refuse),
      FIELD(augment.brightness, share, refuse),
      FIELD(augment.contrast, share, refuse),
      FIELD(augment.low_resolution, share, refuse),
      FIELD(augment.gamma, share, refuse),
      FIELD(augment.inverted_gamma, share, refuse),
      FIELD(model.name, text<std::string>("unet", [](const std::string& name) { return name == "unet"; }), refuse),
      FIELD(model.features, or_auto(list(integer<std::int64_t>(1, 4096), 2, 8)), refuse),
      FIELD(model.dropout, real(0, 0.9), refuse),
      FIELD(model.deep_supervision, boolean(), refuse),
      FIELD(train.steps, or_auto(steps), accept),
      FIELD(train.epochs, or_none(steps), accept),
      FIELD(train.batch_size, or_auto(integer(1, 65536)), refuse),
      FIELD(train.patch_size, or_auto(triple(integer<std::int64_t>(1, 2048))), refuse),
      FIELD(train.accumulate, integer(1, 65536), accept),
      FIELD(train.precision, or_auto(choice<Precision>({"fp32", "bf16", "fp16"})), refuse),
      FIELD(train.threads, or_auto(integer(1, 1024)), refuse),
      FIELD(train.optimizer, or_auto(choice<OptimizerKind>({"sgd", "adamw"})), refuse),
      FIELD(train.learning_rate, or_auto(real(0, 1e30)), refuse),
      FIELD(train.weight_decay, or_auto(real(0, 10)), refuse),
      FIELD(train.momentum, or_auto(real(0, 0.9999)), refuse),
      FIELD(train.schedule, choice<Decay>({"polynomial", "cosine", "constant"}), refuse),
      FIELD(train.warmup_steps, or_auto(integer<std::int64_t>(0, most_steps)), refuse),
      FIELD(train.clip_norm, or_none(real(1e-6, 1e30)), refuse),
      FIELD(checkpoint.every_steps, steps, accept),
      FIELD(checkpoint.keep, integer(1, 1'000'000), accept),
      FIELD(checkpoint.staging, text<std::string>("auto, off or a folder"), accept),
      FIELD(validation.every_steps, or_none(steps), accept),
      FIELD(log.every, duration(), accept),
      FIELD(guards.step_deadline, duration(), accept),
      FIELD(guards.load_deadline, duration(), accept),
      FIELD(guards.decode_deadline, duration(), accept),
      FIELD(guards.write_deadline, duration(), accept),
      FIELD(guards.quarantine_share, share, accept),
      FIELD(guards.skips_in_a_row, integer(1, 1000), accept),
  };
#undef FIELD
}

// The keys and sections directly under `prefix`, which is "" or "train.".
std::vector<std::string> names_under(const std::string& prefix) {
  std::vector<std::string> names;
  for (const Field& field : config_fields()) {
    if (!field.key.starts_with(prefix)) continue;
    const std::string name(split(std::string_view(field.key).substr(prefix.size()), '.')[0]);
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

[[noreturn]] void refuse_key(const Node& node, const std::string& prefix) {
  const auto siblings = names_under(prefix);
  std::string advice = fmt::format("The keys here are {}.", fmt::join(siblings, ", "));
  if (const auto close = nearest(node.key, siblings)) advice = fmt::format("Did you mean {}{}?", prefix, *close);
  for (const Field& field : config_fields()) {
    if (("." + field.key).ends_with("." + node.key)) advice = fmt::format("Did you mean {}?", field.key);
    if (field.key == prefix + node.key) advice = "Write it as a section with the key indented below it.";
  }
  throw Error(ExitCode::bad_config, "{}: {}{} is not a key. {}", node.origin, prefix, node.key, advice);
}

// Goes on past a wrong key or value, and adds it to `faults`.
void read_section(Config& config, const Node& section, const std::string& prefix, std::vector<std::string>& faults) {
  const auto names = names_under(prefix);
  if (section.kind != Node::Kind::map && section.kind != Node::Kind::null) {
    refuse_value(section, prefix.empty() ? "the config" : section.key,
                 fmt::format("a section with keys among {}", fmt::join(names, ", ")));
  }
  for (const Node& node : section.children) {
    try {
      if (std::ranges::count(names, node.key) == 0) refuse_key(node, prefix);
      const auto field = std::ranges::find(config_fields(), prefix + node.key, &Field::key);
      if (field != config_fields().end()) {
        field->read(config, node);
      } else {
        read_section(config, node, prefix + node.key + ".", faults);
      }
    } catch (const Error& error) {
      faults.emplace_back(error.what());
    }
  }
}

}  // namespace

const std::vector<Field>& config_fields() {
  static const std::vector<Field> fields = make_fields();
  return fields;
}

Config read_config(const Node& root) {
  Config config;
  std::vector<std::string> faults;
  read_section(config, root, "", faults);
  if (!faults.empty()) throw Error(ExitCode::bad_config, "{}", join(faults, "\n"));
  return config;
}

Json config_to_json(const Config& config) {
  Json json;
  for (const Field& field : config_fields()) {
    Json* place = &json;
    for (const auto part : split(field.key, '.')) place = &(*place)[part];
    *place = field.write(config);
  }
  return json;
}

Config config_from_json(const Json& json, const fs::path& source) {
  return read_config(parse_tree(to_line(json), source.string()));
}

}  // namespace trainer
