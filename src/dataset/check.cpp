#include "dataset/check.h"

#include <set>

#include <algorithm>

#include "base/checksum.h"
#include "base/log.h"
#include "base/requests.h"
#include "cache/case_store.h"
#include "cache/shared_write.h"
#include "dataset/decoders.h"
#include "dataset/parallel.h"
#include "dataset/planning.h"
#include "system/text.h"

namespace trainer {
namespace {

constexpr int survey_format = 1;

// Changes whenever the survey could.
std::string inputs_of(const SurveyJob& job) {
  std::string text = fmt::format("{} {}", survey_format, to_line(job));
  for (const auto& path : {job.image, job.label}) {
    const FileStamp stamp = stamp_of(path);
    text += fmt::format(" {} {} {}", stamp.size, stamp.modified_ns, stamp.changed_ns);
  }
  return checksum(text);
}

fs::path survey_path(const fs::path& cache, const SurveyJob& job) {
  return cache / "surveys" / (checksum(job.image + "\n" + job.label) + ".json");
}

std::optional<Survey> recall(const fs::path& cache, const SurveyJob& job) {
  try {
    const Json stored = read_sealed(survey_path(cache, job));
    return stored.at("inputs") == inputs_of(job) ? std::optional<Survey>(stored.at("survey")) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;  // missing or damaged, so it is made again
  }
}

void remember(const fs::path& cache, const SurveyJob& job, const std::string& inputs, const Survey& survey) {
  try {
    const std::string text = to_sealed({{"inputs", inputs}, {"survey", survey}});
    write_shared(survey_path(cache, job), std::array{bytes_of(text)});
  } catch (const IoError& error) {
    throw cache_error(error);
  }
}

Survey survey_afresh(const std::string& name, const SurveyJob& job, const fs::path& cache, Decoders& decoders) {
  std::string inputs;  // from before the reading, so that a file written meanwhile is read again next time
  try {
    for (const auto& path : {job.image, job.label}) {
      if (is_present(path)) continue;
      throw BadCase(name, "checking", path + ": is missing. Put it back, or take the case out of dataset.json.");
    }
    inputs = inputs_of(job);
  } catch (const IoError&) {
    inputs.clear();  // the decoder meets the same error, and has the tries
  }
  const Survey survey = decoders.survey(name, job);
  if (!cache.empty()) remember(cache, job, inputs, survey);
  return survey;
}

// Before a scan is opened, only its file's size hints at the memory that it takes.
std::int64_t guess_memory(const fs::path& image) {
  std::error_code error;
  const auto size = fs::file_size(image, error);
  return error ? 0 : 16 * static_cast<std::int64_t>(size);
}

}  // namespace

std::vector<CheckedCase> check_cases(const Collection& collection, const Config& config, const fs::path& cache,
                                     Heartbeat& heartbeat) {
  const bool windowed =
      std::ranges::any_of(collection.channel_names, [&](const auto& name) { return is_windowed(name, config.data); });
  const auto job_for = [&](const CaseFiles& files) {
    return SurveyJob{.image = files.image,
                     .label = files.label,
                     .channels = std::ssize(collection.channel_names),
                     .classes = collection.classes,
                     .with_quantiles = windowed};
  };

  heartbeat.enter("checking", config.guards.load_deadline);
  std::vector<CheckedCase> cases;
  std::vector<std::size_t> unknown;
  std::int64_t memory = 0;
  for (const CaseFiles& files : collection.cases) {
    const auto known = cache.empty() ? std::nullopt : recall(cache, job_for(files));
    if (!known) {
      unknown.push_back(cases.size());
      memory = std::max(memory, guess_memory(files.image));
    }
    cases.push_back({.files = files, .survey = known.value_or(Survey()), .fault = {}});
    heartbeat.beat();
    throw_if_stop_requested();
  }

  Decoders decoders(heartbeat, config.guards.decode_deadline);
  for_each_case("checking", unknown.size(), memory, config.log.every, [&](std::size_t i) {
    CheckedCase& checked = cases[unknown[i]];
    try {
      checked.survey = survey_afresh(checked.files.name, job_for(checked.files), cache, decoders);
      heartbeat.report_progress("checked " + checked.files.name);
      for (const auto& warning : checked.survey.warnings) log::warn("{}", warning);
    } catch (const BadCase& error) {
      checked.fault = error.what();
    }
  });
  return cases;
}

void check_against_plan(std::vector<CheckedCase>& cases, const Preprocessing& plan) {
  for (CheckedCase& checked : cases) {
    try {
      if (!checked.fault)
        require_plausible_spacing(checked.files.image, checked.survey.shape, checked.survey.spacing, plan);
    } catch (const BadFile& error) {
      checked.fault = BadCase(checked.files.name, "checking", error.what()).what();
    }
  }
}

void check_classes(const std::vector<CheckedCase>& cases, const Manifest& manifest) {
  std::set<int> seen;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    if (manifest.cases[i].role == Role::training)
      seen.insert(cases[i].survey.classes.begin(), cases[i].survey.classes.end());
  }
  if (seen.empty()) {
    throw Error(ExitCode::bad_data, "the masks of all training cases are empty, such as {}. Check how they were saved.",
                cases.front().files.label);
  }
  const auto& classes = manifest.plan.preprocessing.classes;
  for (int index = 1; index < std::ssize(classes); ++index) {
    if (!seen.contains(index))
      log::warn("no training case has the class {}, so it cannot be learnt", classes[index].name);
  }
}

void report_faults(const std::vector<CheckedCase>& cases, OnBadCase policy) {
  std::vector<std::string> faults;
  for (const CheckedCase& checked : cases) {
    if (checked.fault) faults.push_back(*checked.fault);
  }
  if (faults.empty()) return;
  const bool all_bad = faults.size() == cases.size();
  const auto list =
      fmt::format("{} of {} cases cannot be used:\n  {}\n", faults.size(), cases.size(), join(faults, "\n  "));
  if (policy == OnBadCase::stop || all_bad) {
    throw Error(ExitCode::bad_data, "{}Mend them{}.", list, all_bad ? "" : ", or set data.on_bad_case to leave_out");
  }
  log::warn("{}They are left out.", list);
}

}  // namespace trainer
