#include "cli/print.h"

#include <unistd.h>

#include "base/error.h"
#include "system/posix.h"

namespace trainer {

void print(std::string_view text) {
  if (!write_all(STDOUT_FILENO, text) && errno != EPIPE) throw IoError("standard output", "write", errno);
}

void print_summary(const std::string& table, const Json& summary) {
  std::string text;
  if (!summary.value("held_out", true)) text += "These metrics are from the training cases, so they are too good.\n";
  for (const auto& [key, cause] :
       {std::pair("left_out", "could not be read"), std::pair("not_predicted", "have no prediction"),
        std::pair("not_held_out", "were trained on, or their patients were")}) {
    const Json cases = summary.value(key, Json::array());
    if (!cases.empty()) text += fmt::format("{} cases {}, and are not scored.\n", cases.size(), cause);
  }
  print(text + table);
}

}  // namespace trainer
