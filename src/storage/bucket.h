#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/s3_address.h"
#include "system/units.h"

namespace Aws::S3 {
class S3Client;
}

namespace trainer {

// A refusal that only the user can fix: wrong credentials, no permission, or no such bucket.
class BucketRefusal : public Error {
 public:
  using Error::Error;
};

// A request that the server will never take as it is.
class RejectedRequest : public BucketRefusal {
 public:
  using BucketRefusal::BucketRefusal;
};

// The objects under one address, through the AWS SDK and its usual variables and files. Names are relative to that
// address. Calls throw BucketRefusal, and IoError for what may pass: an outage, throttling, or expired or absent
// credentials. No message holds a secret. Any thread may call it.
class Bucket {
 public:
  explicit Bucket(S3Address address) : address_(std::move(address)) {}

  const S3Address& address() const { return address_; }

  struct Object {
    std::string contents;
    std::string etag;
    Duration age;  // by the server's clock, to within a second
  };

  // These return none, or false, if there is no such object. `tick` is called as the data arrives.
  std::optional<Object> get(const std::string& name) const;
  bool has(const std::string& name) const;
  bool download(const std::string& name, const fs::path& path, const std::function<void()>& tick) const;

  void put(const std::string& name, std::string contents) const;

  // Returns the new ETag; none if the object's is not `etag`. An empty one asks that there be no object.
  std::optional<std::string> put_if_match(const std::string& name, std::string_view contents,
                                          const std::string& etag) const;

  // The first `size` bytes of an open file. Each part has a checksum, and `tick` is called after each.
  void upload(const std::string& name, int file, std::int64_t size, const std::function<void()>& tick) const;

  // The names that start with `start`. It must end in a slash, since S3 Express takes no other.
  std::vector<std::string> list(const std::string& start) const;
  void remove(const std::string& name) const;

 private:
  std::shared_ptr<Aws::S3::S3Client> client() const;

  std::optional<std::string> try_put_if_match(const std::string& name, std::string_view contents,
                                              std::string etag) const;
  template <class Request>
  Request request_for(const std::string& name) const;

  // Throws, unless the request succeeded.
  template <class Outcome>
  void check(const Outcome& outcome, const std::string& name, std::string_view action) const;

  const S3Address address_;
  mutable std::atomic<bool> wants_bare_etags_ = false;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<Aws::S3::S3Client> client_;
};

}  // namespace trainer
