#include "config/requested.h"

#include "base/s3_address.h"
#include "config/dataset_keys.h"

namespace trainer {
namespace {

using enum OnChange;

bool is_device(const std::string& text) {
  const bool indexed = text.starts_with("cuda:") && parse_number<unsigned>(text.substr(5)).value_or(128) < 128;
  return text == "auto" || text == "cpu" || text == "cuda" || indexed;
}

bool is_address(const std::string& text) {
  return !text.starts_with(':') && parse_number<std::uint16_t>(text.substr(text.rfind(':') + 1)) > 0;
}

// A config is stored and shown, so it must not hold credentials.
bool is_url(const std::string& text) {
  return (text.starts_with("http://") || text.starts_with("https://")) && text.find('@') == std::string::npos;
}

bool means_off(const std::string& word) {
  return std::ranges::count(std::array{"off", "no", "false", "none"}, lower_case(word)) > 0;
}

codec::Codec<std::int64_t> step_count() { return codec::integer<std::int64_t>(1, most_steps); }

codec::Codec<fs::path> cache_folder() {
  auto folder = codec::path("a folder");
  folder.parse = [parse = folder.parse](const Node& node) {
    if (!means_off(node.text)) return parse(node);
    throw Error(ExitCode::bad_config,
                "{}: training reads from data.cache, so it cannot be off; expected auto or a folder.", node.origin);
  };
  return folder;
}

codec::Codec<std::string> staging_folder() {
  return {"auto, off or a folder", [](const Node& node) -> std::optional<std::string> {
            if (means_off(node.text)) return "off";
            return node.text == "auto" ? node.text : std::optional<std::string>(codec::path("").parse(node));
          }};
}

codec::Codec<std::string> s3_address(const char* key) {
  return {"an address such as s3://bucket/prefix",
          [key](const Node& node) {  // The origin of a flag would repeat its value.
            const std::string origin =
                fmt::format("{} {}", node.origin.starts_with("--set") ? "--set" : node.origin + ":", key);
            return std::optional(S3Address(node.text, origin, ExitCode::bad_config).text());
          }};
}

codec::Codec<fs::path> weights_source() {
  auto source = codec::path("a model file, a run folder or a run's s3:// address");
  source.parse = [parse = source.parse](const Node& node) {
    return S3Address::is_one(node.text) ? std::optional<fs::path>(s3_address("init_from").parse(node)) : parse(node);
  };
  return source;
}

// A folder that is named "s3:" is never what was meant.
codec::Codec<fs::path> output_folder() {
  auto folder = codec::path("a folder");
  folder.parse = [parse = folder.parse](const Node& node) {
    if (!S3Address::is_one(node.text)) return parse(node);
    throw Error(ExitCode::bad_config,
                "{}: output must be a local folder. To keep the run in a bucket, set remote to its address.",
                node.origin);
  };
  return folder;
}

void bind_training(KeyBinder& key, RequestedTraining& train) {
  using namespace codec;
  key("train.steps", train.steps, or_auto(step_count()), accept);
  key("train.epochs", train.epochs, or_none(step_count()), accept);
  key("train.time_limit", train.time_limit, or_none(duration()));
  key("train.patience", train.patience, or_none(integer(1, 1'000'000)), accept);
  key("train.batch_size", train.batch_size, or_auto(integer(1, 65536)));
  key("train.gradient_accumulation", train.accumulate, integer(1, 65536), accept);
  key("train.shards", train.shards, or_auto(or_word("ranks", integer(1, 65536))));
  key("train.precision", train.precision, or_auto(choice<Precision>()));
  key("train.threads", train.threads, or_auto(integer(1, 1024)));
  key("train.deterministic", train.deterministic, boolean());
  key("train.fuse", train.fuse, boolean());
  key("train.optimizer", train.optimizer, or_auto(choice<OptimizerKind>()));
  key("train.learning_rate", train.learning_rate, or_auto(real(0, 1e30)));
  key("train.encoder_lr_factor", train.encoder_lr_factor, fraction());
  key("train.weight_decay", train.weight_decay, or_auto(real(0, 10)));
  key("train.decay_norms", train.decay_norms, or_auto(boolean()));
  key("train.momentum", train.momentum, or_auto(real(0, 0.9999)));
  key("train.schedule", train.schedule, choice<DecaySchedule>());
  key("train.warmup_steps", train.warmup_steps, or_auto(integer<std::int64_t>(0, most_steps)));
  key("train.clip_norm", train.clip_norm, or_none(real(1e-6, 1e30)));
}

void bind_guards(KeyBinder& key, GuardConfig& guards) {
  using namespace codec;
  key("guards.step_deadline", guards.step_deadline, duration(), accept);
  key("guards.load_deadline", guards.load_deadline, duration(), accept);
  key("guards.decode_deadline", guards.decode_deadline, duration(), accept);
  key("guards.write_deadline", guards.write_deadline, duration(), accept);
  key("guards.peer_deadline", guards.peer_deadline, duration(), accept);
  key("guards.join_deadline", guards.join_deadline, duration(), accept);
  key("guards.last_call", guards.last_call, duration(), accept);
  key("guards.lease_deadline", guards.lease_deadline, duration(), accept);
  key("guards.quarantine_fraction", guards.quarantine_fraction, fraction(), accept);
  key("guards.skips_in_a_row", guards.skips_in_a_row, integer(1, 1000), accept);
  key("guards.audit_fraction", guards.audit_fraction, fraction(), accept);
}

}  // namespace

void RequestedConfig::bind(KeyBinder& key) {
  using namespace codec;
  key("output", output, output_folder(), accept);
  key("remote", remote, or_none(s3_address("remote")), accept);
  key("seed", seed, integer<std::int64_t>(0, INT64_MAX));
  key("device", device, text<std::string>("auto, cpu, cuda or cuda:N", is_device), accept);
  key("device_memory_limit", device_memory_limit, or_none(size()), accept);
  key("device_clock", device_clock, or_none(integer(100, 10000)), accept);
  key("init_from", init_from, or_none(weights_source()), accept);
  key("debug", debug, boolean(), accept);
  key("data.datasets", data.datasets, dataset_list(), accept);
  key("data.fold", data.fold, or_word("all", integer(0, 99)));
  key("data.split", split, or_auto(choice<Split>()));
  data.split = split.value_or(data.split);
  key("data.workers", workers, or_auto(integer(0, 128)), accept);
  key("data.cache", cache, or_auto(cache_folder()), accept);
  key("data.on_bad_case", data.on_bad_case, choice<OnBadCase>({"stop", "leave_out"}), accept);
  key("model.name", architecture, or_auto(text<std::string>("an architecture")));
  key("model.path", network_file, or_none(path("a TorchScript file")), accept);
  key("classification.field", data.class_field, or_none(text<std::string>("the name of a field")));
  bind_training(key, train);
  key("checkpoint.every_steps", checkpoint.every_steps, step_count(), accept);
  key("checkpoint.sync_every", checkpoint.sync_every, or_auto(duration()), accept);
  key("checkpoint.keep", checkpoint.keep, integer(1, 1'000'000), accept);
  key("checkpoint.staging", checkpoint.staging, staging_folder(), accept);
  key("validation.every_steps", validation.every_steps, or_none(step_count()), accept);
  key("validation.tta", validation.tta, or_auto(boolean()));
  key("log.every", log.every, duration(), accept);
  key("log.max_size", log.max_size, size(), accept);
  key("log.tensorboard", log.tensorboard, boolean(), accept);
  key("log.profile_step", log.profile_step, or_none(step_count()), accept);
  key("log.mlflow", log.mlflow,
      or_none(text<std::string>("an address such as http://host:5000, without a password", is_url)), accept);
  key("monitor.every", monitor.every, duration(), accept);
  key("monitor.prometheus", monitor.prometheus, or_none(text<std::string>("PORT or HOST:PORT", is_address)), accept);
  bind_guards(key, guards);
}

void RequestedConfig::check(const ConfigValues& given) const {
  if (train.steps && train.epochs) {
    given.refuse("train.epochs", fmt::format("replaces train.steps, which is set at {}. Keep one of them.",
                                             given.origin_of("train.steps")));
  }
  if (train.batch_size && train.accumulate > *train.batch_size) {
    given.refuse("train.gradient_accumulation",
                 fmt::format("splits train.batch_size into micro-batches; expected at most {}.", *train.batch_size));
  }
  if (train.batch_size && train.fixed_shards() > train.batch_size) {
    given.refuse("train.shards", fmt::format("divides train.batch_size; expected at most {}.", *train.batch_size));
  }
  if (guards.audit_fraction > 0 && !train.deterministic) {
    given.refuse("guards.audit_fraction", "compares two computations bit for bit, so it needs train.deterministic.");
  }
  if (train.encoder_lr_factor != 1 && !init_from && !network_file) {
    given.refuse("train.encoder_lr_factor",
                 "would hold back an encoder that has not learnt anything yet. Set init_from, or remove it.");
  }
  const auto weighted = std::ranges::count_if(data.datasets, [](const auto& each) { return each.weight.has_value(); });
  if (weighted > 0 && weighted < std::ssize(data.datasets)) {
    given.refuse("data.datasets", "gives only some datasets a weight. Give one to each, or use data.weighting.");
  }
}

RequestedConfig read_requested(const Schema& schema, const ConfigValues& values) {
  auto requested = read_keys<RequestedConfig>(values);
  requested.components = schema.parse(values);
  requested.values = values;
  requested.schema = &schema;
  return requested;
}

RequestedConfig RequestedConfig::with(const Json& changes) const {
  return read_requested(*schema, values.with(changes));
}

Config resolve_config(const RequestedConfig& requested, const MachineConfig& machine, const Choices& choices) {
  const ComputeConfig& compute = machine.compute;
  const RequestedConfig full = requested.with(choices).with({{"device", compute.device},
                                                             {"data.workers", machine.workers},
                                                             {"data.cache", machine.cache.native()},
                                                             {"train.precision", compute.precision},
                                                             {"train.threads", compute.threads}});
  const RequestedTraining& train = full.train;
  Config config;
  static_cast<RunSettings&>(config) = full;
  static_cast<MachineConfig&>(config) = machine;
  // Whoever sets the interval in steps expects those steps on the disk.
  if (!config.checkpoint.sync_every && requested.values.is_set("checkpoint.every_steps"))
    config.checkpoint.sync_every = Duration::zero();
  config.train = {.steps = train.steps.value(),
                  .batch_size = train.batch_size.value(),
                  .accumulate = train.accumulate,
                  .shards = train.fixed_shards(),
                  .time_limit = train.time_limit,
                  .patience = train.patience};
  config.optimizer = {.kind = train.optimizer.value(),
                      .weight_decay = train.weight_decay.value(),
                      .decay_norms = train.decay_norms.value(),
                      .momentum = train.momentum.value(),
                      .clip_norm = train.clip_norm,
                      .encoder_lr_factor = train.encoder_lr_factor};
  config.schedule = {.learning_rate = train.learning_rate.value(),
                     .warmup_steps = train.warmup_steps.value(),
                     .decay = train.schedule};
  return config;
}

}  // namespace trainer
