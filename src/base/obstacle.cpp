#include "base/obstacle.h"

#include <algorithm>
#include <mutex>

namespace trainer {
namespace {

struct Obstacles {
  using Entry = std::pair<const Obstacle*, std::string>;

  std::mutex mutex;
  std::vector<Entry> entries;
};

Obstacles& obstacles() {
  static auto* const instance = new Obstacles;  // never destroyed: threads may still write while the process exits
  return *instance;
}

}  // namespace

bool Obstacle::set(std::string cause) {
  auto& [mutex, entries] = obstacles();
  const std::scoped_lock lock(mutex);
  const auto found = std::ranges::find(entries, this, &Obstacles::Entry::first);
  const bool was_set = found != entries.end();
  (was_set ? *found : entries.emplace_back()) = Obstacles::Entry(this, std::move(cause));
  return was_set;
}

bool Obstacle::clear() {
  auto& [mutex, entries] = obstacles();
  const std::scoped_lock lock(mutex);
  return std::erase_if(entries, [&](const Obstacles::Entry& entry) { return entry.first == this; }) > 0;
}

std::vector<std::string> list_obstacles() {
  auto& [mutex, entries] = obstacles();
  const std::scoped_lock lock(mutex);
  std::vector<std::string> causes;
  for (const auto& [owner, cause] : entries) {
    if (std::ranges::count(causes, cause) == 0) causes.push_back(cause);
  }
  return causes;
}

}  // namespace trainer
