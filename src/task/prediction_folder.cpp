#include "task/prediction_folder.h"

#include "base/read_file.h"
#include "checkpoint/run_folder.h"
#include "formats/scan.h"
#include "system/posix.h"

namespace trainer {
namespace {

std::string to_settings_file(const Json& settings) { return to_pretty({{"version", 1}, {"settings", settings}}); }

// The earliest of these folders do not record the precision.
std::string former_settings(const fs::path& root, const Json& wanted) {
  Json stored = read_json(root / ".model");
  if (!stored.contains("precision")) stored["precision"] = wanted.at("precision");
  return to_settings_file(stored);
}

bool looks_like_result(const fs::path& entry) {
  return scan_id(entry) || image_2d_id(entry) || dicom_kind(entry) != DicomKind::none || is_dicom_folder(entry) ||
         entry.filename() == predictions_name;
}

std::vector<fs::path> entries_if_any(const fs::path& folder) {
  return fs::is_directory(folder) ? list_folder(folder) : std::vector<fs::path>();
}

}  // namespace

void PredictionFolder::require_free(const Json& wanted_settings, const std::vector<std::string>& inputs) const {
  const auto stored = needs_upgrade() ? former_settings(root, wanted_settings) : read_small_file(settings());
  if (stored != to_settings_file(wanted_settings)) {
    for (const fs::path& entry : entries_if_any(root)) {
      if (!looks_like_result(entry)) continue;
      throw Error(ExitCode::bad_output,
                  "{}: holds {}, which this model did not write with these options and this precision. Choose an empty "
                  "--output folder.",
                  root, entry.filename());
    }
  }
  std::error_code ignored;
  for (const fs::path input : inputs) {
    const fs::path real = fs::canonical(input, ignored);
    const auto is_root = [&](const fs::path& folder) { return fs::equivalent(folder, root, ignored); };
    if (!is_root(real) && !is_root(real.parent_path()) && !is_root(fs::absolute(input).parent_path())) continue;
    throw Error(ExitCode::bad_output, "{}: holds the input {}, so results could replace it. Choose another --output.",
                root, input.filename());
  }
}

void PredictionFolder::claim(const Json& wanted_settings) const {
  FileSystem& files = real_file_system();
  files.remove_all(scratch());
  if (read_small_file(settings()) == to_settings_file(wanted_settings)) return;
  require_free(wanted_settings, {});  // another command may have written here before the lock was taken
  files.remove_all(case_records());
  for (const fs::path& path : ledger().listed_files()) ledger().remove(path);
  make_directories(files, records());
  write_durably(files, settings(), to_settings_file(wanted_settings));
}

bool PredictionFolder::needs_upgrade() const {
  return read_small_file(root / ".model").value_or("").starts_with(R"({"mirror_axes":)");
}

void PredictionFolder::upgrade(const Json& wanted_settings) const {
  FileSystem& files = real_file_system();
  std::vector<fs::path> results{volumes(), root / predictions_name};
  make_directories(files, case_records());
  for (const fs::path& entry : list_folder(root)) {
    const std::string id = scan_id(entry).value_or(entry.stem());
    const fs::path stamp = root / ".inputs" / id;
    if (!is_present(stamp)) continue;
    // The stamp was written last, so a mask that is newer has been corrected.
    if (stamp_of(entry).modified_ns <= stamp_of(stamp).modified_ns) results.push_back(entry);
    results.push_back(preview(id));
    std::ranges::copy(entries_if_any(maps(id)), std::back_inserter(results));
    if (const auto cells = read_small_file(root / ".volumes" / id))
      write_durably(files, case_records() / id, to_sealed({{"volumes", *cells}}));
  }
  if (!ledger().exists()) ledger().inherit(results);

  write_durably(files, settings(), former_settings(root, wanted_settings));
  for (const char* name : {".model", ".inputs", ".volumes", ".prepared"}) files.remove_all(root / name);
}

}  // namespace trainer
