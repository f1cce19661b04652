#include "base/log.h"
#include "checkpoint/model_file.h"
#include "checkpoint/nnunet_aliases.h"
#include "checkpoint/python_config.h"
#include "cli/commands.h"
#include "cli/find_model.h"

namespace trainer {
namespace {

// nnU-Net has no place for the classification head.
void fit_to_nnunet(ModelFile& model) {
  const auto dropped =
      std::erase_if(model.weights.tensors, [](const auto& entry) { return entry.first.starts_with("classifier."); });
  if (dropped > 0) log::warn("the classification head is left out; the run's own model keeps it");
  model.plan.head = {};
  model.weights = with_aliases(as_weights_of(model.plan, model.weights));
}

}  // namespace

void export_command(Process& process, const ExportOptions& options) {
  process.heartbeat().enter("exporting", GuardConfig().write_deadline);
  const fs::path source = find_model(options.run, options.best);
  ModelFile model = read_model(source);
  const Architecture name = model.plan.network.name;
  if (name == Architecture::unet) fit_to_nnunet(model);

  // The weights come last, so that a folder with them is whole.
  const RunFolder folder{options.output};
  std::vector<std::pair<fs::path, std::string>> files{
      {folder.root / "config.json", to_pretty(python_config(model.plan))}};
  if (name == Architecture::torchscript) {
    files.emplace_back(folder.script(), read_script(RunFolder{source.parent_path()}.script(), model.plan.network));
  }
  files.emplace_back(folder.model(), encode_model(model).copy());

  process.hold(folder.root);
  for (const auto& [path, contents] : files) {
    if (!is_present(path) || read_file(path) == contents) continue;
    throw Error(ExitCode::bad_output, "{}: is there already, with other contents. Choose an empty --output folder.",
                path);
  }
  for (const auto& [path, contents] : files) write_if_changed(real_file_system(), path, contents);
  log::info("the weights of step {} are in {}", model.step, folder.root);
}

}  // namespace trainer
