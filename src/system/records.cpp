#include "system/records.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "system/posix.h"
#include "system/text.h"
#include "system/units.h"

namespace trainer {
namespace {

constexpr std::size_t record_size = 4096;

}  // namespace

std::string format_time(WallTime time) {
  const auto milliseconds = std::chrono::floor<std::chrono::milliseconds>(time.time_since_epoch()).count();
  const std::time_t seconds = milliseconds / 1000;
  std::tm fields{};
  std::array<char, 32> text{};
  const std::size_t length = std::strftime(text.data(), text.size(), "%FT%T.", ::gmtime_r(&seconds, &fields));
  return std::string(text.data(), length) + std::to_string(1000 + (milliseconds % 1000)).substr(1) + "Z";
}

std::optional<WallTime> parse_time(const std::string& text) {
  std::tm fields{};
  const char* rest = ::strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S.", &fields);
  const auto milliseconds = parse_number<int>(std::string_view(rest != nullptr ? rest : "").substr(0, 3));
  if (!milliseconds) return std::nullopt;
  return std::chrono::system_clock::from_time_t(::timegm(&fields)) + std::chrono::milliseconds(*milliseconds);
}

std::string format_seconds(double seconds) {
  return format_duration(Duration(static_cast<std::int64_t>(std::clamp(seconds, 0.0, 1e9) * 1e6)));
}

std::string json_string(std::string_view text) {
  std::string quoted = "\"";
  for (std::size_t length = 0; !text.empty(); text.remove_prefix(std::max<std::size_t>(length, 1))) {
    length = utf8_length(text);
    const auto first = static_cast<unsigned char>(text[0]);
    if (length == 0) {
      quoted += "\\ufffd";
    } else if (first == '"' || first == '\\' || first == '\n') {
      quoted += {'\\', first == '\n' ? 'n' : text[0]};
    } else if (first < ' ') {
      quoted += {'\\', 'u', '0', '0', "01"[first / 16], "0123456789abcdef"[first % 16]};
    } else {
      quoted += text.substr(0, length);
    }
  }
  return quoted + '"';
}

bool logs_as_json() {
  static const bool json = environment_variable("TRAINER_LOG_FORMAT") == "json";
  return json;
}

std::string json_log_line(std::string_view program, std::string_view level, std::string_view message,
                          std::optional<int> rank) {
  return R"({"time":")" + format_time() + R"(","program":)" + json_string(program) +
         (rank ? R"(,"rank":)" + std::to_string(*rank) : "") + R"(,"level":)" + json_string(level) + R"(,"message":)" +
         json_string(message) + "}\n";
}

bool overwrite_record(int fd, std::string json) {
  json.resize(record_size - 1, ' ');
  json += '\n';
  return ::pwrite(fd, json.data(), json.size(), 0) == std::ssize(json);
}

std::string exit_record(std::optional<int> code, std::string_view reason) {
  while (json_string(reason).size() > record_size - 200) reason.remove_suffix(reason.size() / 8);
  return R"({"version":1,"time":")" + format_time() + R"(","exit_code":)" + (code ? std::to_string(*code) : "null") +
         R"(,"reason":)" + json_string(reason) + "}";
}

}  // namespace trainer
