#pragma once

#include <array>
#include <string>
#include <vector>

#include "base/json.h"

namespace trainer {

// What a model's training scans were like, in a few rounded numbers that point to no patient. It serves to tell another
// kind of scan from them, and not another scanner. Each range is empty if nothing is known.
struct InputProfile {
  struct Channel {
    std::string units;  // of nearly all scans: "HU", "not HU", or empty if they were mixed
    std::vector<double>
        values;  // the range of the 0.1th to the 99.9th percentile, unless each scan is normalised alone
    std::vector<double> spreads;  // the range of the distance between those two
    bool may_be_blank = false;
  };

  std::vector<Channel> channels;   // none for a model that has no profile
  std::vector<double> spacings;    // the range of each scan's finest, in millimetres
  std::vector<double> extents;     // the range of each scan's longest
  bool needs_orientation = false;  // since classes have sides of the body
};
TRAINER_JSON(InputProfile::Channel, units, values, spreads, may_be_blank)
TRAINER_JSON(InputProfile, channels, spacings, extents, needs_orientation)

}  // namespace trainer
