#include "checkpoint/model_file.h"

#include "base/checksum.h"
#include "base/retry.h"
#include "checkpoint/directory.h"
#include "checkpoint/run_folder.h"
#include "checkpoint/upgrade.h"
#include "system/text.h"

namespace trainer {
namespace {

constexpr int model_format = 2;

ModelFile read_tensors(const fs::path& path, Verify verify) {
  const auto file = std::make_shared<const std::string>(retry_read([&] { return read_file(path); }));
  ModelFile model;
  model.weights = decode_tensors(bytes_of(*file), path, verify);
  model.owner = file;
  return model;
}

fs::path weights_file_in(const fs::path& folder) {
  const RunFolder run{folder};
  for (const fs::path& path : {run.model(), folder / "state.safetensors"}) {
    if (is_present(path)) return path;
  }
  const CheckpointDirectory directory(real_file_system(), run.checkpoints());
  const auto steps = directory.steps();
  if (steps.empty()) throw BadFile(folder, "holds no model and no checkpoint. Name a run's output folder.");
  return directory.file(steps.back());
}

}  // namespace

EncodedTensors encode_model(const ModelFile& model) {
  TensorSet set = model.weights;
  set.metadata = {{"kind", "model"},
                  {"version", std::to_string(model_format)},
                  {"format", "pt"},  // what safetensors' own PyTorch writer says
                  {"plan", to_line(model.plan)},
                  {"step", std::to_string(model.step)}};
  if (model.was_validated_with_all_windows) set.metadata["windows"] = "all";
  for (const auto& [name, value] : model.metrics) set.metadata[name] = to_line(value);
  return EncodedTensors(set);
}

ModelFile read_model(const fs::path& path) {
  ModelFile model = read_tensors(path, Verify::always);
  auto& metadata = model.weights.metadata;
  if (metadata["kind"] != "model") throw BadFile(path, "is not a model. Name a model.safetensors or best.safetensors.");
  require_known_format(path, std::stoi(metadata.at("version")), model_format);
  model.plan = read_plan(upgrade_plan(parse_json(metadata.at("plan"), path)), path);
  model.was_validated_with_all_windows = metadata.at("version") == "1" || metadata.contains("windows");
  model.step = std::stoll(metadata.at("step"));
  for (const auto& [name, text] : metadata) {
    if (name == "version" || name == "step") continue;
    if (const auto value = parse_number<double>(text)) model.metrics[name] = *value;
  }
  return model;
}

std::optional<ModelFile> read_model_if_whole(const fs::path& path) {
  try {
    if (is_present(path)) return read_model(path);
  } catch (const BadFile& error) {
    log::warn("{} It will be written again.", error.what());
  }
  return std::nullopt;
}

bool is_torch_file(const fs::path& path) {
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) return false;
  const MappedFile file(path);
  // A zip archive, or before PyTorch 1.6, a pickle of its magic number.
  return text_of(file.bytes()).starts_with("PK\x03\x04") || text_of(file.bytes()).starts_with("\x80\x02\x8a\x0al");
}

ModelFile read_weights(const fs::path& path) {
  if (!is_present(path)) throw BadFile(path, "does not exist. Name a model file, or a run's output folder.");
  ModelFile model = read_tensors(fs::is_directory(path) ? weights_file_in(path) : path, Verify::if_present);
  if (model.weights.metadata["kind"] == "checkpoint") model.weights = weights_in(model.weights);
  return model;
}

TensorSet weights_in(const TensorSet& checkpoint) {
  TensorSet weights;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (name.starts_with(weights_prefix)) weights.tensors[name.substr(weights_prefix.size())] = tensor;
  }
  return weights;
}

std::string digest_of(const TensorSet& weights) {
  std::vector<Bytes> pieces;
  for (const auto& [name, tensor] : weights.tensors) pieces.push_back(tensor.bytes);
  return checksum(pieces);
}

std::string read_script(const fs::path& path, const std::string& expected_checksum) {
  if (!is_present(path)) throw BadFile(path, "does not exist. Put the TorchScript network there.");
  std::string script = retry_read([&] { return read_file(path); });
  if (expected_checksum.empty() || checksum(script) == expected_checksum) return script;
  throw BadFile(path,
                "is not the TorchScript network that this run was started with. Its output folder has that one, as {}.",
                RunFolder().script());
}

}  // namespace trainer
