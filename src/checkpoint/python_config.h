#pragma once

#include "config/plan.h"

namespace trainer {

// An export's config.json: how to build the network in Python, and what to give it. For a transformer it is in the
// format of timm's hub.
Json python_config(const Plan& plan);

}  // namespace trainer
