#include "base/checksum.h"
#include "base/retry.h"
#include "cache/case_store.h"
#include "cli/commands.h"
#include "cli/find_model.h"
#include "cli/mask_folder.h"
#include "cli/predict_classes.h"
#include "cli/set_up.h"
#include "config/schema.h"
#include "dataset/decoders.h"
#include "dataset/scan_folder.h"
#include "device/device.h"
#include "formats/scan.h"
#include "predict/ensemble.h"
#include "predict/patch_model.h"
#include "system/posix.h"
#include "system/text.h"
#include "telemetry/activity.h"
#include "telemetry/progress.h"

namespace trainer {
namespace {

Config config_for(const PredictOptions& options) {
  Config config;
  try {
    config = config_from_json({{"device", options.device}, {"train", {{"precision", options.precision}}}}, "--device");
  } catch (const Error&) {
    throw Error(ExitCode::usage, "--device is \"{}\"; expected auto, cpu, cuda or cuda:N.", options.device);
  }
  resolve_for_machine(config, options.device);
  return config;
}

// The models, and what is asked of them.
struct Recipe {
  std::vector<fs::path> paths;
  std::vector<ModelFile> files;
  Plan plan;
  std::vector<int> mirror_axes;
  SegmentOptions options;
};

Recipe read_recipe(const PredictOptions& options) {
  Recipe recipe;
  for (const fs::path& run : options.runs) {
    const fs::path& path = recipe.paths.emplace_back(find_model(run, options.best));
    const Plan& plan = recipe.files.emplace_back(read_model(path)).plan;
    recipe.plan = recipe.files.size() == 1 ? plan : common_plan(recipe.plan, recipe.paths[0], plan, path);
  }
  if (options.mirror) recipe.mirror_axes = recipe.plan.mirror_axes;
  if (options.mirror && recipe.mirror_axes.empty()) log::warn("--mirror does nothing: training did not mirror");
  if (recipe.plan.task == Task::classification && options.overlap != default_overlap)
    log::warn("--overlap does nothing: the model classifies");
  recipe.options.overlap = options.overlap;
  recipe.options.largest_component =
      find_targets(recipe.plan.labeling, options.largest_component, "--largest-component", ExitCode::usage);
  return recipe;
}

// Equal for recipes that give equal masks.
std::string identity_of(const Recipe& recipe) {
  Json identity{{"mirror_axes", recipe.mirror_axes},
                {"overlap", recipe.options.overlap},
                {"largest_component", recipe.options.largest_component}};
  for (const ModelFile& file : recipe.files) identity["models"].push_back(checksum(encode_model(file).pieces()));
  return to_line(identity) + "\n";
}

PatchModel load_models(const Recipe& recipe, const Config& config) {
  std::vector<PatchModel> members;
  members.reserve(recipe.files.size());
  for (std::size_t i = 0; i < recipe.files.size(); ++i) {
    members.push_back(
        load_patch_model(recipe.files[i], recipe.paths[i], config.device, config.train.precision.value()));
  }
  return as_ensemble(std::move(members), recipe.mirror_axes, recipe.options.tick);
}

}  // namespace

void predict_command(Process& process, const PredictOptions& options) {
  const Config config = config_for(options);
  Heartbeat& heartbeat = process.heartbeat();
  Recipe recipe = read_recipe(options);
  recipe.options.tick = [&] {
    heartbeat.beat();
    throw_if_stop_requested();
  };
  const Plan& plan = recipe.plan;
  if (plan.task == Task::classification) {
    const auto pictures = list_pictures(options.input);
    process.hold(options.output);
    claim_folder(options.output, identity_of(recipe));
    set_up_compute(config);
    return predict_classes(pictures, options.output, plan, load_models(recipe, config), config, heartbeat);
  }
  const auto scans =
      list_scans(options.input, "--input", plan.preprocessing.one_file ? 1 : std::ssize(plan.preprocessing.channels));
  process.hold(options.output);
  const MaskFolder output(options.output, identity_of(recipe));
  set_up_compute(config);

  const PatchModel model = load_models(recipe, config);
  Decoders decoders(heartbeat, config.guards.decode_deadline);
  const auto predict = [&](const std::string& id, const std::vector<std::string>& files) {
    const std::string stamp = MaskFolder::stamp(files);
    PrepareJob job;
    job.images = files;
    job.preprocessing = plan.preprocessing;
    job.destination = options.output / ".prepared.safetensors";
    for (const auto& warning : decoders.prepare(id, job)) log::warn("{}", warning);
    const Activity activity("predicting " + id);
    const PreparedCase prepared = read_prepared_case(MappedFile(job.destination), job.destination, Verify::always);
    real_file_system().remove_all(job.destination);
    Segmentation result = segment(prepared, plan, model, recipe.options);
    heartbeat.enter("writing a mask", config.guards.write_deadline);
    const Labels labels = to_source_labels(std::move(result.mask), prepared.source_grid, plan.labeling);
    output.write(id, stamp, encode_mask(prepared.source_header, labels), by_output(plan.head, result.probabilities));
    heartbeat.report_progress("predicted " + id);
  };

  std::vector<std::string> pending;
  for (const auto& [id, files] : scans) {
    if (!output.is_finished(id, files)) pending.push_back(id);
  }
  if (pending.size() < scans.size()) log::info("skipping {} cases that are finished", scans.size() - pending.size());

  std::vector<std::string> failed;
  Progress progress("predicting", "case", 0, std::ssize(pending), config.log.every);
  for (std::int64_t done = 0; const std::string& id : pending) {
    heartbeat.enter("predicting", config.guards.step_deadline);
    try {
      predict(id, scans.at(id));
    } catch (const BadCase& fault) {
      log::warn("{}", fault.what());
      failed.push_back(id);
    }
    progress.update(++done);
  }
  if (!failed.empty()) {
    throw Error(ExitCode::bad_data,
                "{} of {} scans have no mask, for the causes above: {}. Mend them and run this again.", failed.size(),
                scans.size(), join(failed, ", "));
  }
  log::info("the masks are in {}", options.output);
}

}  // namespace trainer
