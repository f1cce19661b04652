#include "telemetry/trends.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "system/records.h"
#include "system/units.h"

namespace trainer {
namespace {

// In samples: with the usual 10 s, two minutes, ten minutes and an hour.
constexpr std::int64_t warm_up = 12;
constexpr std::size_t least_for_a_trend = 60;
constexpr std::size_t most_kept = 360;
constexpr std::size_t parts = 6;

using Samples = std::deque<Trends::Sample>;

struct Rise {
  double amount;
  double per_second;
};

// A rise is steady if the lowest value of each part is above that of the part before. The peaks of checkpoints and
// validations, and a single step up, are none.
template <class Value>
std::optional<Rise> steady_rise(const Samples& samples, const Value& value) {
  if (samples.size() < least_for_a_trend) return std::nullopt;
  std::vector<double> lows(parts, INFINITY);
  for (std::size_t i = 0; i < samples.size(); ++i) {
    double& low = lows[i * parts / samples.size()];
    low = std::min(low, value(samples[i]));
  }
  const double amount = lows.back() - lows.front();
  for (std::size_t i = 1; i < parts; ++i) {
    if (lows[i] - lows[i - 1] <= std::abs(amount) / (10 * parts)) return std::nullopt;
  }
  return Rise{amount, amount / ((samples.back().seconds - samples.front().seconds) * (parts - 1) / parts)};
}

std::string size_of(double bytes) { return format_size(static_cast<std::int64_t>(bytes)); }

}  // namespace

std::vector<Trends::Warning> Trends::add(const Sample& sample) {
  if (++count_ <= warm_up) return {};
  samples_.push_back(sample);
  if (samples_.size() > most_kept) samples_.pop_front();
  std::vector<Warning> warnings;
  const auto consider = [&](const char* kind, const std::optional<std::string>& text) {
    if (!text || (said_at_.contains(kind) && count_ - said_at_[kind] < std::int64_t{most_kept})) return;
    said_at_[kind] = count_;
    warnings.push_back({.kind = kind, .text = *text});
  };
  consider("memory_growth", memory_growth());
  consider("disk_filling", disk_filling());
  consider("starved", starvation());
  return warnings;
}

std::optional<std::string> Trends::memory_growth() const {
  const Sample& now = samples_.back();
  const auto rise = steady_rise(samples_, [](const Sample& sample) { return sample.memory; });
  if (!rise || rise->amount < std::max(64e6, now.memory / 50)) return std::nullopt;
  return fmt::format(
      "memory grows steadily, by {} an hour, and will run out in about {}. Under a memory limit, the init's memory "
      "guard saves and restarts in time, so set one with --memory. A TorchScript network that keeps tensors is the "
      "usual cause.",
      size_of(rise->per_second * 3600), format_seconds(now.spare_memory / rise->per_second));
}

std::optional<std::string> Trends::disk_filling() const {
  const Sample& now = samples_.back();
  const auto rise = steady_rise(samples_, [](const Sample& sample) { return -sample.disk_free.value_or(0); });
  if (!rise || !now.disk_free || *now.disk_free / rise->per_second > now.seconds_left) return std::nullopt;
  return fmt::format(
      "the output disk will be full in about {}, and the run needs another {}. Free some space, lower checkpoint.keep, "
      "or find what else is writing {} an hour there.",
      format_seconds(*now.disk_free / rise->per_second), format_seconds(now.seconds_left),
      size_of(rise->per_second * 3600));
}

std::optional<std::string> Trends::starvation() const {
  std::vector<double> shares;  // of the latest samples in which a step ended
  for (std::size_t i = samples_.size() - 1; i > 0 && shares.size() < parts; --i) {
    const double waiting = samples_[i].waiting - samples_[i - 1].waiting;
    const double all = waiting + samples_[i].computing - samples_[i - 1].computing;
    if (all > 0) shares.push_back(waiting / all);
  }
  if (shares.size() < parts) return std::nullopt;
  const double least = std::ranges::min(shares);
  if (least < 0.2) return std::nullopt;
  return fmt::format(
      "data loading is the bottleneck: at least {:.0f}% of each step is spent waiting for data. Raise data.workers and "
      "the CPUs that they may use, or put data.cache on a faster disk.",
      100 * least);
}

}  // namespace trainer
