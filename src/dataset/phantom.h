#pragma once

#include "base/error.h"

namespace trainer {

// Writes a small Decathlon dataset of synthetic CT scans: an organ with a lesion, beside look-alikes outside it. They
// vary in size, spacing and orientation, as real ones do. The same count always gives the same files.
void write_phantoms(const fs::path& folder, int count);

}  // namespace trainer
