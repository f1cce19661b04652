#include "config/dataset_keys.h"
#include "config/schema.h"

#define FIELD(member, kind, on_change) TRAINER_FIELD(Config, member, kind, on_change)

namespace trainer {
namespace {

using namespace codec;

bool is_device(const std::string& text) {
  const bool indexed = text.starts_with("cuda:") && parse_number<unsigned>(text.substr(5)).value_or(128) < 128;
  return text == "auto" || text == "cpu" || text == "cuda" || indexed;
}

bool is_address(const std::string& text) {
  return !text.starts_with(':') && parse_number<std::uint16_t>(text.substr(text.rfind(':') + 1)) > 0;
}

Codec<std::int64_t> steps() { return integer<std::int64_t>(1, most_steps); }
Codec<double> share() { return real(0, 1); }

std::vector<Field> run_and_data_fields() {
  const auto folder = text<fs::path>("a folder");
  return {
      FIELD(output, folder, accept),
      FIELD(seed, integer<std::int64_t>(0, INT64_MAX), refuse),
      FIELD(device, text<std::string>("auto, cpu, cuda or cuda:N", is_device), accept),
      FIELD(device_memory_limit, or_none(size()), accept),
      FIELD(device_clock, or_none(integer(100, 10000)), accept),
      FIELD(init_from, or_none(text<fs::path>("a model file or a run folder")), accept),
      FIELD(debug, boolean(), accept),
      {.key = "data.datasets", .on_change = OnChange::accept, .read = read_datasets, .write = write_datasets},
      FIELD(data.weighting, or_auto(choice<Weighting>({"size", "equal", "sqrt"})), refuse),
      FIELD(data.fold, or_word("all", integer(0, 99)), refuse),
      FIELD(data.workers, or_auto(integer(0, 128)), accept),
      FIELD(data.cache, or_auto(folder), accept),
      FIELD(data.on_bad_case, choice<OnBadCase>({"stop", "leave_out"}), accept),
      FIELD(data.spacing, or_auto(by_axis(real(1e-6, 1e6))), refuse),
      FIELD(data.normalization, or_auto(choice<Normalization>({"ct", "zscore", "none"})), refuse),
      FIELD(data.window, or_auto(range(-1e9, 1e9)), refuse),
      FIELD(data.mean, or_auto(real(-1e9, 1e9)), refuse),
      FIELD(data.deviation, or_auto(real(1e-6, 1e9)), refuse),
      FIELD(data.foreground_share, share(), refuse),
      FIELD(pictures.size, or_auto(integer<std::int64_t>(16, 2048)), refuse),
      FIELD(pictures.mean, or_auto(triple(share())), refuse),
      FIELD(pictures.deviation, or_auto(triple(real(1e-4, 1))), refuse),
      FIELD(pictures.centre_crop, or_auto(share()), refuse),
  };
}

std::vector<Field> augment_fields() {
  return {
      FIELD(augment.rotate, share(), refuse),
      FIELD(augment.rotate_degrees, or_auto(real(0, 180)), refuse),
      FIELD(augment.zoom, share(), refuse),
      FIELD(augment.zoom_range, range(0.1, 10), refuse),
      FIELD(augment.mirror, share(), refuse),
      FIELD(augment.mirror_axes, list(choice<int>({"x", "y", "z"}), 0, 3), refuse),
      FIELD(augment.noise, share(), refuse),
      FIELD(augment.noise_range, range(0, 10), refuse),
      FIELD(augment.blur, share(), refuse),
      FIELD(augment.blur_range, range(0.1, 10), refuse),
      FIELD(augment.brightness, share(), refuse),
      FIELD(augment.brightness_range, range(0.1, 10), refuse),
      FIELD(augment.contrast, share(), refuse),
      FIELD(augment.contrast_range, range(0.1, 10), refuse),
      FIELD(augment.low_resolution, share(), refuse),
      FIELD(augment.low_resolution_range, range(0.1, 1), refuse),
      FIELD(augment.gamma, share(), refuse),
      FIELD(augment.inverted_gamma, share(), refuse),
      FIELD(augment.gamma_range, range(0.1, 10), refuse),
      FIELD(augment.crop_range, or_auto(range(0.001, 1)), refuse),
      FIELD(augment.aspect_range, range(0.1, 10), refuse),
      FIELD(augment.colour_jitter, share(), refuse),
      FIELD(augment.mixup, real(0, 2), refuse),
      FIELD(augment.label_smoothing, real(0, 0.9), refuse),
  };
}

std::vector<Field> model_fields() {
  const auto by_stage = [](const auto& item) { return or_auto(list(item, 2, 8)); };
  return {
      FIELD(model.name,
            or_auto(choice<Architecture>({"unet", "vit_tiny", "vit_small", "vit_base", "swin_tiny", "torchscript"})),
            refuse),
      FIELD(model.path, or_none(text<fs::path>("a TorchScript file")), accept),
      FIELD(model.encoder, choice<Encoder>({"plain", "residual"}), refuse),
      FIELD(model.features, by_stage(integer<std::int64_t>(1, 4096)), refuse),
      FIELD(model.blocks, or_auto(list(integer<std::int64_t>(1, 64), 1, 8)), refuse),
      FIELD(model.kernels, by_stage(by_axis(integer<std::int64_t>(1, 7))), refuse),
      FIELD(model.strides, by_stage(by_axis(integer<std::int64_t>(1, 2))), refuse),
      FIELD(model.dropout, real(0, 0.9), refuse),
      FIELD(model.deep_supervision, boolean(), refuse),
      FIELD(model.width, or_auto(integer<std::int64_t>(1, 4096)), refuse),
      FIELD(model.heads, or_auto(integer<std::int64_t>(1, 64)), refuse),
      FIELD(model.drop_path, or_auto(real(0, 0.9)), refuse),
      FIELD(classification.target, choice<HeadTarget>({"none", "patch", "case"}), refuse),
      FIELD(classification.weight, real(0, 1000), refuse),
      FIELD(classification.field, or_none(text<std::string>("the name of a field")), refuse),
      FIELD(classification.within, names(), refuse),
  };
}

std::vector<Field> training_fields() {
  return {
      FIELD(train.steps, or_auto(steps()), accept),
      FIELD(train.epochs, or_none(steps()), accept),
      FIELD(train.batch_size, or_auto(integer(1, 65536)), refuse),
      FIELD(train.patch_size, or_auto(by_axis(integer<std::int64_t>(1, 2048))), refuse),
      FIELD(train.memory_budget, or_auto(size()), refuse),
      FIELD(train.accumulate, integer(1, 65536), accept),
      FIELD(train.precision, or_auto(choice<Precision>({"fp32", "bf16", "fp16"})), refuse),
      FIELD(train.threads, or_auto(integer(1, 1024)), refuse),
      FIELD(train.deterministic, boolean(), refuse),
      FIELD(train.fuse, boolean(), refuse),
      FIELD(train.optimizer, or_auto(choice<OptimizerKind>({"sgd", "adamw"})), refuse),
      FIELD(train.learning_rate, or_auto(real(0, 1e30)), refuse),
      FIELD(train.weight_decay, or_auto(real(0, 10)), refuse),
      FIELD(train.decay_norms, or_auto(boolean()), refuse),
      FIELD(train.momentum, or_auto(real(0, 0.9999)), refuse),
      FIELD(train.schedule, choice<Decay>({"polynomial", "cosine", "constant"}), refuse),
      FIELD(train.warmup_steps, or_auto(integer<std::int64_t>(0, most_steps)), refuse),
      FIELD(train.clip_norm, or_none(real(1e-6, 1e30)), refuse),
      FIELD(checkpoint.every_steps, steps(), accept),
      FIELD(checkpoint.keep, integer(1, 1'000'000), accept),
      FIELD(checkpoint.staging, text<std::string>("auto, off or a folder"), accept),
      FIELD(validation.every_steps, or_none(steps()), accept),
      FIELD(validation.mirror, boolean(), refuse),
      FIELD(validation.largest_component, names(), refuse),
      FIELD(validation.tolerance, real(0, 1000), refuse),
      FIELD(log.every, duration(), accept),
      FIELD(log.max_size, size(), accept),
      FIELD(log.tensorboard, boolean(), accept),
      FIELD(monitor.every, duration(), accept),
      FIELD(monitor.prometheus, or_none(text<std::string>("PORT or HOST:PORT", is_address)), accept),
      FIELD(guards.step_deadline, duration(), accept),
      FIELD(guards.load_deadline, duration(), accept),
      FIELD(guards.decode_deadline, duration(), accept),
      FIELD(guards.write_deadline, duration(), accept),
      FIELD(guards.peer_deadline, duration(), accept),
      FIELD(guards.join_deadline, duration(), accept),
      FIELD(guards.quarantine_share, share(), accept),
      FIELD(guards.skips_in_a_row, integer(1, 1000), accept),
  };
}

}  // namespace

const std::vector<Field>& config_fields() {
  static const std::vector<Field> fields = [] {
    std::vector<Field> all;
    for (const auto& part : {run_and_data_fields(), augment_fields(), model_fields(), training_fields()}) {
      all.insert(all.end(), part.begin(), part.end());
    }
    return all;
  }();
  return fields;
}

}  // namespace trainer
