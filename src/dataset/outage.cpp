#include "dataset/outage.h"

#include "base/log.h"
#include "base/obstacle.h"
#include "base/requests.h"

namespace trainer {
namespace {

bool can_be_seen(const std::string& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

}  // namespace

OutageWatch::OutageWatch(const std::vector<CheckedCase>& cases) {
  constexpr std::size_t witnesses_of_each = 8;
  std::map<std::pair<int, bool>, std::vector<std::string>> kinds;  // by dataset, and whether they are labels
  for (const CheckedCase& checked : cases) {
    if (checked.fault || checked.files.images.empty()) continue;
    kinds[{checked.files.dataset, false}].push_back(checked.files.images[0]);
    if (!checked.files.label.empty()) kinds[{checked.files.dataset, true}].push_back(checked.files.label);
  }
  for (const auto& [kind, files] : kinds) {
    std::vector<std::string> chosen;
    for (std::size_t i = 0; i < files.size(); i += 1 + (files.size() / witnesses_of_each)) chosen.push_back(files[i]);
    // A case that was read has been there, even if the outage has begun since.
    const bool were_read = std::ranges::any_of(cases, [&](const CheckedCase& checked) {
      return checked.files.dataset == kind.first && !checked.fingerprint.checksum.empty();
    });
    if (were_read || std::ranges::any_of(chosen, can_be_seen)) witnesses_.push_back(std::move(chosen));
  }
}

bool OutageWatch::wait_if_away() const {
  return wait_for_dataset([&]() -> std::optional<fs::path> {
    for (const auto& files : witnesses_) {
      if (std::ranges::none_of(files, can_be_seen)) return files[0];
    }
    return std::nullopt;
  });
}

bool wait_for_dataset(const std::function<std::optional<fs::path>()>& find_missing) {
  Obstacle obstacle;
  while (const auto missing = find_missing()) {
    const std::string cause = fmt::format(
        "{}: has gone, with the rest of its dataset. Mount or restore the dataset, or give its new path.", *missing);
    if (!obstacle.set(cause)) log::warn("{} The run waits for it.", cause);
    sleep_unless_stopped(std::chrono::milliseconds(250));
  }
  return obstacle.clear();
}

}  // namespace trainer
