#include "run/export.h"

#include "base/log.h"
#include "run/find_model.h"
#include "task/task.h"

namespace trainer {

void run_export(const ExportOptions& options, Process& process) {
  process.heartbeat().enter("exporting", GuardConfig().write_deadline);
  const FoundModel source = find_model(options.run, options.best, process.heartbeat());
  ModelFile model = read_model(source.path);
  const Plan& plan = model.plan;
  const Task& task = task_of(plan);
  Json config = architecture_of(plan).export_model(model, task.network_io(plan));
  config["axes"] =
      plan.preprocessing.dimensions == 2
          ? Json::array({"sample", "channel", "top to bottom", "left to right"})
          : Json::array({"sample", "channel", "inferior to superior", "posterior to anterior", "left to right"});
  if (const auto sliced = plan.preprocessing.slice_axis) config["axes"].erase(4 - *sliced);
  config.update(task.export_config(plan));

  // The weights come last, so that a folder with them is complete.
  const RunFolder folder{options.output};
  std::vector<std::pair<fs::path, std::string>> files{{folder.root / "config.json", to_pretty(config)}};
  if (!plan.script.empty()) {
    files.emplace_back(folder.script(), read_script(RunFolder{source.path.parent_path()}.script(), plan.script));
  }
  files.emplace_back(folder.model(), encode_model(model).copy());

  process.hold(folder.root);
  for (const auto& [path, contents] : files) {
    if (!is_present(path) || read_file(path) == contents) continue;
    throw Error(ExitCode::bad_output, "{}: already exists, with different contents. Choose an empty --output folder.",
                path);
  }
  for (const auto& [path, contents] : files) write_if_changed(real_file_system(), path, contents);
  log::info("the weights of step {} are in {}", model.step, folder.root);
}

}  // namespace trainer
