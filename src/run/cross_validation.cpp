#include "run/cross_validation.h"

#include <algorithm>
#include <set>

#include "base/log.h"
#include "base/requests.h"
#include "run/fold_summary.h"
#include "run/stored_run.h"

namespace trainer {
namespace {

constexpr int cross_validation_format = 1;

// Five, unless the datasets have folds of their own.
int count_folds(const RequestedConfig& requested, const fs::path& cache) {
  DataConfig data = requested.data;
  std::set<std::string> validated;
  int count = 0;
  for (std::string cause = "only one fold has cases to validate.";; ++count) {
    try {
      data.fold = count;
      const Collection collection = list_cases(data, cache);
      const auto has = [&](std::optional<Role> role) {
        return std::ranges::count(collection.cases, role, &CaseFiles::role);
      };
      if (has(std::nullopt) == std::ssize(collection.cases)) return fold_count;
      // A datalist's own validation list is in every fold, so a fold must bring a case of its own.
      const std::size_t before = validated.size();
      for (const CaseFiles& files : collection.cases) {
        if (files.role == Role::validation) validated.insert(files.name);
      }
      if (has(std::nullopt) > 0 ? count < fold_count : validated.size() > before) continue;
    } catch (const Error& error) {
      if (count == 0 || error.code() != ExitCode::bad_config) throw;
      cause = error.what();
    }
    if (count >= 2) return count;
    throw Error(ExitCode::bad_config,
                "a cross-validation needs several folds, but {} Remove the dataset's own split, or use trainer train.",
                cause);
  }
}

RequestedConfig config_of_fold(const RequestedConfig& requested, int number, const fs::path& cache) {
  Json own{{"output", CrossValidationFolder{requested.output}.fold(number).root.native()},
           {"data.fold", number},
           {"data.cache", cache.native()}};
  if (requested.remote) own["remote"] = fmt::format("{}/fold_{}", *requested.remote, number);
  return read_requested(requested.values.with(own));
}

// For what only one rank may do at a time.
FolderLock wait_for_turn(const fs::path& folder, Heartbeat& heartbeat) {
  FolderLock lock(folder);
  while (lock.try_lock() == FolderLock::State::theirs) {
    heartbeat.enter("waiting for another rank", GuardConfig().step_deadline);
    sleep_unless_stopped(std::chrono::milliseconds(50));
  }
  return lock;
}

void describe_folder(const CrossValidationFolder& folder, int folds, Heartbeat& heartbeat) {
  const FolderLock turn = wait_for_turn(folder.root, heartbeat);
  if (is_present(folder.description()) && count_stored_folds(folder) != folds) {
    throw Error(
        ExitCode::bad_data,
        "{}: holds a cross-validation of {} folds, but the data now have {}. Restore them, or choose another output.",
        folder.root, count_stored_folds(folder), folds);
  }
  for (const fs::path& path : {folder.summary(), folder.class_table(), folder.case_table()}) {
    if (is_present(folder.description()) || !is_present(path)) continue;
    throw Error(ExitCode::bad_output, "{}: holds {}, which a cross-validation would overwrite. Choose another output.",
                folder.root, path.filename());
  }
  write_if_changed(real_file_system(), folder.description(),
                   to_pretty({{"version", cross_validation_format}, {"folds", folds}}));
}

}  // namespace

int count_stored_folds(const CrossValidationFolder& folder) {
  const Json description = read_json(folder.description());
  const auto number = [&](const char* key) {
    if (description.contains(key) && description[key].is_number_unsigned() && description[key] <= 1000)
      return description[key].get<int>();
    throw BadFile(folder.description(), "is damaged. Delete it, and run trainer crossval again.");
  };
  require_known_format(folder.description(), number("version"), cross_validation_format);
  return number("folds");
}

std::optional<Json> run_cross_validation(const RequestedConfig& requested, const std::vector<std::string>& arguments,
                                         Process& process) {
  const CrossValidationFolder folder{requested.output};
  if (is_present(RunFolder{folder.root}.manifest())) {
    throw Error(ExitCode::bad_output, "{}: holds a single run. Choose another output for the cross-validation.",
                folder.root);
  }
  Heartbeat& heartbeat = process.heartbeat();
  const fs::path cache = requested.cache.value_or(RunFolder{folder.root}.default_cache());
  const int folds = count_folds(requested, cache);
  if (requested.values.is_set("data.fold") && !is_present(folder.description()))
    log::warn("data.fold has no effect on a cross-validation");
  describe_folder(folder, folds, heartbeat);
  const auto is_finished = [&](int number) {
    return has_finished(config_of_fold(requested, number, cache), folder.fold(number));
  };
  std::vector<int> unfinished;
  for (int number = 0; number < folds; ++number) {
    if (!is_finished(number)) unfinished.push_back(number);
  }

  const Ranks ranks = ranks_from_environment();
  if (ranks.rank == folds)
    log::warn("there are {} ranks for {} folds, so the others have nothing to do", ranks.size, folds);
  for (const int number : unfinished) {
    if (number % ranks.size != ranks.rank) continue;
    const RequestedConfig own = config_of_fold(requested, number, cache);
    log::info("training {}, one of {} folds", own.output, folds);
    {
      const FolderLock turn = wait_for_turn(folder.root, heartbeat);
      for (const fs::path& outdated : {folder.summary(), folder.class_table(), folder.case_table()})
        real_file_system().remove_all(outdated);
      if (ranks.size > 1 && !is_present(folder.fold(number).manifest())) prepare_training(own, heartbeat);
    }
    Ranks alone = ranks;
    alone.rank = 0;
    alone.size = 1;
    run_training(own, alone, process);
    process.start_again(arguments);
  }

  const FolderLock turn = wait_for_turn(folder.root, heartbeat);
  if (!std::ranges::all_of(unfinished, is_finished)) return std::nullopt;
  heartbeat.enter("summarising", requested.guards.write_deadline);
  return summarize_folds(folder, folds);
}

}  // namespace trainer
