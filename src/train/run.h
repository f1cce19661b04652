#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cache/case_store.h"
#include "checkpoint/journal.h"
#include "checkpoint/manifest.h"
#include "checkpoint/run_folder.h"
#include "image/picture.h"
#include "sampling/supervision.h"
#include "team/team.h"
#include "telemetry/events.h"
#include "telemetry/gauges.h"
#include "telemetry/heartbeat.h"

namespace trainer {

// From a source's header, and labels in its axis order.
using EncodeMask = std::function<MaskFile(Bytes header, const Labels& labels)>;

// A run whose data is prepared: what the parts of training share.
struct Run {
  const Config& config() const { return manifest.config; }

  // Indices into `manifest.cases`. With `fold: all`, the training cases are validated.
  std::vector<std::size_t> cases_for(Role role) const {
    const Role wanted = config().data.fold ? role : Role::training;
    std::vector<std::size_t> indices;
    for (std::size_t i = 0; i < manifest.cases.size(); ++i) {
      if (manifest.cases[i].role == wanted) indices.push_back(i);
    }
    return indices;
  }

  const std::string& name_of(std::size_t index) const { return manifest.cases[index].name; }

  CaseFacts facts_of(std::size_t index) const {
    const CaseRecord& record = manifest.cases[index];
    return {.annotated = manifest.datasets[record.dataset].annotated,
            .case_class = record.case_class,
            .shown = record.shown};
  }

  RunFolder folder;
  const Manifest& manifest;
  // Any thread may use these two, which throw BadCase. The task decides which there is.
  std::shared_ptr<CaseStore> cases;
  std::function<Picture(std::size_t index)> load_picture;
  std::vector<std::string> repaired;  // quarantined cases that can be read again
  Team& team;
  Journal& journal;  // on a follower, these two write nothing
  Events& events;
  Heartbeat& heartbeat;
  Gauges& gauges;
  EncodeMask encode_mask;
};

}  // namespace trainer
