#pragma once

#include <memory>
#include <string>

namespace Aws::S3 {
class S3Client;
}

namespace trainer {

// A client with the SDK's usual variables and files, read afresh.
std::shared_ptr<Aws::S3::S3Client> connect_to_s3();

// These two are about the last request that this thread sent. The SDK sends one unsigned if it finds no credentials.
bool was_unsigned();
// A server's message may quote the request.
std::string without_credentials(std::string message);

}  // namespace trainer
