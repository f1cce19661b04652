#include "checkpoint/model_file.h"

#include "base/checksum.h"
#include "base/retry.h"
#include "checkpoint/nnunet_aliases.h"
#include "checkpoint/run_folder.h"
#include "checkpoint/shelf.h"

namespace trainer {
namespace {

constexpr int model_format = 1;

ModelFile read_tensors(const fs::path& path, Verify verify) {
  const auto file = std::make_shared<const std::string>(retry_read([&] { return read_file(path); }));
  if (file->starts_with("PK\x03\x04")) {
    throw BadFile(path, "is in PyTorch's own format. Save its state_dict with safetensors.torch.save_file.");
  }
  return {.plan = {}, .weights = decode_tensors(bytes_of(*file), path, verify), .owner = file};
}

fs::path weights_file_in(const fs::path& folder) {
  const RunFolder run{folder};
  for (const fs::path& path : {run.model(), folder / "state.safetensors"}) {
    if (is_present(path)) return path;
  }
  const Shelf shelf(real_file_system(), run.checkpoints());
  const auto steps = shelf.steps();
  if (steps.empty()) throw BadFile(folder, "holds no model and no checkpoint. Name a run's output folder.");
  return shelf.file(steps.back());
}

}  // namespace

EncodedTensors encode_model(const ModelFile& model) {
  TensorSet set = model.weights;
  set.metadata = {{"kind", "model"},
                  {"version", std::to_string(model_format)},
                  {"format", "pt"},  // what safetensors' own PyTorch writer says
                  {"plan", to_line(model.plan)},
                  {"step", std::to_string(model.step)},
                  {model.plan.score_name(), to_line(model.score)}};
  return EncodedTensors(set);
}

ModelFile read_model(const fs::path& path) {
  ModelFile model = read_tensors(path, Verify::always);
  auto& metadata = model.weights.metadata;
  if (metadata["kind"] != "model") throw BadFile(path, "is not a model. Name a model.safetensors or best.safetensors.");
  require_known_format(path, std::stoi(metadata.at("version")), model_format);
  model.plan = parse_json(metadata.at("plan"), path);
  model.step = std::stoll(metadata.at("step"));
  model.score = parse_json(metadata.at(model.plan.score_name()), path);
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

ModelFile read_weights(const fs::path& path) {
  if (!is_present(path)) throw BadFile(path, "does not exist. Name a model file, or a run's output folder.");
  ModelFile model = read_tensors(fs::is_directory(path) ? weights_file_in(path) : path, Verify::if_present);
  if (model.weights.metadata["kind"] != "checkpoint") return model;
  TensorSet weights;
  for (const auto& [name, tensor] : model.weights.tensors) {
    if (name.starts_with(weights_prefix)) weights.tensors[name.substr(weights_prefix.size())] = tensor;
  }
  model.weights = std::move(weights);
  return model;
}

std::string checksum_of_weights(const fs::path& path) {
  const ModelFile model = read_weights(path);
  return checksum(EncodedTensors({.metadata = {}, .tensors = model.weights.tensors}).pieces());
}

TensorSet as_weights_of(const Plan& plan, const TensorSet& weights) {
  return plan.network.name == Architecture::unet ? without_aliases(weights) : weights;
}

std::string read_script(const fs::path& path, const NetworkPlan& plan) {
  if (!is_present(path)) throw BadFile(path, "does not exist. Put the scripted network there.");
  std::string script = retry_read([&] { return read_file(path); });
  if (plan.script.empty() || checksum(script) == plan.script) return script;
  throw BadFile(path,
                "is not the scripted network that this run was started with. Its output folder has that one, as {}.",
                RunFolder().script());
}

}  // namespace trainer
