#include "cli/command_line.h"

#include <CLI/CLI.hpp>
#include <iostream>

#include "cli/commands.h"
#include "cli/print.h"
#include "run/config.h"
#include "run/machine.h"
#include "run/models/export.h"
#include "run/models/prediction.h"
#include "run/models/server.h"
#include "run/models/verification.h"
#include "system/posix.h"
#include "system/text.h"

namespace trainer {
namespace {

// CLI::Range lets "nan" through.
CLI::Validator number_within(double low, double high) {
  const std::string range = fmt::format("{} to {}", low, high);
  return {[=](const std::string& text) {
            double value = 0;
            const bool fits = CLI::detail::lexical_cast(text, value) && value >= low && value <= high;
            return fits ? std::string() : fmt::format("\"{}\" is not a number from {}", text, range);
          },
          range};
}

void add_assignments(CLI::App& command, std::vector<std::string>& assignments,
                     const char* example = "train.steps=500") {
  command.add_option("--set", assignments, fmt::format("Override a key, such as {}", example))
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
}

void add_config_options(CLI::App& command, ConfigOptions& options) {
  command.add_option("CONFIG,--config", options.file, "The YAML file")->required()->type_name("FILE");
  add_assignments(command, options.assignments);
}

void add_trust_flag(CLI::App& command, bool& trusts) {
  command.add_flag("--trust-network", trusts, "Run the TorchScript network of a folder from elsewhere, which is code");
}

void add_validate_options(CLI::App& command, ValidateOptions& options) {
  command.add_option("--run", options.run, "The run's output folder")->required()->type_name("DIR");
  add_assignments(command, options.assignments, "validation.tta=true");
  command.add_flag("--best", options.best, "Use the run's best validated model instead of its last");
  command.add_flag("--subset", options.subset, "Score the other cases if some cannot be read");
  add_trust_flag(command, options.trusts_network);
  command.add_option("--output", options.output, "Keep the summary and the predictions in this folder")
      ->type_name("DIR");
}

void add_series_option(CLI::App& command, auto& series) {
  command
      .add_option("--series", series,
                  "Which series of a DICOM folder to read: its number, modality, description or UID")
      ->allow_extra_args(false)
      ->type_name("NAME");
}

void add_inspect_options(CLI::App& command, InspectOptions& options) {
  command.add_option("FILE", options.path, "A file, or a folder of DICOM slices")->required()->type_name("");
  auto* label = command.add_flag("--label", options.label, "Read it as a mask");
  command.add_option("--image", options.image, "Show the mask on this scan's grid, as a DICOM SEG or RTSTRUCT needs")
      ->needs(label)
      ->type_name("SERIES");
  add_series_option(command, options.series);
  command.add_flag("--json", options.json, "Print JSON");
}

void add_model_options(CLI::App& command, PredictOptions& options) {
  command
      .add_option(
          "--run", options.runs,
          "A run's output folder or s3:// address, a model file, or an nnU-Net model folder; several make an ensemble")
      ->required()
      ->type_name("DIR");
  add_series_option(command, options.series);
  command.add_option("--device", options.device, "auto, cpu, cuda or cuda:N");
  command
      .add_option("--precision", options.precision,
                  "The compute precision; auto is the fastest that the hardware has for this network")
      ->check(CLI::IsMember({"auto", "fp32", "bf16", "fp16"}));
  command.add_flag("--best", options.best, "Use the run's best validated model instead of its last");
  command.add_flag("--tta,!--no-tta", options.tta,
                   "Test-time augmentation: average over flips along the axes that training mirrored; by default, "
                   "as the model was validated");
  command.add_flag("--force", options.force, "Predict even a scan that is unlike the model's training scans");
  add_trust_flag(command, options.trusts_network);
  command.add_option("--overlap", options.overlap, "The fraction by which sliding windows overlap")
      ->check(number_within(0, 0.9))
      ->capture_default_str();
  command.add_flag("--all-windows", options.uses_all_windows,
                   "Overlap the windows over plain background too, as for nnU-Net's models");
  command
      .add_option(
          "--largest-component", options.largest_component,
          "Keep only the largest connected component of a class, of all, or of none; by default, as validation chose")
      ->type_name("CLASS");
}

void add_predict_options(CLI::App& command, PredictOptions& options) {
  add_model_options(command, options);
  command.add_option("--input", options.input, "A scan or 2D image, or a folder of them")
      ->required()
      ->type_name("FILE|DIR");
  command.add_option("--output", options.output, "The folder for the masks, or predictions.csv")
      ->required()
      ->type_name("DIR");
  command
      .add_option("--format", options.format,
                  "The masks' format: nifti (PNG for 2D images), same as each input's, seg-nrrd, dicom-seg or rtstruct")
      ->check(CLI::IsMember({"nifti", "same", "seg-nrrd", "dicom-seg", "rtstruct"}))
      ->capture_default_str();
  command.add_flag("--probabilities", options.probabilities, "Also write each class's probability map");
  command.add_flag("--preview", options.preview, "Also write an image of one slice, with the mask over it");
}

void add_evaluate_options(CLI::App& command, EvaluateOptions& options) {
  command.add_option("--truth", options.truth, "The folder of ground-truth masks")->required()->type_name("DIR");
  command.add_option("--prediction", options.prediction, "The folder of predicted masks")->required()->type_name("DIR");
  command.add_option("--images", options.images, "The scans, on whose grids the masks are compared")->type_name("DIR");
  add_series_option(command, options.series);
  auto* run =
      command.add_option("--run", options.run, "Read the masks with this run's label map, and evaluate its classes")
          ->type_name("DIR");
  command.add_option("--dataset", options.dataset, "Which of the run's datasets the masks are from")
      ->needs(run)
      ->type_name("NAME");
  command.add_flag("--subset", options.subset, "Evaluate the predicted cases, although the ground truth has more");
  command.add_option("--tolerance", options.tolerance, "The tolerance of the surface Dice, in millimetres")
      ->check(number_within(0, 1000))
      ->capture_default_str();
}

void add_export_options(CLI::App& command, ExportOptions& options) {
  command.add_option("--run", options.run, "A run's output folder or s3:// address, or a model file")
      ->required()
      ->type_name("DIR");
  command.add_option("--output", options.output, "The folder for the weights and their config")
      ->required()
      ->type_name("DIR");
  command.add_flag("--best", options.best, "Use the run's best validated model instead of its last");
  command.add_flag("--force", options.force, "Export even a model that would give other masks in nnU-Net");
  command
      .add_option("--format", options.format,
                  "Weights and a config.json, a model folder that nnU-Net runs, or an ONNX file")
      ->check(CLI::IsMember(export_formats()))
      ->capture_default_str();
}

void add_status_options(CLI::App& command, StatusOptions& options) {
  command
      .add_option("DIR", options.folder,
                  "The run's output folder or s3:// address; optional inside the run's own container")
      ->type_name("");
  command.add_flag("--json", options.json, "Print JSON");
  command.add_flag("--health", options.health, "Exit 1 unless the run is preparing, training or finished");
}

void add_report_options(CLI::App& command, ReportOptions& options) {
  command
      .add_option("DIR", options.folders,
                  "The run's output folder or s3:// address; several folders are shown side by side")
      ->required()
      ->type_name("");
  command.add_option("--output", options.output, "The file to write; DIR/report.html by default")->type_name("FILE");
}

// For a flag whose value has a unit.
template <class T>
CLI::Option* add_quantity(CLI::App& command, const char* flag, std::optional<T>& value,
                          std::optional<T> (*parse)(std::string_view), const char* example, const char* help) {
  const auto read = [=, &value](const std::string& text) {
    value = parse(text);
    if (!value) throw CLI::ValidationError(flag, fmt::format("\"{}\" is not a value such as {}", text, example));
  };
  return command.add_option_function<std::string>(flag, read, fmt::format("{}, such as {}", help, example));
}

void add_prune_options(CLI::App& command, fs::path& cache, PruneLimits& limits) {
  command.add_option("DIR", cache, "The cache folder, or the output folder that holds it")->required()->type_name("");
  add_quantity(command, "--unused-for", limits.unused_for, parse_duration, "30d",
               "Remove what no run has used for this long")
      ->type_name("DURATION");
  add_quantity(command, "--max-size", limits.max_size, parse_size, "100G",
               "Then remove more until the cache has this size")
      ->type_name("SIZE");
  command.add_flag("--dry-run", limits.dry_run, "Only say how much would be removed");
}

void add_examples(CLI::App& app) {
  const std::map<std::string, std::string> examples{{"check", "cfg.yaml"},
                                                    {"train", "cfg.yaml --set train.steps=500"},
                                                    {"crossval", "cfg.yaml"},
                                                    {"status", "runs/liver"},
                                                    {"validate", "--run runs/liver --set validation.tta=true"},
                                                    {"predict", "--run runs/liver --input scans --output masks"},
                                                    {"evaluate", "--truth labels --prediction masks"},
                                                    {"compare", "runs/liver runs/liver-2"},
                                                    {"export", "--run runs/liver --output model --format nnunet"},
                                                    {"inspect", "RS.dcm --label --image patient"}};
  std::string all = "Examples:";
  for (CLI::App* command : app.get_subcommands(nullptr)) {
    if (!examples.contains(command->get_name())) continue;
    const std::string line = fmt::format("\n  trainer {} {}", command->get_name(), examples.at(command->get_name()));
    command->footer("Example:" + line);
    all += line;
  }
  app.footer(all);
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

void parse_and_run(CLI::App& app, std::vector<std::string> arguments) {
  if (const auto format = environment_variable("TRAINER_LOG_FORMAT"); format && format != "text" && format != "json") {
    throw Error(ExitCode::usage, "TRAINER_LOG_FORMAT is \"{}\"; expected text or json.", *format);
  }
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

struct ExperimentOptions {
  ConfigOptions config;
  fs::path run_folder;
  fs::path preview;
  ValidateOptions validation;
  VerifyOptions verification;
  std::vector<fs::path> pair;
  bool as_json = false;
};

// The commands that lead from a config to a comparison of results.
void add_experiment_commands(CLI::App& app, Process& process, const std::vector<std::string>& arguments,
                             ExperimentOptions& options) {
  auto* train = app.add_subcommand("train", "Start or resume a run; this is the default command");
  add_config_options(*train, options.config);
  train->callback([&] { train_command(process, options.config); });

  auto* check = app.add_subcommand("check", "Check a config and its data, and show the training plan");
  add_config_options(*check, options.config);
  check->add_option("--preview", options.preview, "Write overlays of unusual masks, and of augmented patches")
      ->type_name("DIR");
  check->callback([&] { check_command(process, options.config, options.preview); });

  auto* crossval =
      app.add_subcommand("crossval", "Start or resume all folds of a cross-validation, and summarise them");
  add_config_options(*crossval, options.config);
  crossval->callback([&] { crossval_command(process, options.config, arguments); });

  auto* finish = app.add_subcommand("finish", "End a live or stopped run now, with its validation and its model");
  finish->add_option("DIR", options.run_folder, "The run's output folder")->required()->type_name("");
  add_assignments(*finish, options.config.assignments, "data.datasets[0].path=/data/liver");
  finish->callback([&] { finish_command(process, options.run_folder, options.config.assignments); });

  auto* validate = app.add_subcommand("validate", "Score a run again, with other settings or on another test set");
  add_validate_options(*validate, options.validation);
  validate->add_flag("--json", options.as_json, "Print JSON, with per-case metrics");
  validate->callback([&] { validate_command(process, options.validation, options.as_json); });

  auto* verify = app.add_subcommand("verify", "Replay a run's last steps, and check that they give its weights");
  verify->add_option("DIR", options.verification.run, "The run's output folder")->required()->type_name("");
  verify->add_flag("--from-start", options.verification.from_start, "Replay all of its steps");
  add_trust_flag(*verify, options.verification.trusts_network);
  add_assignments(*verify, options.verification.assignments, "data.datasets[0].path=/data/liver");
  verify->callback([&] { print(verify_run(options.verification, process)); });

  auto* compare = app.add_subcommand("compare", "Give the paired difference between two results, with its interval");
  compare->add_option("A_B", options.pair, "Two runs, cross-validations or validations, or JSON files from evaluate")
      ->required()
      ->expected(2)
      ->type_name("");
  compare->add_flag("--json", options.as_json, "Print JSON");
  compare->callback([&] { compare_command(options.pair, options.as_json); });
}

}  // namespace

void run_command_line(Process& process, const std::vector<std::string>& arguments) {
  CLI::App app(
      "Trains segmentation models and image classifiers, and ends with the same weights however often it is killed.",
      "trainer");
  app.set_version_flag("--version", [] {
    const std::map<std::string, std::string> versions = program_versions();
    return fmt::format("trainer {} ({}, LibTorch {})", versions.at("trainer"), versions.at("flavor"),
                       versions.at("libtorch"));
  });
  app.require_subcommand(1);

  ExperimentOptions experiment;
  add_experiment_commands(app, process, arguments, experiment);

  InspectOptions inspection;
  auto* inspect = app.add_subcommand("inspect", "Show how a scan or 2D image is read");
  add_inspect_options(*inspect, inspection);
  inspect->callback([&] { inspect_command(process, inspection); });

  PredictOptions prediction;
  prediction.version = program_versions().at("trainer");
  auto* predict = app.add_subcommand("predict", "Segment or classify scans or 2D images with a trained model");
  add_predict_options(*predict, prediction);
  predict->callback([&] { run_prediction(prediction, process); });
  auto* serve = app.add_subcommand("serve", "Keep a model loaded for Python's Predictor, which starts this itself");
  add_model_options(*serve, prediction);
  serve->callback([&] { serve_predictions(prediction, process); });

  EvaluateOptions evaluation;
  bool as_json = false;
  auto* evaluate =
      app.add_subcommand("evaluate", "Compute Dice, surface and lesion metrics against ground-truth masks");
  add_evaluate_options(*evaluate, evaluation);
  evaluate->add_flag("--json", as_json, "Print JSON, with per-case metrics");
  evaluate->callback([&] { evaluate_command(process, evaluation, as_json); });

  ExportOptions exporting;
  auto* exporter = app.add_subcommand("export", "Write a model for timm, nnU-Net, ONNX or its own Python class");
  add_export_options(*exporter, exporting);
  exporter->callback([&] { run_export(exporting, process); });

  DoctorOptions diagnosis;
  auto* doctor = app.add_subcommand("doctor", "Check this machine, and say how to fix each problem");
  doctor->add_option("DIR", diagnosis.folder, "Where the output would go; here by default")->type_name("");
  doctor->add_flag("--self-test", diagnosis.self_test, "Also train for a few steps, and check the device's arithmetic");
  doctor->add_flag("--json", diagnosis.json, "Print JSON");
  doctor->callback([&] { doctor_command(process, diagnosis); });

  StatusOptions query;
  auto* status = app.add_subcommand("status", "Say whether a run is training, stalled or dead, and why");
  add_status_options(*status, query);
  status->callback([&] { status_command(process, query); });

  ReportOptions reporting;
  auto* report = app.add_subcommand("report", "Show a run's curves, faults and cases in one HTML file");
  add_report_options(*report, reporting);
  report->callback([&] { report_command(process, reporting); });

  fs::path cache;
  PruneLimits limits;
  auto* prune = app.add_subcommand("prune", "Remove the least recently used preprocessed cases from a cache");
  add_prune_options(*prune, cache, limits);
  prune->callback([&] { prune_command(cache, limits); });

  fs::path demo_folder;
  std::vector<std::string> assignments;
  auto* demo = app.add_subcommand("demo", "Generate synthetic scans in a folder, and train on them for about a minute");
  demo->add_option("DIR", demo_folder, "Where the scans, the config and the run go")->required()->type_name("");
  add_assignments(*demo, assignments);
  demo->callback([&] { demo_command(process, demo_folder, assignments); });

  app.add_subcommand("schema", "Print a JSON Schema of the config, for editors")->callback([] {
    Json schema{{"$schema", "http://json-schema.org/draft-07/schema#"}};
    schema.update(json_schema(config_schema().keys()));
    print(to_pretty(schema));
  });
  add_examples(app);
  parse_and_run(app, arguments);
}

}  // namespace trainer
