#include "system/units.h"

#include <array>
#include <cmath>
#include <utility>

#include "system/text.h"

namespace trainer {
namespace {

// "1.5GB" -> {1.5, "gb"}
std::optional<std::pair<double, std::string>> number_and_unit(std::string_view text) {
  text = trim(text);
  const auto digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const auto number = parse_number<double>(text.substr(0, digits));
  if (!number) return std::nullopt;
  return std::pair{*number, lower_case(trim(text.substr(digits)))};
}

// One decimal, and none if it is zero.
std::string tenths(double value) {
  const auto scaled = std::llround(value * 10);
  return std::to_string(scaled / 10) + (scaled % 10 == 0 ? "" : "." + std::to_string(scaled % 10));
}

std::string two_units(std::int64_t small_units, char large, char small) {
  const auto rest = small_units % 60;
  const auto head = std::to_string(small_units / 60) + large;
  return rest == 0 ? head : head + (rest < 10 ? "0" : "") + std::to_string(rest) + small;
}

}  // namespace

std::optional<Duration> parse_duration(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, double>, 6> units{
      {{"", 1}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}}};
  constexpr double ten_years = 10 * 365 * 86400.0;
  const auto parsed = number_and_unit(text);
  if (!parsed) return std::nullopt;
  for (const auto& [name, seconds] : units) {
    if (parsed->second == name && parsed->first * seconds <= ten_years) {
      return Duration(std::llround(parsed->first * seconds * 1e6));
    }
  }
  return std::nullopt;
}

std::optional<std::int64_t> parse_size(std::string_view text) {
  const auto parsed = number_and_unit(text);
  if (!parsed) return std::nullopt;
  auto [bytes, unit] = *parsed;
  if (unit.ends_with('b')) unit.pop_back();
  if (unit.size() == 2 && unit.ends_with('i')) unit.pop_back();
  if (!unit.empty()) {
    const auto power = std::string_view("kmgt").find(unit);
    if (unit.size() != 1 || power == std::string_view::npos) return std::nullopt;
    bytes = std::ldexp(bytes, 10 * static_cast<int>(power + 1));
  }
  if (bytes > 0x1p60) return std::nullopt;
  return std::llround(bytes);
}

std::string format_duration(Duration duration) {
  const double seconds = to_seconds(duration);
  if (seconds < 1) return std::to_string(std::llround(seconds * 1000)) + "ms";
  if (seconds < 59.95) return tenths(seconds) + "s";
  if (seconds < 3599.5) return two_units(std::llround(seconds), 'm', 's');
  return two_units(std::llround(seconds / 60), 'h', 'm');
}

std::string format_size(std::int64_t bytes) {
  constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB"};
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; value >= 1024 && unit + 1 < units.size(); ++unit) value /= 1024;
  return tenths(value) + " " + units[unit];
}

}  // namespace trainer
