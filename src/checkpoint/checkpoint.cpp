#include "checkpoint/checkpoint.h"

#include "base/file_system.h"
#include "base/read_file.h"
#include "base/retry.h"

namespace trainer {
namespace {

constexpr int checkpoint_format = 1;

}  // namespace

EncodedTensors encode_checkpoint(const CheckpointLabel& label, TensorSet state) {
  state.metadata["kind"] = "checkpoint";
  state.metadata["version"] = std::to_string(checkpoint_format);
  state.metadata["run_id"] = label.run_id;
  state.metadata["step"] = std::to_string(label.step);
  state.metadata["journal_length"] = std::to_string(label.journal_length);
  return EncodedTensors(state);
}

Checkpoint read_checkpoint(const fs::path& path) {
  if (!retry_read([&] { return is_present(path); })) throw BadFile(path, "is missing.");
  Checkpoint checkpoint;
  checkpoint.file = std::make_shared<const std::string>(retry_read([&] { return read_file(path); }));
  checkpoint.state = decode_tensors(bytes_of(*checkpoint.file), path, Verify::always);
  auto& metadata = checkpoint.state.metadata;
  if (metadata["kind"] != "checkpoint") throw BadFile(path, "is not a checkpoint.");
  require_known_format(path, std::stoi(metadata.at("version")), checkpoint_format);
  checkpoint.label = {.run_id = metadata.at("run_id"),
                      .step = std::stoll(metadata.at("step")),
                      .journal_length = std::stoll(metadata.at("journal_length"))};
  return checkpoint;
}

}  // namespace trainer
