#include "base/s3_address.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "system/text.h"

namespace trainer {

S3Address::S3Address(std::string_view text, std::string_view origin, ExitCode code) {
  constexpr std::string_view name_characters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_";
  const auto parts = split(text, '/');
  if (!is_one(text) || parts.size() < 2 || parts[1].find_first_not_of(name_characters) != std::string_view::npos) {
    throw Error(code,
                "{}: expected an address such as s3://bucket/prefix. Credentials go into AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, and another server's URL into AWS_ENDPOINT_URL.",
                origin);
  }
  bucket = parts[1];
  prefix = fmt::format("{}", fmt::join(parts.begin() + 2, parts.end(), "/"));
}

std::string S3Address::key(std::string_view name) const {
  return fmt::format("{}{}{}", prefix, prefix.empty() || name.empty() ? "" : "/", name);
}

std::string S3Address::text(std::string_view name) const { return fmt::format("s3://{}/{}", bucket, key(name)); }

}  // namespace trainer
