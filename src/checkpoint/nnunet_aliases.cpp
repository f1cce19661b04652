#include "checkpoint/nnunet_aliases.h"

#include <algorithm>
#include <cstring>

namespace trainer {
namespace {

std::vector<std::string> aliases_of(const std::string& name) {
  std::vector<std::string> aliases;
  for (const auto& [plain, other] : {std::pair(".conv.", ".all_modules.0."), std::pair(".norm.", ".all_modules.1.")}) {
    const std::size_t place = name.rfind(plain);
    if (place != std::string::npos) aliases.push_back(std::string(name).replace(place, std::strlen(plain), other));
  }
  if (!name.starts_with("encoder.")) return aliases;
  for (const std::string& alias : std::vector(aliases)) aliases.push_back("decoder." + alias);
  aliases.push_back("decoder." + name);
  return aliases;
}

}  // namespace

TensorSet with_aliases(const TensorSet& weights) {
  TensorSet all = weights;
  for (const auto& [name, tensor] : weights.tensors) {
    for (const std::string& alias : aliases_of(name)) all.tensors[alias] = tensor;
  }
  return all;
}

TensorSet without_aliases(const TensorSet& weights) {
  TensorSet plain = weights;
  for (const auto& [name, tensor] : weights.tensors) {
    for (const std::string& alias : aliases_of(name)) {
      const auto twin = plain.tensors.find(alias);
      if (twin != plain.tensors.end() && std::ranges::equal(twin->second.bytes, tensor.bytes))
        plain.tensors.erase(twin);
    }
  }
  return plain;
}

}  // namespace trainer
