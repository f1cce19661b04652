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
#include "train/batches.h"
#include "train/learner.h"
#include "train/training.h"

namespace trainer {
namespace {

constexpr int case_count = 6;

using Settings = std::map<std::string, std::string>;

Plan plan_for(const std::string& model, std::int64_t side, std::int64_t features) {
  Plan plan;
  plan.network.name = Json(model);
  if (model == "unet") {
    plan.preprocessing = {.spacing = {1, 1, 1}, .channels = {{}}};
    plan.labeling = {.values = {0, 1}, .targets = {{.name = "bright", .painted = 1, .classes = {1}}}};
    plan.patch = {side, side, side};
    for (const std::int64_t level : {0, 1, 2, 3}) {
      const std::int64_t stride = level == 0 ? 1 : 2;
      plan.stages.push_back({.features = features << level, .kernel = {3, 3, 3}, .stride = {stride, stride, stride}});
    }
    return plan;
  }
  plan.task = Task::classification;
  plan.network.width = 96;
  plan.network.heads = 3;
  plan.network.blocks = model == "swin_tiny" ? std::vector<std::int64_t>{2, 2} : std::vector<std::int64_t>{4};
  plan.preprocessing = {.channels = {3, {.normalization = Normalization::fixed}}, .dimensions = 2};
  plan.head = {.target = HeadTarget::whole_case, .names = {"dark", "light"}};
  plan.patch = {64, 64, 1};
  return plan;
}

Manifest manifest_for(const fs::path& output, Settings settings, const Ranks& ranks) {
  Manifest manifest;
  Config& config = manifest.config;
  config.output = output;
  config.device = choose_device(settings["device"], settings["device"], ranks, find_gpus());
  if (settings.contains("limit")) config.device_memory_limit = parse_size(settings["limit"]);
  config.data.workers = 2;
  config.augment.rotate_degrees = 30;
  config.augment.crop_range = {0.5, 1};
  config.model.dropout = std::stod(settings["dropout"]);
  config.model.deep_supervision = settings["deep"] == "1";
  const std::map<std::string, Precision> precisions{
      {"fp32", Precision::fp32}, {"bf16", Precision::bf16}, {"fp16", Precision::fp16}};
  config.train = {.steps = std::stoll(settings["steps"]),
                  .batch_size = std::stoi(settings["batch"]),
                  .accumulate = std::stoi(settings["accumulate"]),
                  .precision = precisions.at(settings["precision"]),
                  .threads = 2,
                  .deterministic = settings["deterministic"] == "1",
                  .optimizer = settings["optimizer"] == "sgd" ? OptimizerKind::sgd : OptimizerKind::adamw,
                  .learning_rate = 1e-3,
                  .weight_decay = 1e-2,
                  .momentum = 0.9,
                  .warmup_steps = 0};
  config.guards.join_deadline = std::chrono::minutes(1);
  config.checkpoint = {.every_steps = 10, .staging = "off"};
  manifest.run_id = "probe";
  manifest.first_steps = config.train.steps.value();
  manifest.first_micro_batch = micro_batch_size(config.train);
  manifest.plan = plan_for(settings["model"], std::stoll(settings["side"]), std::stoll(settings["features"]));
  manifest.datasets = {{.name = "made up", .annotated = {true}}};
  for (int i = 0; i < case_count; ++i) {
    manifest.cases.push_back(
        {.name = fmt::format("case_{}", i), .role = i < 2 ? Role::validation : Role::training, .shown = {i % 2}});
  }
  return manifest;
}

std::shared_ptr<CaseStore> make_cases(const Manifest& manifest) {
  std::vector<CaseStore::Entry> entries;
  for (const CaseRecord& record : manifest.cases)
    entries.push_back({record.name, manifest.config.output / "cases" / record.name});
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

Picture make_picture(std::size_t index) {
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
  Learner learner(run.config(), run.manifest.plan);
  learner.start();
  const Batch batch = Batches(run).take(1);
  const auto step = [&] { learner.step(batch.share, run.config().train.batch_size.value(), 1e-3, [] {}); };
  for (int i = 0; i < 5; ++i) step();
  std::vector<double> seconds;
  for (std::int64_t i = 0; i < run.config().train.steps; ++i) {
    const auto start = std::chrono::steady_clock::now();
    step();
    seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  WarningCounter syncs;
  if (run.config().device != "cpu") {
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

Json probe(const fs::path& output, const Settings& settings, Team& team, Heartbeat& heartbeat) {
  const Manifest manifest = manifest_for(output, settings, team.ranks());
  const RunFolder folder{output};
  FileSystem& files = team.leads() ? real_file_system() : no_file_system();
  fs::create_directories(output / "cases");
  team.join(manifest.config.guards, heartbeat, [] {}, [](const Ending& ending) { end(ending.code, ending.message); });
  set_up_compute(manifest.config);
  Journal journal(files, folder.journal());
  Events events(files, folder.events());
  Gauges gauges;
  const Run run{.folder = folder,
                .manifest = manifest,
                .cases = make_cases(manifest),
                .load_picture = make_picture,
                .team = team,
                .journal = journal,
                .events = events,
                .heartbeat = heartbeat,
                .gauges = gauges,
                .encode_mask = [](Bytes, const Labels&) { return MaskFile(); }};
  Json result = settings.contains("time") ? time_steps(run) : train(run);
  events.flush(std::chrono::seconds(10));
  result["gpus"] = find_gpus().usable.size();
  result["hardware"] = describe_hardware(manifest.config.device, team.size());
  result["best_precision"] =
      std::array{"fp32", "bf16", "fp16"}.at(static_cast<int>(best_precision(manifest.config.device)));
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
  Team team(ranks_from_environment());
  try {
    std::cout << to_line(probe(argc > 1 ? argv[1] : ".", settings, team, heartbeat)) << '\n' << std::flush;
    team.leave(ExitCode::ok, "");
    end(ExitCode::ok, "");
  } catch (const Error& error) {
    end(error.code(), error.what());
  }
}
