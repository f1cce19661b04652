#pragma once

#include "config/key.h"
#include "config/settings.h"

namespace trainer {

// The value of data.datasets. It throws Error for a fault inside an entry.
codec::Codec<std::vector<DatasetConfig>> dataset_list();

}  // namespace trainer
