#include "report/status_text.h"

#include <algorithm>

#include "system/text.h"
#include "system/units.h"
#include "telemetry/json_lines.h"

namespace trainer {

std::string format_status(const Json& status) {
  constexpr std::size_t most_listed = 5;
  std::string text;
  const auto row = [&](std::string_view name, std::string value) {
    std::ranges::replace_if(value, [](unsigned char c) { return c < ' '; }, ' ');
    text += fmt::format("{:<13}{}\n", name, value);
  };
  row("state", text_in(status, "state"));
  if (status["detail"] != status["state"]) row("", text_in(status, "detail"));
  std::string progress = to_line(status["step"]);
  if (!status["steps"].is_null()) progress += " of " + to_line(status["steps"]);
  if (const auto loss = number_in(status, "loss")) progress += fmt::format(", loss {:.4f}", *loss);
  if (const auto left = number_in(status, "seconds_left")) progress += fmt::format(", {} left", format_seconds(*left));
  row("step", progress);
  for (int number = 0; const Json& fold : status.value("folds", Json::array()))
    row(fmt::format("fold {}", number++), fmt::format("{}, at step {}", text_in(fold, "state"), to_line(fold["step"])));
  if (const Json& dice = status["pseudo_dice"]; !dice.is_null()) {
    row("pseudo-Dice", fmt::format("{:.4f} at step {}", dice.at("mean").get<double>(), to_line(dice.at("step"))));
    for (const auto& [name, value] : dice.at("classes").items()) {
      row("", fmt::format("{:<6} {}", value.is_null() ? "none" : fmt::format("{:.4f}", value.get<double>()), name));
    }
  }
  const Json& checkpoint = status["checkpoint"];
  row("checkpoint", checkpoint.is_null() ? "none"
                                         : fmt::format("step {}, durable for {}", to_line(checkpoint["step"]),
                                                       format_seconds(checkpoint["age_seconds"])));
  const Json& restarts = status["restarts"];
  row("restarts", fmt::format("{}{}", restarts.size(),
                              restarts.size() > most_listed ? ", the latest after:"
                              : restarts.empty()            ? ""
                                                            : ", after:"));
  for (std::size_t i = restarts.size() - std::min(restarts.size(), most_listed); i < restarts.size(); ++i) {
    row("", fmt::format("{}Z  {}", text_in(restarts[i], "time").substr(0, 19), text_in(restarts[i], "cause")));
  }
  row("quarantined", status["quarantined"].empty() ? "none" : join(status["quarantined"], ", "));
  for (const Json& warning : status["warnings"]) row("warning", warning);
  return text;
}

}  // namespace trainer
