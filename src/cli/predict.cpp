#include "base/checksum.h"
#include "base/retry.h"
#include "cache/case_store.h"
#include "cli/commands.h"
#include "cli/scan_folder.h"
#include "cli/set_up.h"
#include "config/load.h"
#include "config/schema.h"
#include "dataset/decoders.h"
#include "device/device.h"
#include "formats/scan.h"
#include "predict/patch_model.h"
#include "system/posix.h"
#include "system/text.h"
#include "telemetry/activity.h"
#include "telemetry/progress.h"

namespace trainer {
namespace {

fs::path find_model(const PredictOptions& options) {
  if (!is_present(options.run))
    throw BadFile(options.run, "does not exist. Check the path after --run.{}", mount_advice(options.run));
  if (!fs::is_directory(options.run)) {
    if (options.best) throw Error(ExitCode::usage, "--best chooses within a run's folder, but --run names a file.");
    return options.run;
  }
  const RunFolder folder{options.run};
  const fs::path path = options.best ? folder.best_model() : folder.model();
  if (!is_present(path)) {
    throw BadFile(options.run, "has no {}. Name the output folder of a finished run{}.", path.filename(),
                  is_present(folder.best_model()) ? ", or pass --best for the best model so far" : "");
  }
  return path;
}

Config config_for(const PredictOptions& options) {
  Config config;
  try {
    config = config_from_json({{"device", options.device}}, "--device");
  } catch (const Error&) {
    throw Error(ExitCode::usage, "--device is \"{}\"; expected auto, cpu, cuda or cuda:N.", options.device);
  }
  resolve_for_machine(config);
  return config;
}

// Beside each mask is a note of the file that it came from, so that another scan of that name is not skipped.
fs::path note_path(const fs::path& output, const std::string& id) { return output / ".inputs" / id; }

std::string note_for(const fs::path& scan) {
  try {
    const FileStamp stamp = stamp_of(scan);
    return fmt::format("{} {}\n", stamp.size, stamp.modified_ns);
  } catch (const IoError&) {
    return "";  // its decoder says what is wrong
  }
}

// A mask that is there counts as finished, so the folder must hold this model's masks and no other scans.
void claim_output(const fs::path& folder, const ModelFile& model) {
  const fs::path marker = folder / ".model";
  const std::string identity = checksum(encode_model(model).pieces()) + "\n";
  if (read_small_file(marker) == identity) return;
  for (const fs::path& entry : list_folder(folder)) {
    if (!scan_id(entry)) continue;
    throw Error(ExitCode::bad_output, "{}: holds {}, which this model did not write. Choose an empty --output folder.",
                folder, entry.filename());
  }
  write_durably(real_file_system(), marker, identity);
}

}  // namespace

void predict_command(Process& process, const PredictOptions& options) {
  const Config config = config_for(options);
  const fs::path model_path = find_model(options);
  const ModelFile file = read_model(model_path);
  const auto scans = list_scans(options.input, "--input");
  process.hold(options.output);
  claim_output(options.output, file);
  set_up_compute(config);

  Heartbeat& heartbeat = process.heartbeat();
  const PatchModel network = load_patch_model(file, model_path, config.device, config.train.precision.value());
  const PatchModel model = [&](const Image& patch) {
    heartbeat.beat();
    throw_if_stop_requested();
    return network(patch);
  };
  Decoders decoders(heartbeat, config.guards.decode_deadline);
  const fs::path scratch = options.output / ".prepared.safetensors";
  const auto predict = [&](const std::string& id, const fs::path& scan, const fs::path& mask_path) {
    const std::string note = note_for(scan);
    const PrepareJob job{.image = scan, .preprocessing = file.plan.preprocessing, .destination = scratch};
    for (const auto& warning : decoders.prepare(id, job)) log::warn("{}", warning);
    const Activity activity("predicting " + id);
    const PreparedCase prepared = read_prepared_case(MappedFile(scratch), scratch, Verify::always);
    real_file_system().remove_all(scratch);
    const Labels labels =
        to_source_labels(segment(prepared, file.plan, model), prepared.source_grid, file.plan.preprocessing.classes);
    write_durably(real_file_system(), mask_path, encode_labels(prepared.source_header, labels));
    make_directories(real_file_system(), note_path(options.output, id).parent_path());
    write_durably(real_file_system(), note_path(options.output, id), note);
    heartbeat.report_progress("predicted " + id);
  };

  std::vector<std::string> pending;
  for (const auto& [id, scan] : scans) {
    const auto note = read_small_file(note_path(options.output, id));
    const bool has_mask = note && is_present(options.output / (id + ".nii.gz"));
    if (has_mask && note == note_for(scan)) continue;
    if (has_mask) log::warn("{}: is not the file that its mask came from, so the mask is replaced.", scan);
    pending.push_back(id);
  }
  if (pending.size() < scans.size()) log::info("skipping {} cases that are finished", scans.size() - pending.size());

  std::vector<std::string> failed;
  Progress progress("predicting", "case", 0, std::ssize(pending), config.log.every);
  for (std::int64_t done = 0; const std::string& id : pending) {
    heartbeat.enter("predicting", config.guards.step_deadline);
    try {
      predict(id, scans.at(id), options.output / (id + ".nii.gz"));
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
