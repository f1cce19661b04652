#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace trainer {

std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);

// In bytes, of the character that `text` starts with; 0 if that is not UTF-8.
std::size_t utf8_length(std::string_view text);

// The non-empty pieces between separators. They point into `text`.
std::vector<std::string_view> split(std::string_view text, char separator);

std::string join(const std::vector<std::string>& pieces, std::string_view separator);

// The number that `text` is, whole: "12x" and "" are none.
template <class T>
std::optional<T> parse_number(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return value;
}

// A whole number, even if it is written as 1.0, as spreadsheets and pandas do.
std::optional<int> parse_whole_number(std::string_view text);

// The candidate that `word` is most likely a misspelling of, if any is close.
std::optional<std::string> nearest(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace trainer
