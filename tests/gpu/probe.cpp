// The real training loop on made-up data, for ci/gpu-check. It needs no file formats and no YAML, so it builds where
// only LibTorch and a compiler are.
//
// Usage: gpu_probe OUTPUT [KEY=VALUE]...

#include <c10/util/Exception.h>
#include <unistd.h>

#include <iostream>

#include "base/log.h"
#include "base/requests.h"
#include "device/choice.h"
#include "device/device.h"
#include "device/gpu.h"
#include "plan/recipe.h"
#include "task/classification/training.h"
#include "task/segmentation/training.h"
#include "train/training.h"

namespace trainer {
namespace {

constexpr int case_count = 6;

using Settings = std::map<std::string, std::string>;

Config config_for(const fs::path& output, Settings settings, const Ranks& ranks) {
  const RequestedConfig requested = read_requested(ConfigValues({{"output", output.native()},
                                                                 {"augment.rotate_degrees", 30},
                                                                 {"augment.crop_range", {0.5, 1}},
                                                                 {"model.dropout", settings["dropout"]},
                                                                 {"model.drop_path", settings["dropout"]},
                                                                 {"model.deep_supervision", settings["deep"] == "1"},
                                                                 {"train.accumulate", settings["accumulate"]},
                                                                 {"train.optimizer", settings["optimizer"]},
                                                                 {"guards.join_deadline", "1m"},
                                                                 {"checkpoint.every_steps", 10},
                                                                 {"checkpoint.staging", "off"}}));
  const ComputeConfig compute{.device = choose_device(settings["device"], settings["device"], ranks, find_gpus()),
                              .memory_limit = parse_size(settings["limit"]),
                              .precision = Json(settings["precision"]),
                              .threads = 2,
                              .deterministic = settings["deterministic"] == "1"};
  const Recipe recipe{.batch_size = std::stoi(settings["batch"]),
                      .steps = std::stoll(settings["steps"]),
                      .learning_rate = 1e-3,
                      .weight_decay = 1e-2,
                      .decay_norms = true,
                      .momentum = 0.9};
  return resolve_config(requested, {.compute = compute, .workers = 2, .cache = output / "cases"},
                        choices_of(recipe, requested.train));
}

Plan plan_for(const std::string& model, std::int64_t side, std::int64_t features) {
  Plan plan;
  plan.architecture = model;
  if (model == "unet") {
    plan.task = "segmentation";
    plan.preprocessing = {.spacing = {1, 1, 1}, .channels = {{}}};
    plan.parts["labeling"] = Labeling{.values = {0, 1}, .targets = {{.name = "bright", .painted = 1, .classes = {1}}}};
    plan.patch = {side, side, side};
    for (const std::int64_t level : {0, 1, 2, 3}) {
      const std::int64_t stride = level == 0 ? 1 : 2;
      plan.parts["stages"].push_back(
          {{"features", features << level}, {"kernel", {3, 3, 3}}, {"stride", {stride, stride, stride}}});
    }
    return plan;
  }
  plan.task = "classification";
  plan.parts["network"] = {
      {"width", 96}, {"heads", 3}, {"blocks", model == "swin_tiny" ? std::vector{2, 2} : std::vector{4}}};
  plan.preprocessing = {.channels = {3, {.normalization = Normalization::fixed}}, .dimensions = 2};
  plan.head = {.target = HeadType::single_label, .names = {"dark", "light"}};
  plan.patch = {64, 64, 1};
  return plan;
}

Manifest manifest_for(const Config& config, Settings settings) {
  Manifest manifest;
  manifest.run_id = "probe";
  manifest.first_steps = config.train.steps;
  manifest.first_micro_batch = config.train.micro_batch_size();
  manifest.plan = plan_for(settings["model"], std::stoll(settings["side"]), std::stoll(settings["features"]));
  manifest.datasets = {{.name = "made up", .annotated = {true}}};
  for (int i = 0; i < case_count; ++i) {
    manifest.cases.push_back(
        {.name = fmt::format("case_{}", i), .role = i < 2 ? Role::validation : Role::training, .shown = {i % 2}});
  }
  return manifest;
}

std::shared_ptr<CaseStore> make_cases(const Manifest& manifest, const fs::path& folder) {
  std::vector<CaseStore::Entry> entries;
  for (const CaseRecord& record : manifest.cases) entries.push_back({record.name, folder / record.name});
  return std::make_shared<CaseStore>(
      entries, [entries, shape = manifest.plan.patch](std::size_t index, const std::string&) {
        Image image(shape, 1);
        Mask label(shape, 1);
        Random(Key(index)).fill_normal(image.voxels, 1);
        std::ranges::transform(image.voxels, label.voxels.begin(), [](float value) { return value > 1; });
        write_prepared_case(
            entries[index].path,
            {.image = image, .source_grid = {.shape = shape}, .label = label, .truth = label, .foreground = {{}, {}}});
      });
}

Bitmap make_bitmap(std::size_t index) {
  std::vector<std::uint8_t> values(std::size_t{80} * 70 * 3);
  Random random{Key(index)};
  for (std::uint8_t& value : values) value = static_cast<std::uint8_t>(random.below(index % 2 == 0 ? 128 : 256));
  return {.width = 80, .height = 70, .channels = 3, .values = values};
}

class WarningCounter final : public c10::WarningHandler {
 public:
  void process(const c10::Warning& warning) override {
    if (warning.msg().find("synchronizing CUDA operation") != std::string::npos) ++count;
  }
  std::atomic<int> count = 0;
};

// Steps on one batch, as a peer would be timed.
Json time_steps(const Run& run) {
  Learner learner(run.network, *run.task, run.config);
  learner.initialize();
  const Batch batch = Batches(run).load(1);
  const auto step = [&] {
    learner.update(learner.compute(batch.samples, {.micro_batch = run.config.train.batch_size}), 1e-3);
  };
  for (int i = 0; i < 5; ++i) step();
  std::vector<double> seconds;
  for (std::int64_t i = 0; i < run.config.train.steps; ++i) {
    const auto start = std::chrono::steady_clock::now();
    step();
    seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  WarningCounter syncs;
  if (!run.config.compute.on_cpu()) {
    const c10::WarningUtils::WarningHandlerGuard guard(&syncs);
    gpu::warn_of_host_syncs();
    step();
  }
  return {{"seconds", seconds}, {"host_syncs", syncs.count.load()}};
}

[[noreturn]] void end(ExitCode code, std::string_view message) {
  if (!message.empty()) log::write(log::Level::error, message);
  ::_exit(to_int(code));
}

Json probe(const fs::path& output, const Settings& settings, ProcessGroup& group, Heartbeat& heartbeat) {
  const Ranks ranks = ranks_from_environment();
  const Config config = config_for(output, settings, ranks);
  const Manifest manifest = manifest_for(config, settings);
  const RunFolder folder{output};
  FileSystem& files = ranks.is_leader() ? real_file_system() : no_file_system();
  fs::create_directories(output / "cases");
  if (ranks.size > 1) {
    const auto identify = [output] { return RunIdentity{.place = output}; };
    group.join(rendezvous(ranks, config.guards.join_deadline, identify, [&] { heartbeat.beat(); }), config.guards,
               heartbeat, [](const RankExit& ending) { end(ending.code, ending.message); });
  }
  set_up_compute(config.compute);
  Journal journal(files, folder.journal());
  Events events(files, folder.events());
  Gauges gauges;
  InitialWeights initial_weights(std::nullopt);
  const Plan& plan = manifest.plan;
  const bool segments = plan.task == "segmentation";
  const auto no_mask = [](Bytes, const Labels&) { return MaskFile(); };
  std::shared_ptr<const TrainingTask> task;
  if (!segments)
    task = std::make_shared<ClassificationTraining>(manifest, config.values,
                                                    image_inputs(plan, config.values, make_bitmap));
  if (segments)
    task = std::make_shared<SegmentationTraining>(manifest, config, make_cases(manifest, config.cache), no_mask);
  const NetworkIo io{.input = plan.preprocessing,
                     .patch = plan.patch,
                     .voxel_outputs = segments ? 2 : 0,
                     .voxel_softmax = segments,
                     .head = plan.head};
  const auto network =
      architecture_of(plan).build({.plan = plan, .io = io, .device = config.compute.device, .values = config.values});
  const Run run{.config = config,
                .manifest = manifest,
                .task = task,
                .metric = {.name = segments ? "mean_dice" : "top1", .title = "validation"},
                .network = network,
                .initial_weights = initial_weights,
                .files = files,
                .group = group,
                .journal = journal,
                .events = events,
                .heartbeat = heartbeat,
                .gauges = gauges};
  Json result = settings.contains("time") ? time_steps(run) : train(run);
  events.flush(std::chrono::seconds(10));
  result["gpus"] = find_gpus().usable.size();
  result["hardware"] = describe_hardware(config.compute.device, group.size());
  result["best_precision"] = best_precision(config.compute.device);
  result["libtorch"] = libtorch_version();
  return result;
}

}  // namespace
}  // namespace trainer

int main(int argc, char** argv) {
  using namespace trainer;
  ::setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 0);
  install_request_handlers();
  Settings settings{{"device", "cuda"},     {"model", "unet"},  {"side", "32"},      {"features", "8"},
                    {"steps", "5"},         {"batch", "2"},     {"accumulate", "1"}, {"precision", "fp32"},
                    {"optimizer", "adamw"}, {"dropout", "0.1"}, {"deep", "1"},       {"deterministic", "1"}};
  for (const std::string& word : std::vector<std::string>(argv + std::min(argc, 2), argv + argc)) {
    settings[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  }
  Heartbeat heartbeat("starting", std::chrono::minutes(10),
                      [](const std::string&, const std::string& report) { end(ExitCode::io_error, report); });
  ProcessGroup group;
  try {
    std::cout << to_line(probe(argc > 1 ? argv[1] : ".", settings, group, heartbeat)) << '\n' << std::flush;
    group.leave(ExitCode::ok, "");
    end(ExitCode::ok, "");
  } catch (const Error& error) {
    end(error.code(), error.what());
  }
}
