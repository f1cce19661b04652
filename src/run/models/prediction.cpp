#include "run/models/prediction.h"

#include "base/checksum.h"
#include "base/log.h"
#include "base/requests.h"
#include "device/device.h"
#include "inference/ensemble.h"
#include "run/config.h"
#include "run/find_model.h"
#include "run/machine.h"
#include "run/trust.h"
#include "system/text.h"
#include "task/prediction_folder.h"

namespace trainer {
namespace {

MachineConfig machine_for(const PredictOptions& options, const Ranks& ranks) {
  RequestedConfig requested;
  try {
    requested = read_requested(config_schema(),
                               ConfigValues({{"device", options.device}, {"train.precision", options.precision}}));
  } catch (const Error&) {
    throw Error(ExitCode::usage, "--device is \"{}\"; expected auto, cpu, cuda or cuda:N.", options.device);
  }
  return resolve_machine(requested, options.device, ranks);
}

// `settings` are all that decides the results, besides the scans.
void claim_folder(const PredictionFolder& folder, const Json& settings, const EarlierPredictions& earlier,
                  const PredictionJob& job, const std::function<void()>& lock) {
  folder.require_free(settings, job.inputs, earlier);
  if (earlier.exist()) {
    lock();
    folder.upgrade(settings, earlier);
  }
  job.check_outputs();
  if (!earlier.exist()) lock();
  folder.claim(settings);
}

// The axes of test-time augmentation. An ensemble uses it by default if each of its models would.
std::vector<int> choose_tta(const PredictOptions& options, const std::vector<FoundModel>& models, const Plan& common) {
  const auto uses_tta = [](const FoundModel& each) { return each.model.is_nnunets() || each.model.plan.uses_tta(); };
  std::vector<int> axes = common.tta_axes(options.tta.value_or(std::ranges::all_of(models, uses_tta)));
  if (options.tta == true && axes.empty())
    log::warn("test-time augmentation (--tta) has no effect, since training did not mirror");
  if (!options.tta && !axes.empty())
    log::info("this uses test-time augmentation; --no-tta is up to {} times as fast", 1 << axes.size());
  return axes;
}

}  // namespace

PredictionSession::PredictionSession(const PredictOptions& options, const Ranks& ranks, Process& process)
    : process_(process),
      machine_(machine_for(options, ranks)),
      decoders_(process.heartbeat(), GuardConfig().decode_deadline) {
  ComputeConfig& compute = machine_.compute;
  for (const fs::path& run : options.runs)
    std::ranges::move(find_models(run, options.best, process.heartbeat()), std::back_inserter(found_));
  plan_ = found_.at(0).model.plan;
  for (const FoundModel& each : found_) {
    architecture_of(each.model.plan);  // to refuse an unknown one before anything is written
    if (!options.trusts_network) require_trusted({each.model.plan.source.parent_path()}, each.model.plan);
    plan_ = common_plan(plan_, each.model.plan);
  }
  if (options.format != PredictOptions().format && plan_.task != "segmentation")
    throw Error(ExitCode::usage, "--format is for masks, and this model classifies. Remove it.");
  if (options.precision == "auto" && architecture_of(plan_).uses_winograd)
    compute.precision = best_precision_for_winograd(compute.device);
  if (options.precision == "auto" && found_[0].model.is_nnunets())
    compute.precision = compute.on_cpu() ? Precision::fp32 : Precision::fp16;
  uses_all_windows_ = options.uses_all_windows || found_[0].model.needs_all_windows() || found_.size() > 1 ||
                      (!options.output.empty() && PredictionFolder{options.output}.began_with_all_windows());
  mirror_axes_ = choose_tta(options, found_, plan_);
  if (plan_.preprocessing.orientation == AxisOrder::file && plan_.preprocessing.file_axes.empty()) {
    log::info(
        "as in nnU-Net, this model takes each file's axes as they are stored, so scans need the orientation of its "
        "training data");
  }
}

void PredictionSession::tick() const {
  process_.heartbeat().beat();
  throw_if_stop_requested();
}

void PredictionSession::load(EarlierPredictions* earlier) {
  if (found_.empty()) return;
  set_up_compute(machine_.compute);
  for (FoundModel& each : std::exchange(found_, {})) {
    checksums_.push_back(checksum(encode_model(each.model).pieces()));
    if (earlier != nullptr) earlier->recognize(each.model, checksums_.back());
    members_.push_back(load_predictor(std::exchange(each.model, ModelFile()), machine_.compute));
  }
}

Predictor PredictionSession::start(const PredictOptions& options, const PredictionJob& job, ProcessGroup& group,
                                   bool is_private) {
  EarlierPredictions earlier(options.output);
  load(&earlier);
  Json identity{{"mirror_axes", mirror_axes_}};
  identity.update(job.options);
  if (options.format != PredictOptions().format) identity["format"] = options.format;
  if (!uses_all_windows_) identity["adaptive_windows"] = true;
  if (!options.series.empty()) identity["series"] = join(options.series, ", ");
  identity["models"] = checksums_;
  identity["precision"] = machine_.compute.precision;
  const auto lock = [&] {
    if (!is_private) process_.hold(options.output);
  };
  if (group.is_leader()) claim_folder({options.output}, identity, earlier, job, lock);
  if (group.broadcast("the models", to_line(identity)) != to_line(identity)) {
    throw Error(ExitCode::usage,
                "rank {} has other models, options or precision than rank 0. Give all ranks the same ones.",
                group.ranks().rank);
  }
  return as_ensemble(members_, mirror_axes_, [this] { tick(); }, job.vote);
}

void PredictionSession::predict(const PredictOptions& options, ProcessGroup& group, bool is_private) {
  task_of(plan_).predict({.options = options,
                          .plan = plan_,
                          .uses_all_windows = uses_all_windows_,
                          .group = group,
                          .workers = machine_.workers,
                          .heartbeat = process_.heartbeat(),
                          .decoders = decoders_,
                          .tick = [this] { tick(); },
                          .start = [&](const PredictionJob& job) { return start(options, job, group, is_private); }});
}

void run_prediction(const PredictOptions& options, Process& process) {
  const Ranks ranks = ranks_from_environment();
  if (!ranks.is_leader()) log::speak_as_follower(ranks.rank);
  PredictionSession session(options, ranks, process);
  RunSettings settings;
  settings.output = fs::absolute(options.output).lexically_normal();
  session.predict(options, process.join(ranks, settings, [] {}));
}

}  // namespace trainer
