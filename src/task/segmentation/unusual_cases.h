#pragma once

#include "task/task.h"

namespace trainer {

// The masks that differ from most: one that is empty, or that has a class of another size, in another place, or over
// other intensities. That is how an inverted, shifted or mislabelled mask shows.
std::vector<UnusualCase> find_unusual_masks(const CheckedRun& run);

// As Task::draw_previews.
std::map<std::string, std::string> preview_masks(CheckedRun& run, const std::vector<std::size_t>& cases,
                                                 Heartbeat& heartbeat);

}  // namespace trainer
