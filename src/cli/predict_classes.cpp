#include "cli/predict_classes.h"

#include "base/log.h"
#include "cache/case_store.h"
#include "config/load.h"
#include "dataset/decoders.h"
#include "dataset/load_picture.h"
#include "dataset/scan_folder.h"
#include "predict/classify.h"
#include "telemetry/activity.h"
#include "telemetry/progress.h"

namespace trainer {

std::map<std::string, fs::path> list_pictures(const fs::path& input) {
  if (!is_present(input)) throw BadFile(input, "does not exist. Check the path after --input.{}", mount_advice(input));
  if (!fs::is_directory(input)) return {{input.filename(), input}};
  std::map<std::string, fs::path> pictures;
  for (const fs::path& path : find_pictures_below(input)) pictures.emplace(path.lexically_relative(input), path);
  if (pictures.empty()) throw BadFile(input, "--input needs PNG, JPEG or TIFF files, and there is none here.");
  return pictures;
}

void predict_classes(const std::map<std::string, fs::path>& pictures, const fs::path& output, const Plan& plan,
                     const PatchModel& model, const Config& config, Heartbeat& heartbeat) {
  Decoders decoders(heartbeat, config.guards.decode_deadline);
  std::vector<Classified> rows;
  Progress progress("predicting", "picture", 0, std::ssize(pictures), config.log.every);
  for (std::int64_t done = 0; const auto& [name, path] : pictures) {
    heartbeat.enter("predicting", config.guards.step_deadline);
    const Activity activity("predicting " + name);
    try {
      const Survey survey = decoders.survey(name, {.images = {path}});
      const Picture picture = load_picture(name, path, survey.checksum, config.guards.load_deadline);
      rows.push_back({.name = name, .scores = classify(view_to_classify(picture, plan), model)});
    } catch (const BadCase& fault) {
      log::warn("{}", fault.what());
    }
    progress.update(++done);
  }
  heartbeat.enter("writing the table", config.guards.write_deadline);
  write_durably(real_file_system(), output / predictions_name, to_csv(rows, plan.head));
  log::info("the classes are in {}", output / predictions_name);
  if (rows.size() == pictures.size()) return;
  throw Error(ExitCode::bad_data, "{} of {} pictures have no row, for the causes above. Mend them and run this again.",
              pictures.size() - rows.size(), pictures.size());
}

}  // namespace trainer
