#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace trainer {

// The rows of a table with a header, all as wide as the first, without empty ones or a title. The separator is a comma,
// semicolon or tab, whichever the header has most. Throws BadFile, naming `source` and the line.
std::vector<std::vector<std::string>> parse_csv(std::string_view text, const fs::path& source);

// Quoted if need be. Text that a spreadsheet would run as a formula gets an apostrophe in front.
std::string to_csv_cell(std::string text);

// The same, but text that a spreadsheet would change into a number or a date, such as 007 or 1-2, gets one too.
std::string to_csv_name(const std::string& text);

// With a byte order mark unless it is ASCII, since Excel would read UTF-8 as the local code page.
std::string to_csv_file(const std::string& text);

}  // namespace trainer
