#include "checkpoint/run_folder.h"

#include <fnmatch.h>

#include "base/read_file.h"
#include "checkpoint/manifest.h"

namespace trainer {
namespace {

// The first pattern that matches a path decides. A `*` matches across folders.
constexpr auto run_files = std::to_array<RunFile>({
    {"events.jsonl", FileKind::log},
    {"trainer.log", FileKind::log},
    {"trainer.1.log", FileKind::log},
    {"monitor.jsonl", FileKind::log},
    {"monitor.1.jsonl", FileKind::log},
    {"last_exit.json", FileKind::log},
    {"status.json", FileKind::log, Upload::no},
    {"checkpoints/step-[0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9]/state.safetensors", FileKind::state},
    {"checkpoints/damaged/state.safetensors", FileKind::state, Upload::no},
    {"journal.json", FileKind::state},
    {"metrics.jsonl", FileKind::state},
    {"timings.jsonl", FileKind::state},
    {"tensorboard/events.out.tfevents.??????????", FileKind::state},
    {"validation/.*", FileKind::scratch, Upload::no},
    {"config.yaml", FileKind::result, Upload::also_by_name},
    {"network.pt", FileKind::result, Upload::also_by_name},
    {"initial.safetensors", FileKind::result},
    {"profile.json", FileKind::result},
    {"validation/summary.json", FileKind::result, Upload::also_by_name},
    {"validation/*", FileKind::result},
    {"best.safetensors", FileKind::result, Upload::also_by_name},
    {"model.safetensors", FileKind::result, Upload::also_by_name},
    {"manifest.json", FileKind::state},  // last, since a run writes it first, and it is uploaded last
});

void add_files_below(const fs::path& path, std::vector<fs::path>& found) {
  std::error_code error;
  if (fs::is_directory(path, error)) {
    try {
      for (const fs::path& entry : list_folder(path)) add_files_below(entry, found);
    } catch (const IoError&) {
      if (is_present(path)) throw;  // a live run prunes its checkpoints
    }
  } else if (is_present(path)) {
    found.push_back(path);
  }
}

}  // namespace

std::span<const RunFile> run_file_table() { return run_files; }

const RunFile* RunFolder::entry_for(const fs::path& path) const {
  const fs::path name = path.lexically_relative(root);
  const auto* const entry = std::ranges::find_if(
      run_files, [&](const RunFile& each) { return ::fnmatch(each.pattern, name.c_str(), 0) == 0; });
  return entry != run_files.end() ? entry : nullptr;
}

std::vector<fs::path> RunFolder::list_files(const std::function<bool(const RunFile&)>& is_wanted) const {
  std::vector<fs::path> files;
  for (const RunFile& entry : run_files) {
    if (!is_wanted(entry)) continue;
    const std::string_view pattern = entry.pattern;
    const bool is_exact = pattern.find_first_of("*?") == std::string_view::npos;
    std::vector<fs::path> found;
    add_files_below(root / (is_exact ? pattern : pattern.substr(0, pattern.find('/'))), found);
    std::ranges::copy_if(found, std::back_inserter(files),
                         [&](const fs::path& path) { return entry_for(path) == &entry; });
  }
  return files;
}

bool RunFolder::owns(const fs::path& path) const {
  const RunFile* entry = entry_for(path);
  if (entry == nullptr || !is_present(path)) return false;
  const Ledger results = ledger(no_file_system());
  return entry->kind != FileKind::result || !results.exists() || results.owns(path);
}

void RunFolder::write(FileSystem& files, const fs::path& path, std::string_view contents,
                      const Audience& audience) const {
  if (const RunFile* entry = entry_for(path); entry != nullptr && entry->kind == FileKind::result)
    return ledger(files).write(path, contents, audience);
  make_directories(files, path.parent_path());
  create_for(audience, temporary_name(path));
  write_durably(files, path, contents);
}

std::vector<fs::path> RunFolder::validation_files(const Manifest& run) const {
  std::vector<fs::path> files{summary(), case_results()};
  if (run.plan.task != "segmentation") return {summary(), case_results(), validation() / predictions_name};
  const Role validated = run.count(Role::validation) > 0 ? Role::validation : Role::training;
  const char* ending = run.plan.preprocessing.dimensions == 2 ? ".png" : ".nii.gz";
  for (const CaseRecord& record : run.cases) {
    if (record.role == validated) files.push_back(validation() / (record.name + ending));
  }
  return files;
}

void RunFolder::ensure_ledger(FileSystem& files) const {
  if (!is_present(manifest()) || ledger(files).exists()) return;
  std::vector<fs::path> results = list_files([](const RunFile& entry) {
    return entry.kind == FileKind::result && !std::string_view(entry.pattern).ends_with('*');
  });
  const auto run = read_manifest(manifest());
  std::ranges::copy(validation_files(run.value()), std::back_inserter(results));
  ledger(files).inherit(results);
}

}  // namespace trainer
