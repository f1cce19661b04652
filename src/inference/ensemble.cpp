#include "inference/ensemble.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>

#include <algorithm>

#include "model/network.h"

namespace trainer {
namespace {

// Each combination of the axes, as dimensions of a batch.
std::vector<std::vector<std::int64_t>> mirror_images(const std::vector<int>& axes) {
  std::vector<std::vector<std::int64_t>> all(1);
  for (const int axis : axes) {
    for (auto dimensions : std::vector(all)) {
      dimensions.push_back(4 - axis);
      all.push_back(dimensions);
    }
  }
  return all;
}

at::Tensor flipped(const at::Tensor& batch, const std::vector<std::int64_t>& dimensions) {
  return dimensions.empty() ? batch : batch.flip(dimensions);
}

void add_scaled(at::Tensor& total, const at::Tensor& values, double factor) {
  total = total.defined() ? total.add_(values, factor) : values * factor;
}

void add_scaled(NetworkOutput& total, const NetworkOutput& output, double factor) {
  total.voxel_logits.resize(output.voxel_logits.size());
  if (!output.voxel_logits.empty()) add_scaled(total.voxel_logits[0], output.voxel_logits[0], factor);
  if (output.head_logits.defined()) add_scaled(total.head_logits, output.head_logits, factor);
}

Predictor with_mirroring(Predictor model, const std::vector<int>& axes, const std::function<void()>& between) {
  model.run = [run = model.run, views = mirror_images(axes), between](const at::Tensor& batch) {
    NetworkOutput mean;
    for (const auto& view : views) {
      between();
      NetworkOutput output = run(flipped(batch, view));
      if (views.size() == 1) return output;
      for (at::Tensor& logits : output.voxel_logits) logits = flipped(logits, view);
      add_scaled(mean, output, 1 / static_cast<double>(views.size()));
    }
    return mean;
  };
  return model;
}

// For each class that both postprocess by size, the milder step. Any other step must be in both.
std::vector<Json> common_steps(const std::vector<Json>& ours, const std::vector<Json>& theirs) {
  const auto strictness = [](const Json& step) {
    return std::pair(step.value("least_probability", -1.0), step.value("least_volume", 0.0));
  };
  std::vector<Json> common;
  for (const Json& step : ours) {
    const auto other = std::ranges::find_if(theirs, [&](const Json& each) {
      return each.at("class") == step.at("class") && each.contains("least_volume") == step.contains("least_volume");
    });
    if (other != theirs.end()) common.push_back(std::ranges::min(step, *other, {}, strictness));
  }
  return common;
}

}  // namespace

Predictor as_ensemble(std::vector<Predictor> members, const std::vector<int>& mirror_axes,
                      const std::function<void()>& between, Vote vote) {
  for (Predictor& member : members) member = with_mirroring(member, mirror_axes, between);
  if (members.size() == 1) return members[0];
  const auto run = [members, vote = std::move(vote)](const at::Tensor& batch) {
    NetworkOutput mean;
    std::vector<at::Tensor> votes;
    for (const Predictor& member : members) {
      const NetworkOutput output = member.run(batch);
      add_scaled(mean, output, 1 / static_cast<double>(members.size()));
      if (vote) votes.push_back(vote(output.voxel_logits[0].transpose(0, 1)));
    }
    if (vote) mean.votes = at::stack(votes, 1);
    return mean;
  };
  return {.device = members.at(0).device, .run = run};
}

Plan common_plan(Plan first, Plan other) {
  other.preprocessing.reads_stack_spacing = first.preprocessing.reads_stack_spacing;
  other.preprocessing.converts_units = first.preprocessing.converts_units;
  if (first.preprocessing.file_axes.empty()) first.preprocessing.file_axes = other.preprocessing.file_axes;
  if (other.preprocessing.file_axes.empty()) other.preprocessing.file_axes = first.preprocessing.file_axes;
  // A model that was padded with zeros has seen air too, but not the other way round.
  if (other.parts.contains("padding")) first.parts.emplace("padding", Json(other.parts["padding"]));
  if (first.parts.contains("padding")) other.parts.emplace("padding", Json(first.parts["padding"]));
  const Json ours = first;
  const Json theirs = other;
  for (const auto& [part, value] : ours.items()) {
    const bool may_differ =
        std::ranges::count(std::array{"network", "stages", "mirror_axes", "postprocessing", "input_profile",
                                      "least_volumes", "sometimes_absent", "own_loss", "tta"},
                           part) > 0;
    if (may_differ || value == theirs.value(part, Json())) continue;
    throw Error(
        ExitCode::bad_data,
        "{} and {} cannot form an ensemble: their plans differ in {}, {} versus {}. Use folds of the same config.",
        first.source, other.source, part, to_line(value), to_line(theirs.value(part, Json())));
  }
  std::erase_if(first.mirror_axes, [&](int axis) { return std::ranges::count(other.mirror_axes, axis) == 0; });
  first.postprocessing = common_steps(first.postprocessing, other.postprocessing);
  return first;
}

}  // namespace trainer
