#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/audience.h"

// The parts that every page of a report has. Titles, notes and cells are text, and contents are HTML.
namespace trainer {

// One file, which has no script and fetches nothing.
std::string html_page(std::string_view title, std::string_view note, const std::string& contents);

std::string section(std::string_view title, const std::string& contents);

// The first row is the header.
std::string html_table(const std::vector<std::vector<std::string>>& rows);

// Writes a page with a checksum of itself, which lets a later report replace it unless it has been edited. Throws
// NotOurs and IoError.
void write_page(const fs::path& path, const std::string& html, const Audience& audience);

}  // namespace trainer
