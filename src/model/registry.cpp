#include "model/architecture.h"

namespace trainer {

// Each is defined in its architecture's file.
Architecture unet_architecture();
Architecture vit_tiny_architecture();
Architecture vit_small_architecture();
Architecture vit_base_architecture();
Architecture swin_architecture();
Architecture torchscript_architecture();

const std::vector<Architecture>& architectures() {
  static const std::vector<Architecture> all{
      unet_architecture(),     vit_tiny_architecture(), vit_small_architecture(),
      vit_base_architecture(), swin_architecture(),     torchscript_architecture(),
  };
  return all;
}

const Architecture& find_architecture(const std::string& name, const fs::path& source) {
  std::vector<std::string> known;
  for (const Architecture& architecture : architectures()) {
    if (architecture.name == name) return architecture;
    known.push_back(architecture.name);
  }
  throw UnknownName(source, name, known);
}

}  // namespace trainer
