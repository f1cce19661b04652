#include "config/labeling.h"

#include <algorithm>

#include "system/text.h"

namespace trainer {

void to_json(Json& json, const Labeling& labeling) {
  json = {{"values", labeling.values},
          {"targets", labeling.targets},
          {"activation", labeling.activation},
          {"with_ignored", labeling.with_ignored}};
  if (!labeling.overlaps.empty()) json["overlaps"] = labeling.overlaps;
}

void from_json(const Json& json, Labeling& labeling) {
  const Labeling usual;
  labeling = {.values = json.value("values", usual.values),
              .targets = json.value("targets", usual.targets),
              .activation = json.value("activation", usual.activation),
              .with_ignored = json.value("with_ignored", usual.with_ignored),
              .overlaps = json.value("overlaps", usual.overlaps)};
}

std::vector<int> find_targets(const Labeling& labeling, const std::vector<std::string>& names, std::string_view key,
                              ExitCode code) {
  std::vector<std::string> known;
  known.reserve(labeling.targets.size());
  for (const Target& target : labeling.targets) known.push_back(lower_case(target.name));
  std::vector<int> found;
  for (const std::string& name : names) {
    const std::size_t before = found.size();
    for (int index = 0; index < std::ssize(known); ++index) {
      if (name == "all" || lower_case(name) == known[index]) found.push_back(index);
    }
    if (found.size() == before) {
      throw Error(code, "{} names \"{}\", which is not a class. The classes are {}.", key, name, join(known, ", "));
    }
  }
  return found;
}

}  // namespace trainer
