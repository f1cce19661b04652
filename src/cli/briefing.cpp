#include "cli/briefing.h"

#include <algorithm>

#include "cli/set_up.h"
#include "cli/stored_run.h"
#include "config/resume.h"
#include "device/device.h"

namespace trainer {
namespace {

constexpr const char* subject = "the prepared run";

bool may_differ(std::string_view key) {
  return key.ends_with("_deadline") ||
         std::ranges::any_of(std::array{"output", "device", "debug", "init_from", "model.path", "data.datasets",
                                        "data.cache", "data.workers", "checkpoint.staging", "log.", "monitor."},
                             [&](const char* own) { return key.starts_with(own); });
}

Config own_config(const Config& requested, const Manifest& manifest, const Ranks& ranks) {
  Config config = config_to_continue(requested, manifest);
  for (const Change& change : differences(manifest.config, config)) {
    if (may_differ(change.key)) continue;
    throw Error(ExitCode::bad_config, "{} is {} on rank {}, but {} on rank 0. Give every rank the same config.",
                change.key, to_line(change.after), ranks.rank, to_line(change.before));
  }
  if (config.device != "cpu") config.device = "cuda";  // rank 0's index means nothing here
  resolve_for_machine(config, requested.device, ranks);
  return config;
}

// Where this node finds each case, should it have to read one.
std::vector<CheckedCase> line_up(const Manifest& manifest) {
  std::map<std::pair<int, std::string>, CaseFiles> listed;
  const Collection collection = list_cases(manifest.config);
  for (const CaseFiles& files : collection.cases) listed[{files.dataset, files.id}] = files;
  std::vector<CheckedCase> cases;
  for (const CaseRecord& record : manifest.cases) {
    const auto found = listed.extract({record.dataset, record.id});
    cases.emplace_back().files = found ? found.mapped() : CaseFiles{.fault = "is not listed on this node."};
  }
  return cases;
}

Json share_hardware(Team& team, const Config& config) {
  Json hardware = describe_hardware(config.device, team.size());
  const auto all = team.gather("the hardware", to_line({{"hardware", hardware}, {"versions", program_versions()}}));
  for (std::size_t rank = 1; rank < all.size(); ++rank) {
    if (all[rank] != all[0]) hardware["other_ranks"][std::to_string(rank)] = Json::parse(all[rank]);
  }
  return hardware;
}

}  // namespace

Json brief_followers(Team& team, const Manifest& manifest, const Journal& journal,
                     const std::vector<std::string>& repaired) {
  if (team.size() > 1) {
    team.broadcast(subject, to_line(Json::array({manifest_to_json(manifest), journal.decisions(), repaired})));
  }
  return share_hardware(team, manifest.config);
}

Briefing await_briefing(Team& team, const Config& requested) {
  const Json told = Json::parse(team.broadcast(subject, ""));
  Briefing briefing;
  Manifest& manifest = briefing.run.manifest = manifest_from_json(told[0], "the manifest from rank 0");
  manifest.config = own_config(requested, manifest, team.ranks());
  briefing.run.cases = line_up(manifest);
  briefing.decisions = told[1];
  told[2].get_to(briefing.repaired);
  share_hardware(team, manifest.config);
  return briefing;
}

}  // namespace trainer
