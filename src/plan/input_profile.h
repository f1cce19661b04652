#pragma once

#include "config/plan.h"
#include "dataset/check.h"

namespace trainer {

// A number that goes into a model is rounded, so that it is no single scan's.
double to_two_digits(double value);

// Of all good cases, so that the folds of a dataset share it. `has_sides` says whether the classes do.
InputProfile plan_input_profile(const std::vector<CheckedCase>& cases, const Preprocessing& plan, bool has_sides);

// The model's own. nnU-Net's models and our earlier ones have none, so they get what their plan and the `names` of
// their classes imply.
InputProfile input_profile_of(const Plan& plan, const std::vector<std::string>& names);

}  // namespace trainer
