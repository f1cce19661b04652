#pragma once

#include <string_view>

#include "base/error.h"

// Whether a folder can hold a run. A refusal is an Error with ExitCode::bad_output, and gives the fix.
namespace trainer {

// Refuses a folder in which this user cannot write. It is the value of `key`. Nothing is written.
void check_folder(const fs::path& folder, std::string_view key);

// The refusal for a failure to write there. One that may pass is thrown again as it is.
[[noreturn]] void refuse_folder(const IoError& error, std::string_view key);

// Tries each kind of write that a run makes, in a hidden folder that it then removes. A bucket mount fails here,
// instead of at the first checkpoint. A full disk is not refused, since a run waits for that.
void probe_folder(const fs::path& folder);

}  // namespace trainer
