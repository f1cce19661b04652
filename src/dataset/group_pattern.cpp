#include "dataset/group_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <re2/re2.h>

#include <array>
#include <memory>

#include "base/error.h"

namespace trainer {
namespace {

GroupPattern with_backtracking(const std::string& pattern, const std::string& key) {
  const std::string limited = "(*LIMIT_MATCH=1000000)" + pattern;
  int code = 0;
  PCRE2_SIZE offset = 0;
  const std::shared_ptr<pcre2_code> compiled(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(limited.data()), limited.size(),
                    PCRE2_ALT_BSUX | PCRE2_ALLOW_EMPTY_CLASS | PCRE2_MATCH_UNSET_BACKREF, &code, &offset, nullptr),
      pcre2_code_free);
  if (!compiled) {
    std::array<PCRE2_UCHAR, 256> cause{};
    pcre2_get_error_message(code, cause.data(), cause.size());
    throw Error(ExitCode::bad_config, "{} is not a valid regular expression: {}.", key,
                reinterpret_cast<const char*>(cause.data()));
  }
  return [compiled, key](const std::string& text) -> std::optional<std::string> {
    const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
        pcre2_match_data_create_from_pattern(compiled.get(), nullptr), pcre2_match_data_free);
    const int outcome =
        pcre2_match(compiled.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0, 0, match.get(), nullptr);
    if (outcome == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (outcome < 0)
      throw Error(ExitCode::bad_config,
                  "{} backtracks too much on \"{}\". Write it without look-ahead and back-references.", key, text);
    const PCRE2_SIZE* bounds =
        pcre2_get_ovector_pointer(match.get()) + (pcre2_get_ovector_count(match.get()) > 1 ? 2 : 0);
    return bounds[0] == PCRE2_UNSET ? "" : text.substr(bounds[0], bounds[1] - bounds[0]);
  };
}

}  // namespace

GroupPattern compile_group_pattern(const std::string& pattern, const std::string& key) {
  RE2::Options options(RE2::Latin1);  // byte by byte, since an id need not be UTF-8
  options.set_log_errors(false);
  const auto linear = std::make_shared<const RE2>(pattern, options);
  if (!linear->ok()) return with_backtracking(pattern, key);
  return [linear](const std::string& text) -> std::optional<std::string> {
    std::array<absl::string_view, 2> groups;
    const int count = linear->NumberOfCapturingGroups() > 0 ? 2 : 1;
    if (!linear->Match(text, 0, text.size(), RE2::UNANCHORED, groups.data(), count)) return std::nullopt;
    return std::string(groups.at(count - 1));
  };
}

}  // namespace trainer
