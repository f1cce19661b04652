#include "base/csv.h"

#include <algorithm>
#include <regex>

#include "base/log.h"
#include "system/text.h"

namespace trainer {
namespace {

// Takes one cell off the front of `text`, and leaves what ends it.
std::string take_cell(std::string_view& text, char separator, const fs::path& source, std::int64_t line) {
  const std::string endings{separator, '\r', '\n'};
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  std::string cell;
  const bool quoted = text.starts_with('"');
  while (text.starts_with('"')) {
    const auto close = text.find('"', 1);
    if (close == std::string_view::npos)
      throw BadFile(source, "line {} opens a quote that never closes. Fix that line.", line);
    cell += text.substr(1, close - 1);
    text.remove_prefix(close + 1);
    if (text.starts_with('"')) cell += '"';
  }
  const std::string_view rest = text.substr(0, text.find_first_of(endings));
  if (quoted && !trim(rest).empty())
    throw BadFile(source, "line {} has text after a closing quote. Fix that line.", line);
  text.remove_prefix(rest.size());
  return std::string(trim(quoted ? cell : rest));
}

// A title has text in its first cell alone.
bool is_title(const std::vector<std::string>& row, const std::vector<std::string>& next) {
  const bool has_one_cell = !row[0].empty() && std::ranges::count(row, "") + 1 == std::ssize(row);
  return has_one_cell && next.size() > 1;
}

}  // namespace

std::vector<std::vector<std::string>> parse_csv(std::string_view text, const fs::path& source) {
  if (text.find('\0') != std::string_view::npos) throw BadFile(source, "is not UTF-8 text. Save it as CSV in UTF-8.");
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  if (text.starts_with("sep=")) text.remove_prefix(std::min(text.find_first_of("\r\n"), text.size()));  // Excel's hint
  const std::string_view from_separator = text.substr(std::min(text.find_first_of(",;\t"), text.size()));
  const std::string_view heading = from_separator.substr(0, from_separator.find_first_of("\r\n"));
  const char separator = std::ranges::max({',', ';', '\t'}, {}, [&](char c) { return std::ranges::count(heading, c); });

  std::vector<std::vector<std::string>> rows;
  for (std::int64_t line = 1; !text.empty(); ++line) {
    std::vector<std::string> row{take_cell(text, separator, source, line)};
    while (text.starts_with(separator)) {
      text.remove_prefix(1);
      row.push_back(take_cell(text, separator, source, line));
    }
    text.remove_prefix(std::min<std::size_t>(text.starts_with("\r\n") ? 2 : 1, text.size()));
    if (std::ranges::count(row, "") == std::ssize(row)) continue;
    if (rows.size() == 1 && is_title(rows[0], row)) {
      log::warn("{}: its row \"{}\" is taken for a title above the header, and is not used.", source, rows[0][0]);
      rows.clear();
    }
    if (!rows.empty() && row.size() != rows[0].size()) {
      throw BadFile(source,
                    "line {} has {} cells, but the header has {}. The header must come first, and a cell that holds "
                    "\"{}\" needs quotes.",
                    line, row.size(), rows[0].size(), separator);
    }
    rows.push_back(std::move(row));
  }
  if (rows.empty()) throw BadFile(source, "is empty. It needs a header, and a row for each case.");
  return rows;
}

std::string to_csv_cell(std::string text) {
  if (text.find_first_of("=+-@\t\r") == 0) text.insert(0, "'");
  if (text.find_first_of(",;\"\t\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + "\"";
}

std::string to_csv_name(const std::string& text) {
  static const std::regex converted(
      R"([\d.][\d.,:/ %e+-]*|true|false|(\d+[ ./-]?)?(jan|feb|mar|march|apr|april|may|june?|july?|aug|sept?|oct|nov|dec)[ ./-]?\d*)",
      std::regex::icase);
  return to_csv_cell(std::regex_match(text, converted) ? "'" + text : text);
}

std::string to_csv_file(const std::string& text) {
  const bool plain = std::ranges::all_of(text, [](unsigned char letter) { return letter < 128; });
  return (plain ? "" : "\xef\xbb\xbf") + text;
}

}  // namespace trainer
