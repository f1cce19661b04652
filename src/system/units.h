#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace trainer {

using Duration = std::chrono::microseconds;

// "500ms", "30s", "1.5m", "72h", "3d". A bare number is seconds. At most ten years.
std::optional<Duration> parse_duration(std::string_view text);

// "64m", "2g", "2Gi", "1.5GB": all powers of 1024, as Docker reads them. A bare number is bytes.
std::optional<std::int64_t> parse_size(std::string_view text);

// For people, rounded: "250ms", "4.2s", "3m05s", "2h10m"; "512 B", "64 MiB", "1.5 GiB".
std::string format_duration(Duration duration);
std::string format_size(std::int64_t bytes);

inline double to_seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace trainer
