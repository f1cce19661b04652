#pragma once

#include <map>
#include <string>
#include <vector>

#include "config/plan.h"
#include "image/overlap.h"

namespace trainer {

// By case. The overlaps are by label value.
using Scores = std::map<std::string, Overlaps>;

// {"mean_dice", "classes", "cases"}. As in nnU-Net, a class's Dice is the mean over the cases in which truth or
// prediction has it, and mean_dice is the mean over classes. With nothing to average, a value is null.
Json summarize(const Scores& scores, const std::vector<ClassLabel>& classes = {});

// A summary as a table for people.
std::string format_summary(const Json& summary);

}  // namespace trainer
