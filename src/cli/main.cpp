#include <CLI/CLI.hpp>
#include <cstdlib>
#include <iostream>

#include "base/requests.h"
#include "cli/commands.h"
#include "dataset/decoders.h"
#include "device/device.h"
#include "formats/libraries.h"
#include "system/text.h"
#include "telemetry/activity.h"
#include "telemetry/crash_report.h"

namespace trainer {
namespace {

// LibTorch's initialisers take a good part of a second, and a stop request during them must end in 75 too.
[[gnu::used, gnu::section(".preinit_array")]] void (*const before_libraries)() = install_request_handlers;

void add_config_options(CLI::App& command, ConfigOptions& options) {
  command.add_option("--config", options.file, "The YAML file")->required()->type_name("FILE");
  command.add_option("--set", options.assignments, "Override a key, such as train.steps=500")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
}

// `train` may be left out.
void name_the_command(std::vector<std::string>& arguments, const CLI::App& app) {
  if (arguments.empty()) return;
  const std::string first = arguments[0];
  if (first.starts_with('-')) {
    if (first != "-h" && first != "--help" && first != "--version") arguments.insert(arguments.begin(), "train");
    return;
  }
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands(nullptr)) names.push_back(command->get_name());
  if (std::ranges::count(names, first) > 0) return;
  const auto close = first.ends_with(".yaml") || first.ends_with(".yml") ? "--config " + first : nearest(first, names);
  throw Error(ExitCode::usage, "{} is not a command. {}", first,
              close ? fmt::format("Did you mean {}?", *close) : fmt::format("The commands are {}.", join(names, ", ")));
}

void run(Process& process, std::vector<std::string> arguments) {
  CLI::App app("Trains medical segmentation models, and ends with the same weights however often it is killed.",
               "trainer");
  app.set_version_flag(
      "--version", fmt::format("trainer {} ({}, LibTorch {})", TRAINER_VERSION, TRAINER_FLAVOR, libtorch_version()));
  app.require_subcommand(1);

  ConfigOptions config;
  auto* train = app.add_subcommand("train", "Start or resume a run; this is the default command");
  add_config_options(*train, config);
  train->callback([&] { train_command(process, config); });

  auto* check = app.add_subcommand("check", "List the faults in a config and its data");
  add_config_options(*check, config);
  check->callback([&] { check_command(process, config); });

  PredictOptions prediction;
  auto* predict = app.add_subcommand("predict", "Segment scans with a trained model");
  predict->add_option("--run", prediction.run, "A run's output folder, or a model file")->required()->type_name("DIR");
  predict->add_option("--input", prediction.input, "A scan, or a folder of them")->required()->type_name("FILE|DIR");
  predict->add_option("--output", prediction.output, "The folder for the masks")->required()->type_name("DIR");
  predict->add_option("--device", prediction.device, "auto, cpu, cuda or cuda:N");
  predict->add_flag("--best", prediction.best, "Use the run's best validated model instead of its last");
  predict->callback([&] { predict_command(process, prediction); });

  EvaluateOptions evaluation;
  auto* evaluate = app.add_subcommand("evaluate", "Score masks against the true ones of the same name");
  evaluate->add_option("--truth", evaluation.truth, "The folder of true masks")->required()->type_name("DIR");
  evaluate->add_option("--prediction", evaluation.prediction, "The folder of masks to score")
      ->required()
      ->type_name("DIR");
  evaluate->add_flag("--json", evaluation.json, "Print JSON, with each case");
  evaluate->callback([&] { evaluate_command(process, evaluation); });

  fs::path demo_folder;
  auto* demo = app.add_subcommand("demo", "Make up some scans in a folder, and train on them for about a minute");
  demo->add_option("DIR", demo_folder, "Where the scans, the config and the run go")->required()->type_name("");
  demo->add_option("--set", config.assignments, "Override a key")->type_name("KEY=VALUE")->allow_extra_args(false);
  demo->callback([&] { demo_command(process, demo_folder, config.assignments); });

  if (arguments.empty())
    throw Error(ExitCode::usage, "no command was given. To train, pass --config FILE.\n{}", app.help());
  name_the_command(arguments, app);
  try {
    app.parse(std::vector(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::Success& request) {
    app.exit(request);
    std::cout.flush();
  } catch (const CLI::ParseError& error) {
    throw Error(ExitCode::usage, "{}. See trainer {} --help.", error.what(), arguments[0]);
  }
}

}  // namespace
}  // namespace trainer

int main(int argc, char** argv) {
  using namespace trainer;
  install_crash_report();
  quiet_image_libraries();
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments == std::vector<std::string>{decoder_command}) serve_as_decoder();
  ::setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 0);

  Process process;
  try {
    run(process, arguments);
    process.exit(ExitCode::ok, "");
  } catch (const Error& error) {
    process.exit(error.code(), error.what());
  } catch (const std::exception& error) {
    if (is_out_of_memory(error)) {
      const std::string_view cause = error.what();
      process.exit(ExitCode::cannot_continue,
                   fmt::format("{} does not fit in memory: {}. Allow more, or use a smaller model.",
                               process.heartbeat().phase(), cause.substr(0, cause.find('\n'))));
    }
    process.exit(ExitCode::io_error, fmt::format("{} failed: {}", process.heartbeat().phase(), error.what()));
  }
}
