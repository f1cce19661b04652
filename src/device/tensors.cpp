#include "device/tensors.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <fmt/ranges.h>

#include <cstring>

namespace trainer {

at::Tensor borrow(const void* data, at::IntArrayRef shape, at::ScalarType type) {
  return at::from_blob(const_cast<void*>(data), shape, type);
}

void add_views(TensorSet& set, std::string_view prefix, const NamedTensors& tensors, std::vector<at::Tensor>& copies) {
  for (const auto& [name, tensor] : tensors) {
    const at::Tensor& plain = copies.emplace_back(tensor.detach().to(at::kCPU).contiguous());
    set.tensors[std::string(prefix) + name] = {
        .dtype = "F32",
        .shape = plain.sizes().vec(),
        .bytes = std::as_bytes(std::span(plain.const_data_ptr<float>(), static_cast<std::size_t>(plain.numel())))};
  }
}

void copy_from(const TensorSet& set, std::string_view prefix, const NamedTensors& tensors, const fs::path& source) {
  const std::map<std::string, at::ScalarType> types{{"F32", at::kFloat}, {"F16", at::kHalf}, {"BF16", at::kBFloat16}};
  std::vector<std::string> misfits;
  for (const auto& [name, tensor] : tensors) {
    const auto found = set.tensors.find(std::string(prefix) + name);
    if (found == set.tensors.end()) {
      misfits.push_back(name + " is missing");
    } else if (found->second.shape != tensor.sizes().vec() || !types.contains(found->second.dtype)) {
      misfits.push_back(
          fmt::format("{} is {} {}, not F32 {}", name, found->second.dtype, found->second.shape, tensor.sizes().vec()));
    }
  }
  for (const auto& [name, view] : set.tensors) {
    if (name.starts_with(prefix) && !tensors.contains(name.substr(prefix.size())))
      misfits.push_back(name + " is left over");
  }
  if (!misfits.empty()) {
    throw BadFile(source,
                  "does not fit this network in {} tensors: {}. Use the model.features, channels and labels "
                  "that it was trained with.",
                  misfits.size(), fmt::join(std::span(misfits).first(std::min<std::size_t>(misfits.size(), 3)), "; "));
  }
  for (const auto& [name, tensor] : tensors) {
    const TensorView& view = set.tensors.at(std::string(prefix) + name);
    const at::Tensor aligned = at::empty(view.shape, types.at(view.dtype));
    std::memcpy(aligned.data_ptr(), view.bytes.data(), view.bytes.size());
    tensor.detach().copy_(aligned);
  }
}

}  // namespace trainer
