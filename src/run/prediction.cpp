#include "run/prediction.h"

#include "base/checksum.h"
#include "base/log.h"
#include "base/requests.h"
#include "device/device.h"
#include "formats/scan.h"
#include "inference/ensemble.h"
#include "run/find_model.h"
#include "run/machine.h"
#include "system/posix.h"

namespace trainer {
namespace {

ComputeConfig compute_for(const PredictOptions& options) {
  RequestedConfig requested;
  try {
    requested = read_requested(ConfigValues({{"device", options.device}, {"train.precision", options.precision}}));
  } catch (const Error&) {
    throw Error(ExitCode::usage, "--device is \"{}\"; expected auto, cpu, cuda or cuda:N.", options.device);
  }
  return resolve_machine(requested, options.device).compute;
}

// Throws Error if the folder holds results that were written under another `identity`, which is all that decides them.
void claim_folder(const fs::path& folder, const Json& identity) {
  const fs::path marker = folder / ".model";
  const auto stored = read_small_file(marker);
  if (stored == to_line(identity) + "\n") return;
  Json without_precision = identity;  // as release 0.2.0 wrote it
  without_precision.erase("precision");
  if (stored == to_line(without_precision) + "\n") {
    log::warn("{}: does not record the precision of its results, so new ones may have a different one", folder);
    return;
  }
  for (const fs::path& entry : list_folder(folder)) {
    const bool is_result =
        scan_id(entry) || image_2d_id(entry) || is_dicom_folder(entry) || entry.filename() == predictions_name;
    if (!is_result) continue;
    throw Error(ExitCode::bad_output,
                "{}: holds {}, which this model did not write with these options and this precision. Choose an empty "
                "--output folder.",
                folder, entry.filename());
  }
  write_durably(real_file_system(), marker, to_line(identity) + "\n");
}

// A scripted network lies beside its model file.
Predictor load_predictor(const ModelFile& model, const ComputeConfig& compute) {
  const Plan& plan = model.plan;
  const auto network = architecture_of(plan).build({.plan = plan,
                                                    .io = task_of(plan).network_io(plan),
                                                    .device = compute.device,
                                                    .file = RunFolder{plan.source.parent_path()}.script()});
  load_weights(*network, model.weights, plan.source);
  return as_predictor(network, compute);
}

}  // namespace

void run_prediction(const PredictOptions& options, Process& process) {
  const ComputeConfig compute = compute_for(options);
  std::vector<ModelFile> models;
  std::vector<FoundModel> sources;
  Plan plan;
  for (const fs::path& run : options.runs) {
    const Plan& own =
        models.emplace_back(read_model(sources.emplace_back(find_model(run, options.best, process.heartbeat())).path))
            .plan;
    architecture_of(own);  // to refuse an unknown one before anything is written
    plan = models.size() == 1 ? own : common_plan(plan, own);
  }
  const auto mirror_axes = options.tta ? plan.mirror_axes : std::vector<int>();
  if (options.tta && mirror_axes.empty())
    log::warn("test-time augmentation (--tta) has no effect, since training did not mirror");

  const auto tick = [&] {
    process.heartbeat().beat();
    throw_if_stop_requested();
  };
  const auto start = [&](const Json& task_options) {
    Json identity{{"mirror_axes", mirror_axes}};
    identity.update(task_options);
    for (const ModelFile& model : models) identity["models"].push_back(checksum(encode_model(model).pieces()));
    identity["precision"] = compute.precision;
    process.hold(options.output);
    claim_folder(options.output, identity);

    set_up_compute(compute);
    std::vector<Predictor> members;
    members.reserve(models.size());
    for (const ModelFile& model : models) members.push_back(load_predictor(model, compute));
    return as_ensemble(std::move(members), mirror_axes, tick);
  };
  task_of(plan).predict(
      {.options = options, .plan = plan, .heartbeat = process.heartbeat(), .tick = tick, .start = start});
}

}  // namespace trainer
