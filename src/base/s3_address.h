#pragma once

#include <string>
#include <string_view>

#include "system/exit_code.h"

namespace trainer {

// "s3://BUCKET/PREFIX".
struct S3Address {
  static bool is_one(std::string_view text) { return text.starts_with("s3://"); }

  // Throws Error, which does not repeat `text`, since a malformed address may hold a secret. `origin` is the key or
  // the flag that has it.
  S3Address(std::string_view text, std::string_view origin, ExitCode code = ExitCode::usage);

  std::string key(std::string_view name) const;
  std::string text(std::string_view name = "") const;

  std::string bucket;
  std::string prefix;  // without a slash at either end; it may be empty
};

}  // namespace trainer
