#include "checkpoint/run_results.h"

#include <ranges>

#include "base/log.h"
#include "base/read_file.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/directory.h"
#include "checkpoint/journal.h"

namespace trainer {
namespace {

// The step at which a run ends that is asked for `steps`.
std::int64_t end_of_schedule(const RunFolder& folder, std::int64_t first_steps, std::int64_t steps) {
  const Journal journal(no_file_system(), folder.journal());
  return steps == journal.requested_steps(first_steps) ? journal.last_step(first_steps) : steps;
}

// Whether a result of this step belongs to the schedule of the run's latest start.
bool is_present_end(const RunFolder& folder, std::int64_t step) {
  const auto manifest = read_manifest_head(folder.manifest());
  return !manifest ||
         step == end_of_schedule(folder, manifest->at("first_steps"), manifest->at("config").at("train").at("steps"));
}

std::optional<ModelFile> present_model(const RunFolder& folder) {
  if (!is_present(folder.model())) return std::nullopt;
  ModelFile model = read_model(folder.model());
  if (!is_present_end(folder, model.step)) return std::nullopt;
  if (!is_present(folder.manifest()) || folder.owns(folder.model())) return model;
  throw BadFile(folder.model(),
                "is not the model that this run wrote. Name the file itself to use it, or move it away.");
}

std::optional<Json> stored_summary(const RunFolder& folder) {
  try {
    if (!folder.owns(folder.summary())) return std::nullopt;
    Json summary = read_json(folder.summary());
    return summary.contains("step") ? std::optional(std::move(summary)) : std::nullopt;
  } catch (const BadFile&) {
    return std::nullopt;
  }
}

// The run may remove a checkpoint between its listing and its reading.
std::optional<ModelFile> newest_checkpoint_as_model(const RunFolder& folder) {
  const auto manifest = read_manifest(folder.manifest());
  const CheckpointDirectory directory(no_file_system(), folder.checkpoints());
  for (std::vector<std::int64_t> tried; manifest && tried != directory.steps();) {
    tried = directory.steps();
    for (const std::int64_t step : std::views::reverse(tried)) {
      try {
        const Checkpoint checkpoint = read_checkpoint(directory.file(step));
        if (checkpoint.label.run_id != manifest->run_id) throw BadFile(directory.file(step), "belongs to another run.");
        if (Journal(no_file_system(), folder.journal()).outdates(checkpoint.label.journal_length, step)) continue;
        log::info("this run has not finished, so its newest checkpoint is used, which is of step {}", step);
        return ModelFile{.plan = manifest->plan,
                         .step = step,
                         .metrics = {},
                         .weights = weights_in(checkpoint.state),
                         .owner = checkpoint.file,
                         .is_transient = true};
      } catch (const Error& error) {
        if (error.code() != ExitCode::bad_data && error.code() != ExitCode::io_error) throw;
        if (is_present(directory.file(step))) log::warn("{} An earlier checkpoint is tried.", error.what());
      }
    }
  }
  return std::nullopt;
}

}  // namespace

bool has_trained(const RunFolder& folder) {
  return !CheckpointDirectory(no_file_system(), folder.checkpoints()).steps().empty() || is_present(folder.journal()) ||
         is_present(folder.model()) || (is_present(folder.metrics()) && stamp_of(folder.metrics()).size > 0);
}

ModelFile weights_of_run(const RunFolder& folder, const fs::path& name) {
  if (auto model = present_model(folder)) return std::move(*model);
  if (auto model = newest_checkpoint_as_model(folder)) return std::move(*model);
  if (is_present(folder.model())) {
    throw BadFile(name, "has no checkpoint, and its {} is from before it was extended. Name that file to use it.",
                  folder.model().filename());
  }
  throw BadFile(name, "has no {} and no checkpoint. Name the output folder of a run that has saved one.",
                folder.model().filename());
}

bool has_present_model(const RunFolder& folder) { return present_model(folder).has_value(); }

std::optional<Json> present_summary(const RunFolder& folder) {
  auto summary = stored_summary(folder);
  return summary && is_present_end(folder, summary->at("step")) ? summary : std::nullopt;
}

std::optional<Json> finished_summary(const RunFolder& folder, const Manifest& manifest, std::int64_t steps) {
  const std::int64_t end = end_of_schedule(folder, manifest.first_steps, steps);
  const auto model = read_model_if_whole(folder.model());
  if (!model || model->step != end || !folder.owns(folder.model())) return std::nullopt;
  auto summary = stored_summary(folder);
  return summary && summary->at("step") == end ? summary : std::nullopt;
}

int count_stored_folds(const CrossValidationFolder& folder) {
  const Json description = read_json(folder.description());
  const auto number = [&](const char* key) {
    if (description.contains(key) && description[key].is_number_unsigned() && description[key] <= 1000)
      return description[key].get<int>();
    throw BadFile(folder.description(), "is damaged. Delete it, and run trainer crossval again.");
  };
  require_known_format(folder.description(), number("version"), cross_validation_format);
  return number("folds");
}

std::optional<Json> present_summary(const CrossValidationFolder& folder) {
  if (!is_present(folder.summary())) return std::nullopt;
  Json summary = read_json(folder.summary());
  for (int number = 0; const Json& fold : summary.value("folds", Json::array())) {
    const RunFolder run = folder.fold(number++);
    if (!is_present(run.manifest()) || !is_present(run.summary()) || !is_present_end(run, fold.at("step")))
      return std::nullopt;
    const std::string metric = summary.at("metric");
    if (read_json(run.summary()).value(metric, Json()) != fold.at(metric)) return std::nullopt;
  }
  return summary;
}

}  // namespace trainer
