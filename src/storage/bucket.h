#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/s3_address.h"

namespace Aws::S3 {
class S3Client;
}

namespace trainer {

// A refusal that only the user can fix: wrong credentials, no permission, or no such bucket.
class BucketRefusal : public Error {
 public:
  using Error::Error;
};

// The objects under one address, through the AWS SDK and its usual variables and files. Names are relative to that
// address. Calls throw BucketRefusal, and IoError for what may pass: an outage, throttling or expired credentials. No
// message holds a secret. Any thread may call it.
class Bucket {
 public:
  explicit Bucket(S3Address address) : address_(std::move(address)) {}

  const S3Address& address() const { return address_; }

  struct Object {
    std::string contents;
    std::string etag;
  };

  // These return none, or false, if there is no such object. `tick` is called as the data arrives.
  std::optional<Object> get(const std::string& name) const;
  bool download(const std::string& name, const fs::path& path, const std::function<void()>& tick) const;

  void put(const std::string& name, std::string contents) const;

  // Returns the new ETag; none if the object's is not `etag`. An empty one asks that there be no object.
  std::optional<std::string> put_if_match(const std::string& name, std::string_view contents,
                                          const std::string& etag) const;

  // The first `size` bytes of an open file. Each part has a checksum, and `tick` is called after each.
  void upload(const std::string& name, int file, std::int64_t size, const std::function<void()>& tick) const;

  // The names that start with `start`.
  std::vector<std::string> list(const std::string& start) const;
  void remove(const std::string& name) const;

 private:
  std::shared_ptr<Aws::S3::S3Client> client() const;

  template <class Request>
  Request request_for(const std::string& name) const;

  // Throws, unless the request succeeded.
  template <class Outcome>
  void check(const Outcome& outcome, const std::string& name, std::string_view action) const;

  const S3Address address_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<Aws::S3::S3Client> client_;
};

}  // namespace trainer
