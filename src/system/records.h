#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

// The few pieces of JSON that both programs write.
namespace trainer {

using WallTime = std::chrono::system_clock::time_point;

// "2026-01-31T12:00:00.000Z", and back.
std::string format_time(WallTime time = std::chrono::system_clock::now());
std::optional<WallTime> parse_time(const std::string& text);

// As format_duration, for any number.
std::string format_seconds(double seconds);

// With its quotes. Bytes that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text);

// Whether $TRAINER_LOG_FORMAT is "json".
bool logs_as_json();
std::string json_log_line(std::string_view program, std::string_view level, std::string_view message,
                          std::optional<int> rank = {});

// Overwrites a small file in place, padded to a fixed size, so that it works on a full disk once it has worked at all.
bool overwrite_record(int fd, std::string json);

// last_exit.json. No code means that nobody was left to write one.
std::string exit_record(std::optional<int> code, std::string_view reason);

// The name under which a child leaves that file's descriptor with the init.
constexpr const char* exit_record_name = "trainer-last-exit";

}  // namespace trainer
