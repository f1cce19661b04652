#include "model/scripted.h"

#include <ATen/Context.h>
#include <ATen/ops/zeros.h>
#include <fmt/ranges.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>

#include <sstream>

#include "checkpoint/model_file.h"
#include "device/device.h"
#include "system/text.h"

namespace trainer {
namespace {

// TorchScript puts its own traceback first, and LibTorch a C++ one last.
std::string cause_of(const std::exception& error) {
  std::string_view message = error.what();
  message = trim(message.substr(0, message.find("\nException raised from")));
  return std::string(message.substr(message.rfind('\n') + 1));
}

class Scripted final : public Network {
 public:
  Scripted(const Plan& plan, at::Device device, fs::path path)
      : Network(device), plan_(plan), path_(std::move(path)), module_(load(device)) {
    for (const auto& [name, parameter] : module_.named_parameters()) {
      if (parameter.requires_grad() && parameter.scalar_type() != at::kFloat) {
        refuse(fmt::format("its parameter {} is not float32. Call .float() before scripting it.", name));
      }
      parameter.set_data(parameter.contiguous());  // the fused optimisers walk raw memory
      adopt(name, parameter);
    }
    for (const auto& [name, buffer] : module_.named_buffers()) adopt(name, buffer);
    if (parameters().empty()) refuse("has no parameter to train. Save it without torch.jit.freeze.");
    try_out();
  }

  void initialize(Key /*key*/) override {
    const torch::jit::Module first = load(at::kCPU);
    for (const auto& [name, parameter] : first.named_parameters()) weight(name).detach().copy_(parameter.detach());
    for (const auto& [name, buffer] : first.named_buffers()) weight(name).copy_(buffer);
  }

  bool is_head(std::string_view /*name*/) const override { return false; }

  NetworkOutput forward(const at::Tensor& images, std::size_t /*resolutions*/, const Dropout& dropout) const override {
    // The optimiser rewrites a graph after its first runs, so a resumed run would round differently.
    torch::jit::getProfilingMode() = false;
    const torch::jit::GraphOptimizerEnabledGuard as_written(false);
    module_.train(!dropout.keys.empty());
    for (const at::Device each : {at::Device(at::kCPU), device()}) {
      at::Generator generator = at::globalContext().defaultGenerator(each);
      generator.set_current_seed(dropout.keys.empty() ? 0 : dropout.keys[0].with("script").bits());
    }
    const bool flat = plan_.preprocessing.dimensions == 2;
    const at::Tensor input = flat ? images.squeeze(2) : images;
    std::vector<at::Tensor> outputs = tensors_of(call(input));
    require_same_buffers();
    require_shapes(outputs, input);
    if (plan_.task == Task::classification) return {.scores = {}, .classes = outputs[0]};
    for (at::Tensor& scores : outputs) scores = flat ? scores.unsqueeze(2) : scores;
    return {.scores = outputs, .classes = {}};
  }

 private:
  [[noreturn]] void refuse(std::string_view cause) const { throw Error(ExitCode::bad_config, "{}: {}", path_, cause); }

  torch::jit::Module load(at::Device device) const {
    std::istringstream file(read_script(path_, plan_.network));
    try {
      return torch::jit::load(file, device);
    } catch (const std::exception& error) {
      if (is_out_of_memory(error)) throw;
      refuse(
          fmt::format("is no TorchScript that LibTorch {} can load: {} Write it with torch.jit.script(network).save.",
                      libtorch_version(), cause_of(error)));
    }
  }

  c10::IValue call(const at::Tensor& input) const {
    try {
      return module_.forward({input});
    } catch (const std::exception& error) {
      const std::string cause = cause_of(error);
      if (is_out_of_memory(error) || std::string_view(error.what()).find("CUDA") != std::string_view::npos) throw;
      refuse(fmt::format("fails on an input of {}: {}. Build it for that, or change the patch or the batch.",
                         input.sizes().vec(), cause));
    }
  }

  // In both modes, since they can give different things. This changes the buffers, which are loaded later.
  void try_out() const {
    const c10::NoGradGuard no_gradients;
    const auto [x, y, z] = plan_.patch;
    const std::array keys{Key(0), Key(1)};
    try {
      const at::Tensor images = at::zeros({2, std::ssize(plan_.preprocessing.channels), z, y, x}, device());
      NamedTensors before;
      for (const auto& [name, buffer] : module_.named_buffers()) before[name] = buffer.clone();
      forward(images.slice(0, 1), 1, {});
      for (const auto& [name, buffer] : before) {
        if (buffer.equal(weight(name))) continue;
        refuse(fmt::format("changes {} outside training, so validation would alter it. Script it; do not trace it.",
                           name));
      }
      forward(images, 1, {.keys = keys});
    } catch (const std::exception& error) {
      if (!is_out_of_memory(error)) throw;  // training has the means to cope with that
    }
  }

  void require_same_buffers() const {
    for (const auto& [name, buffer] : module_.named_buffers()) {
      if (buffer.is_same(weight(name))) continue;
      refuse(fmt::format("assigns a new tensor to its buffer {}, which would not be saved. Use copy_ instead.", name));
    }
  }

  // Deep supervision comes as a list or a tuple.
  static std::vector<at::Tensor> tensors_of(const c10::IValue& value) {
    if (value.isTensorList()) return value.toTensorVector();
    if (value.isTensor()) return {value.toTensor()};
    if (!value.isTuple() || !std::ranges::all_of(value.toTupleRef().elements(), &c10::IValue::isTensor)) return {};
    std::vector<at::Tensor> tensors;
    for (const c10::IValue& element : value.toTupleRef().elements()) tensors.push_back(element.toTensor());
    return tensors;
  }

  void require_shapes(const std::vector<at::Tensor>& outputs, const at::Tensor& input) const {
    if (outputs.empty()) refuse("returns no tensor. Have forward return the scores, or a list of them.");
    std::vector<std::int64_t> wanted = input.sizes().vec();
    wanted[1] = plan_.labeling.outputs();
    if (plan_.task == Task::classification) wanted = {wanted[0], std::ssize(plan_.head.names)};
    for (const at::Tensor& output : outputs) {
      bool fits = output.dim() == std::ssize(wanted);
      for (std::int64_t axis = 0; fits && axis < output.dim(); ++axis) {
        const bool may_be_coarser = axis > 1 && &output != outputs.data();
        fits = may_be_coarser ? wanted[axis] % output.size(axis) == 0 : wanted[axis] == output.size(axis);
      }
      if (fits) continue;
      refuse(fmt::format("turns {} into {}, but this run needs scores of {}. Give it {} outputs.", input.sizes().vec(),
                         output.sizes().vec(), wanted, wanted[1]));
    }
    if (plan_.task == Task::classification && outputs.size() > 1)
      refuse("returns several tensors. Return only the scores.");
  }

  const Plan plan_;
  const fs::path path_;
  mutable torch::jit::Module module_;
};

}  // namespace

std::shared_ptr<Network> load_scripted(const Plan& plan, at::Device device, const fs::path& path) {
  return std::make_shared<Scripted>(plan, device, path);
}

}  // namespace trainer
