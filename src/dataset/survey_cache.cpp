#include "dataset/survey_cache.h"

#include "base/checksum.h"
#include "cache/case_store.h"
#include "cache/shared_write.h"
#include "system/text.h"

namespace trainer {
namespace {

constexpr int survey_format = 1;

std::vector<std::string> files_of(const SurveyJob& job) {
  std::vector<std::string> files = job.images;
  if (!job.label.empty()) files.push_back(job.label);
  return files;
}

// Empty if one cannot be seen. Its decoder then meets the same error, and has the tries.
std::string stamps_of(const std::vector<std::string>& files) {
  std::string text;
  try {
    for (const std::string& path : files) {
      const FileStamp stamp = stamp_of(path);
      text += fmt::format("{} {} {} ", stamp.size, stamp.modified_ns, stamp.changed_ns);
    }
  } catch (const IoError&) {
    return "";
  }
  return checksum(text);
}

bool is_surely_missing(const fs::path& path) {
  std::error_code error;
  return !fs::exists(path, error) && !error;
}

fs::path survey_path(const fs::path& cache, const SurveyJob& job) {
  const auto key = fmt::format("{} {} {}", survey_format, to_line(job), join(files_of(job), "\n"));
  return cache / "surveys" / (checksum(key) + ".json");
}

}  // namespace

std::optional<Survey> recall_survey(const fs::path& cache, const SurveyJob& job) {
  if (cache.empty()) return std::nullopt;
  try {
    const Json stored = read_sealed(survey_path(cache, job));
    Survey survey = stored.at("survey");
    const std::string files = stamps_of(files_of(job));
    const std::string parts = stamps_of(std::exchange(survey.parts, {}));
    if (files.empty() || parts.empty() || stored.at("stamps") != files + parts) return std::nullopt;
    return survey;
  } catch (const Error&) {
    return std::nullopt;  // missing or damaged, so it is made again
  }
}

Survey survey_afresh(const std::string& name, const SurveyJob& job, const fs::path& cache, Decoders& decoders) {
  for (const std::string& path : files_of(job)) {
    if (!is_surely_missing(path)) continue;
    throw BadCase(name, "checking", path + ": is missing. Put it back, or take the case out of the dataset.");
  }
  // From before the reading, so that a file written meanwhile is read again next time.
  const std::string stamps = stamps_of(files_of(job));
  Survey survey = decoders.survey(name, job);
  try {
    const std::string text = to_sealed({{"stamps", stamps + stamps_of(survey.parts)}, {"survey", survey}});
    if (!cache.empty()) write_shared(survey_path(cache, job), std::array{bytes_of(text)});
  } catch (const IoError& error) {
    throw cache_error(error);
  }
  survey.parts = std::vector<std::string>();
  return survey;
}

}  // namespace trainer
