#include "storage/bucket.h"

#include <aws/core/Aws.h>
#include <aws/core/client/DefaultRetryStrategy.h>
#include <aws/core/config/ConfigAndCredentialsCacheManager.h>
#include <aws/core/utils/HashingUtils.h>
#include <aws/s3/S3Client.h>
#include <aws/s3/model/AbortMultipartUploadRequest.h>
#include <aws/s3/model/CompleteMultipartUploadRequest.h>
#include <aws/s3/model/CreateMultipartUploadRequest.h>
#include <aws/s3/model/DeleteObjectRequest.h>
#include <aws/s3/model/GetObjectRequest.h>
#include <aws/s3/model/ListObjectsV2Request.h>
#include <aws/s3/model/PutObjectRequest.h>
#include <aws/s3/model/UploadPartRequest.h>
#include <unistd.h>

#include <sstream>

#include "base/file_system.h"
#include "system/posix.h"
#include "system/text.h"

namespace trainer {
namespace {

namespace s3 = Aws::S3::Model;
using Aws::Http::HttpResponseCode;

// S3 takes 10,000 parts, so an object may have 156 GiB.
constexpr std::int64_t part_size = 16 << 20;

// The SDK's own libcurl looks in the folder where it was built, and a minimal image has no certificates.
std::string certificate_bundle() {
  for (const char* name : {"AWS_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (const auto path = environment_variable(name)) return *path;
  }
  const fs::path packaged = fs::read_symlink("/proc/self/exe").parent_path() / "../share/cacert.pem";
  for (const char* path :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", packaged.c_str()}) {
    if (is_present(path)) return path;
  }
  return "";
}

std::shared_ptr<Aws::S3::S3Client> connect_to_s3() {
  static const Aws::SDKOptions options;  // it is never shut down, since the process exits without waiting for threads
  static std::once_flag once;
  std::call_once(once, Aws::InitAPI, options);
  Aws::Config::ReloadCachedConfigFile();
  Aws::Config::ReloadCachedCredentialsFile();

  Aws::S3::S3ClientConfiguration config;
  auto endpoint = environment_variable("AWS_ENDPOINT_URL_S3");
  if (!endpoint) endpoint = environment_variable("AWS_ENDPOINT_URL");
  if (endpoint) config.endpointOverride = *endpoint;
  config.useVirtualAddressing =
      config.endpointOverride.empty();  // other servers rarely have a host name for each bucket
  config.caFile = certificate_bundle();
  config.allowSystemProxy = true;
  config.connectTimeoutMs = 5'000;
  config.requestTimeoutMs = 15'000;  // without a byte
  config.disableExpectHeader = true;
  config.retryStrategy = std::make_shared<Aws::Client::DefaultRetryStrategy>(/*maxRetries=*/3);
  config.checksumConfig.requestChecksumCalculation = Aws::Client::RequestChecksumCalculation::WHEN_REQUIRED;
  return std::make_shared<Aws::S3::S3Client>(config);
}

// The server refuses a body that does not have its checksum.
template <class Request>
void set_body(Request& request, std::string contents) {
  using Aws::Utils::HashingUtils;
  request.SetContentLength(std::ssize(contents));
  request.SetChecksumCRC32(HashingUtils::Base64Encode(HashingUtils::CalculateCRC32(contents)));
  request.SetBody(std::make_shared<std::stringstream>(std::move(contents)));
}

std::string read_part(int file, std::int64_t offset, std::int64_t size, const std::string& name) {
  std::string part(static_cast<std::size_t>(std::min(part_size, size - offset)), '\0');
  const auto count = ::pread(file, part.data(), part.size(), offset);
  if (count != std::ssize(part)) throw IoError(name, "read the file to upload", count < 0 ? errno : ENODATA);
  return part;
}

template <class Outcome>
bool is_missing(const Outcome& outcome) {
  return !outcome.IsSuccess() && outcome.GetError().GetExceptionName() == "NoSuchKey";
}

}  // namespace

std::shared_ptr<Aws::S3::S3Client> Bucket::client() const {
  const std::scoped_lock lock(mutex_);
  if (!client_) client_ = connect_to_s3();
  return client_;
}

template <class Request>
Request Bucket::request_for(const std::string& name) const {
  Request request;
  request.SetBucket(address_.bucket);
  request.SetKey(address_.key(name));
  return request;
}

template <class Outcome>
void Bucket::check(const Outcome& outcome, const std::string& name, std::string_view action) const {
  if (outcome.IsSuccess()) return;
  const auto& error = outcome.GetError();
  const int status = static_cast<int>(error.GetResponseCode());
  const std::string& code = error.GetExceptionName();
  // A server's own message may quote the request, and so its credentials.
  const std::string failure = fmt::format(
      "{}: cannot {}: {}.", address_.text(name), action,
      status >= 300 ? fmt::format("{} (HTTP {})", code.empty() ? "it failed" : code, status) : error.GetMessage());
  if (status == 400 || status == 401 || status == 403) {
    const std::scoped_lock lock(mutex_);
    client_.reset();  // the next call looks for newer credentials
  }
  if (code == "NoSuchBucket" || code == "InvalidBucketName") {
    throw BucketRefusal(ExitCode::bad_output, "{} Create the bucket, or check its name and AWS_ENDPOINT_URL.", failure);
  }
  if (status == 301 || code == "IllegalLocationConstraintException") {
    const auto& headers = error.GetResponseHeaders();
    const auto region = headers.find("x-amz-bucket-region");
    throw BucketRefusal(ExitCode::bad_output, "{} Set AWS_REGION to {}.", failure,
                        region == headers.end() ? "the bucket's region" : region->second);
  }
  const bool has_expired = code.find("Expired") != std::string::npos || code == "TokenRefreshRequired";
  if (has_expired) throw IoError(failure + " Renew the credentials.", EKEYEXPIRED);
  if (status == 401 || status == 403 || code == "InvalidToken" || code == "InvalidTokenId" ||
      code == "AuthorizationHeaderMalformed") {
    throw BucketRefusal(ExitCode::bad_output,
                        "{} Check the credentials (AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE), "
                        "AWS_REGION, and that they may list, read, write and delete there.",
                        failure);
  }
  if (status == 501)
    throw BucketRefusal(ExitCode::bad_output, "{} Use a server that has checksums and conditional writes.", failure);
  throw IoError(failure, ECOMM);
}

std::optional<Bucket::Object> Bucket::get(const std::string& name) const {
  const auto outcome = client()->GetObject(request_for<s3::GetObjectRequest>(name));
  if (is_missing(outcome)) return std::nullopt;
  check(outcome, name, "read");
  std::ostringstream contents;
  contents << outcome.GetResult().GetBody().rdbuf();
  return Object{.contents = std::move(contents).str(), .etag = outcome.GetResult().GetETag()};
}

bool Bucket::download(const std::string& name, const fs::path& path, const std::function<void()>& tick) const {
  // In ranges, so that a broken connection costs one part, and memory holds no more.
  std::int64_t size = 1;
  for (std::int64_t offset = 0; offset < size; offset += part_size) {
    auto request = request_for<s3::GetObjectRequest>(name);
    request.SetRange(fmt::format("bytes={}-{}", offset, offset + part_size - 1));
    const auto outcome = client()->GetObject(request);
    if (is_missing(outcome)) return false;
    std::ostringstream part;
    const bool is_empty = !outcome.IsSuccess() && offset == 0 &&
                          outcome.GetError().GetResponseCode() == HttpResponseCode::REQUESTED_RANGE_NOT_SATISFIABLE;
    if (!is_empty) {
      check(outcome, name, "download");
      part << outcome.GetResult().GetBody().rdbuf();
      const std::string& range = outcome.GetResult().GetContentRange();  // "bytes 0-99/1234"
      size = parse_number<std::int64_t>(range.substr(range.find('/') + 1)).value_or(0);
    }
    real_file_system().write_tail(path, offset, bytes_of(part.view()),
                                  offset + part_size < size ? Sync::no : Sync::yes);
    tick();
  }
  return true;
}

void Bucket::put(const std::string& name, std::string contents) const {
  auto request = request_for<s3::PutObjectRequest>(name);
  set_body(request, std::move(contents));
  check(client()->PutObject(request), name, "upload");
}

std::optional<std::string> Bucket::put_if_match(const std::string& name, std::string_view contents,
                                                const std::string& etag) const {
  auto request = request_for<s3::PutObjectRequest>(name);
  set_body(request, std::string(contents));
  etag.empty() ? request.SetIfNoneMatch("*") : request.SetIfMatch(etag);
  const auto outcome = client()->PutObject(request);
  if (is_missing(outcome)) return std::nullopt;
  if (!outcome.IsSuccess() && outcome.GetError().GetResponseCode() == HttpResponseCode::PRECONDITION_FAILED)
    return std::nullopt;
  check(outcome, name, "write");
  return outcome.GetResult().GetETag();
}

void Bucket::upload(const std::string& name, int file, std::int64_t size, const std::function<void()>& tick) const {
  if (size <= part_size) {
    put(name, read_part(file, 0, size, name));
    return tick();
  }
  const auto created = client()->CreateMultipartUpload(
      request_for<s3::CreateMultipartUploadRequest>(name).WithChecksumAlgorithm(s3::ChecksumAlgorithm::CRC32));
  check(created, name, "upload");
  const std::string& id = created.GetResult().GetUploadId();
  try {
    s3::CompletedMultipartUpload parts;
    for (int number = 1; (number - 1) * part_size < size; ++number) {
      auto request = request_for<s3::UploadPartRequest>(name);
      set_body(request.WithUploadId(id).WithPartNumber(number), read_part(file, (number - 1) * part_size, size, name));
      const auto sent = client()->UploadPart(request);
      check(sent, name, "upload");
      parts.AddParts(s3::CompletedPart()
                         .WithPartNumber(number)
                         .WithETag(sent.GetResult().GetETag())
                         .WithChecksumCRC32(request.GetChecksumCRC32()));
      tick();
    }
    check(client()->CompleteMultipartUpload(
              request_for<s3::CompleteMultipartUploadRequest>(name).WithUploadId(id).WithMultipartUpload(parts)),
          name, "upload");
  } catch (const Error&) {
    client()->AbortMultipartUpload(request_for<s3::AbortMultipartUploadRequest>(name).WithUploadId(id));
    throw;
  }
}

std::vector<std::string> Bucket::list(const std::string& start) const {
  s3::ListObjectsV2Request request;
  request.WithBucket(address_.bucket).WithPrefix(address_.key(start));
  const std::size_t skipped = request.GetPrefix().size() - start.size();
  std::vector<std::string> names;
  while (true) {
    const auto outcome = client()->ListObjectsV2(request);
    check(outcome, start, "list");
    for (const s3::Object& object : outcome.GetResult().GetContents()) names.push_back(object.GetKey().substr(skipped));
    if (!outcome.GetResult().GetIsTruncated()) return names;
    request.SetContinuationToken(outcome.GetResult().GetNextContinuationToken());
  }
}

void Bucket::remove(const std::string& name) const {
  check(client()->DeleteObject(request_for<s3::DeleteObjectRequest>(name)), name, "delete");
}

}  // namespace trainer
