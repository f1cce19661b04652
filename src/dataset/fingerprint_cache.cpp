#include "dataset/fingerprint_cache.h"

#include "base/checksum.h"
#include "cache/case_store.h"
#include "cache/shared_write.h"
#include "checkpoint/manifest.h"
#include "dataset/source_files.h"
#include "system/text.h"

namespace trainer {
namespace {

constexpr int fields_revision = 1;  // rises when Fingerprint gains a field, so that no plan depends on the cache's age

std::vector<std::string> files_of(const FingerprintJob& job) {
  std::vector<std::string> files = job.images;
  if (!job.label.empty()) files.push_back(job.label);
  return files;
}

bool is_surely_missing(const fs::path& path) {
  std::error_code error;
  return !fs::exists(path, error) && !error;
}

fs::path fingerprint_path(const fs::path& cache, const FingerprintJob& job) {
  const auto key =
      fmt::format("{} {} {} {}", readers_revision, fields_revision, to_line(job), join(files_of(job), "\n"));
  return cache / "surveys" / (checksum(key) + ".json");
}

}  // namespace

std::optional<Fingerprint> cached_fingerprint(const fs::path& cache, const FingerprintJob& job) {
  if (cache.empty()) return std::nullopt;
  try {
    const Json stored = read_sealed(fingerprint_path(cache, job));
    Fingerprint fingerprint = stored.at("survey");
    const std::string files = stamps_of(files_of(job));
    const std::string parts = stamps_of(std::exchange(fingerprint.parts, {}));
    if (files.empty() || parts.empty() || stored.at("stamps") != files + parts) return std::nullopt;
    return fingerprint;
  } catch (const Error&) {
    return std::nullopt;  // missing or damaged, so it is made again
  }
}

Fingerprint compute_fingerprint(const std::string& name, const FingerprintJob& job, const fs::path& cache,
                                Decoders& decoders) {
  for (const std::string& path : files_of(job)) {
    if (!is_surely_missing(path)) continue;
    throw BadCase(name, "checking", path + ": is missing. Restore it, or take the case out of the dataset.");
  }
  // From before the reading, so that a file written meanwhile is read again next time.
  const std::string stamps = stamps_of(files_of(job));
  Fingerprint fingerprint = decoders.fingerprint(name, job);
  try {
    const std::string text = to_sealed({{"stamps", stamps + stamps_of(fingerprint.parts)}, {"survey", fingerprint}});
    const fs::path path = fingerprint_path(cache, job);
    if (!cache.empty()) write_shared(path, std::array{bytes_of(text)}, audience_of(files_of(job), path));
  } catch (const IoError& error) {
    throw cache_error(error);
  }
  fingerprint.parts = std::vector<std::string>();
  return fingerprint;
}

}  // namespace trainer
