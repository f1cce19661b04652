#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace trainer {

// The contents of a small file such as those of /proc and /sys, or none if it cannot be read.
std::optional<std::string> read_small_file(const std::string& path);

// The names in a folder, in no order; empty if it cannot be read.
std::vector<std::string> list_names(const std::string& folder);

// Writes every byte, waiting for a non-blocking descriptor too. On false, errno has the cause.
bool write_all(int fd, std::string_view bytes);

// A variable's value; unset and empty are both none. Call it before other threads can change the environment.
std::optional<std::string> environment_variable(const std::string& name);

std::string error_text(int error_number);

// "SIGTERM" for 15, and back. Names may lack the "SIG".
std::string signal_name(int signal);
std::optional<int> parse_signal(std::string_view name);

std::string host_name();

}  // namespace trainer
