#include "storage/bucket.h"

#include <aws/core/http/HttpResponse.h>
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
#include "storage/s3_client.h"
#include "system/text.h"

namespace trainer {
namespace {

namespace s3 = Aws::S3::Model;
using Aws::Http::HttpResponseCode;

// S3 takes 10,000 parts, so an object may have 156 GiB.
constexpr std::int64_t part_size = 16 << 20;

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

// The kinds of HTTP 400 that a damaged or slow transfer causes.
bool may_succeed_later(const std::string& code, const std::string& message) {
  const std::string text = lower_case(code + " " + message);
  return std::ranges::any_of(
      std::array{"timeout", "digest", "mismatch", "incompletebody", "invalidpart", "did not match", "does not match"},
      [&](const char* sign) { return text.find(sign) != std::string::npos; });
}

bool is_empty_object(const s3::GetObjectOutcome& outcome) {
  return !outcome.IsSuccess() &&
         outcome.GetError().GetResponseCode() == HttpResponseCode::REQUESTED_RANGE_NOT_SATISFIABLE;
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
  if ((status == 400 || status == 401 || status == 403) && was_unsigned()) {
    throw IoError(failure +
                      " No credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
                      "AWS_PROFILE, or check the service that gives this machine its role.",
                  ENOKEY);
  }
  if (status == 401 || status == 403 || code == "InvalidToken" || code == "InvalidTokenId" ||
      code == "AuthorizationHeaderMalformed") {
    throw BucketRefusal(ExitCode::bad_output,
                        "{} Check the credentials (AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE), "
                        "AWS_REGION, and that they may list, read, write and delete there.",
                        failure);
  }
  if (status == 501)
    throw BucketRefusal(ExitCode::bad_output, "{} Use a server that has checksums and conditional writes.", failure);
  if (status == 400 && !may_succeed_later(code, error.GetMessage())) {
    constexpr std::string_view sdk_preface = " Message: ";  // it ends what the SDK adds to a code that it does not know
    std::string message = without_credentials(error.GetMessage());
    if (const auto at = message.find(sdk_preface); at != std::string::npos) message.erase(0, at + sdk_preface.size());
    throw RejectedRequest(ExitCode::bad_output, "{} The server says: \"{}\".", failure, message);
  }
  throw IoError(failure, ECOMM);
}

std::optional<Bucket::Object> Bucket::get(const std::string& name) const {
  auto request = request_for<s3::GetObjectRequest>(name);
  Aws::Utils::DateTime now = Aws::Utils::DateTime::Now();
  request.SetHeadersReceivedEventHandler([&](const Aws::Http::HttpRequest*, Aws::Http::HttpResponse* response) {
    if (response->HasHeader("date")) now = {response->GetHeader("date"), Aws::Utils::DateFormat::RFC822};
  });
  const auto outcome = client()->GetObject(request);
  if (is_missing(outcome)) return std::nullopt;
  check(outcome, name, "read");
  const s3::GetObjectResult& result = outcome.GetResult();
  std::ostringstream contents;
  contents << result.GetBody().rdbuf();
  return Object{.contents = std::move(contents).str(), .etag = result.GetETag(), .age = now - result.GetLastModified()};
}

bool Bucket::has(const std::string& name) const {
  const auto outcome = client()->GetObject(request_for<s3::GetObjectRequest>(name).WithRange("bytes=0-0"));
  if (is_missing(outcome)) return false;
  if (!is_empty_object(outcome)) check(outcome, name, "read");
  return true;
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
    if (offset > 0 || !is_empty_object(outcome)) {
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
  auto written = try_put_if_match(name, contents, etag);
  if (written || etag.empty() || wants_bare_etags_) return written;
  // Ceph, and the services that are built on it, refuse the quotes that the standard asks for.
  if (const auto present = get(name); !present || present->etag != etag) return std::nullopt;
  wants_bare_etags_ = true;
  written = try_put_if_match(name, contents, etag);
  wants_bare_etags_ = written.has_value();
  return written;
}

std::optional<std::string> Bucket::try_put_if_match(const std::string& name, std::string_view contents,
                                                    std::string etag) const {
  if (wants_bare_etags_) std::erase(etag, '"');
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
    const std::string& next = outcome.GetResult().GetNextContinuationToken();
    if (next.empty() || next == request.GetContinuationToken())
      throw IoError(fmt::format("{}: cannot list: the server gives no next page.", address_.text(start)), EPROTO);
    request.SetContinuationToken(next);
  }
}

void Bucket::remove(const std::string& name) const {
  check(client()->DeleteObject(request_for<s3::DeleteObjectRequest>(name)), name, "delete");
}

}  // namespace trainer
