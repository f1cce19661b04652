// The values of the device's tensors. Below autograd and autocast, each CUDA operator first runs as it is, so that its
// checks, strides and allocations are the real ones. Its stream then computes it with the CPU's kernel.

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/InferenceMode.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/util/ScopeExit.h>
#include <dlfcn.h>
#include <torch/library.h>

#include "emulator.h"

namespace emulator {
namespace {

using Values = torch::jit::Stack;

constexpr c10::DispatchKey own_key = c10::DispatchKey::Fake;  // which only Python's fake tensors use

// A device's tensor becomes a CPU tensor over its bytes, and keeps nothing alive, just as a kernel's pointer does not.
c10::IValue on_host(const c10::IValue& value) {  // NOLINT(misc-no-recursion)
  if (value.isDevice()) return c10::Device(c10::kCPU);
  if (value.isTensorList() || value.isOptionalTensorList()) {
    c10::impl::GenericList list(value.toList().elementType());
    for (const c10::IValue& item : value.toListRef()) list.push_back(on_host(item));
    return list;
  }
  if (!value.isTensor() || !value.toTensor().defined()) return value;
  const at::Tensor& tensor = value.toTensor();
  const void* data = tensor.const_data_ptr();
  at::Tensor view = at::from_blob(bytes_at(data), tensor.sizes(), tensor.strides(), tensor.scalar_type());
  if (tensor.is_cuda()) return view;
  view = view.clone();  // a scalar, which a kernel gets by value
  view.unsafeGetTensorImpl()->set_wrapped_number(tensor.dim() == 0 &&
                                                 tensor.unsafeGetTensorImpl()->is_wrapped_number());
  return view;
}

Values all_on_host(c10::ArrayRef<c10::IValue> values) {
  Values all;
  std::ranges::transform(values, std::back_inserter(all), on_host);
  return all;
}

// A GPU computes with 16-bit values in fp32, and rounds once.
void widen(const c10::FunctionSchema& schema, Values& arguments) {
  for (std::size_t i = 0; i < arguments.size() && !schema.is_mutable(); ++i) {
    c10::IValue& value = arguments[i];
    if (schema.arguments()[i].name() == "half_to_float") value = false;
    if (schema.arguments()[i].name() == "input_dtype") value = at::kFloat;
    if (value.isTensor() && value.toTensor().defined() && at::isReducedFloatingType(value.toTensor().scalar_type()))
      value = value.toTensor().to(at::kFloat);
  }
}

// The fused attention operators have no kernel for a CPU.
Values compute_attention(const c10::FunctionSchema& schema, const Values& arguments) {
  const auto tensor = [&](const char* name) {
    const auto place = schema.argumentIndexWithName(name);
    return place && arguments[*place].isTensor() ? arguments[*place].toTensor() : at::Tensor();
  };
  const auto [query, key, value] = std::tuple(tensor("query"), tensor("key"), tensor("value"));
  const double scale = arguments.back().toOptional<double>().value_or(1 / std::sqrt(query.size(-1)));
  at::Tensor logits = query.matmul(key.mT()).mul(scale);
  if (tensor("attn_bias").defined()) logits = logits.add(tensor("attn_bias"));
  const at::Tensor weights = logits.softmax(-1);
  if (!schema.name().ends_with("_backward")) return {weights.matmul(value)};
  const at::Tensor& from_above = arguments[0].toTensor();
  const at::Tensor weighted = from_above.matmul(value.mT()).mul(weights);
  const at::Tensor of_logits = weighted.sub(weights.mul(weighted.sum(-1, /*keepdim=*/true)));
  return {of_logits.matmul(key).mul(scale), of_logits.mT().matmul(query).mul(scale), weights.mT().matmul(from_above),
          of_logits};
}

void store(const c10::IValue& result, const c10::IValue& place) {  // NOLINT(misc-no-recursion)
  for (std::size_t i = 0; place.isTensorList() && i < place.toListRef().size(); ++i)
    store(result.toListRef()[i], place.toListRef()[i]);
  if (place.isTensor() && place.toTensor().defined() && result.toTensor().defined() && result.toTensor().numel() > 0)
    place.toTensor().copy_(result.toTensor());
}

void compute(const c10::OperatorHandle& called, Values values, const Values& places) {
  const c10::InferenceMode without_autograd;  // in which any tensor may be written
  const c10::impl::ExcludeDispatchKeyGuard plain(own_key);
  const c10::FunctionSchema& schema = called.schema();
  try {
    widen(schema, values);
    if (schema.name().starts_with("aten::_scaled_dot_product")) {
      values = compute_attention(schema, values);
    } else {
      called.callBoxed(values);
    }
    for (std::size_t i = 0; i < std::min(values.size(), places.size()); ++i) {
      if (schema.returns()[i].alias_info() == nullptr) store(values[i], places[i]);
    }
  } catch (const std::exception& error) {
    refuse(schema.name() + " cannot be computed on the CPU: " + error.what());
  }
}

std::size_t size_of(const c10::IValue& value) {  // NOLINT(misc-no-recursion)
  std::size_t bytes = 0;
  for (std::size_t i = 0; value.isList() && i < value.toListRef().size(); ++i) bytes += size_of(value.toListRef()[i]);
  if (!value.isTensor() || !value.toTensor().defined() || !value.toTensor().is_cuda()) return bytes;
  const at::Tensor& tensor = value.toTensor();
  bytes = tensor.element_size();
  for (std::int64_t axis = 0; axis < tensor.dim(); ++axis) bytes *= tensor.stride(axis) == 0 ? 1 : tensor.size(axis);
  return bytes;
}

// As if it read each input once, and wrote each output once.
std::size_t bytes_moved(const c10::FunctionSchema& schema, const Values& arguments,
                        c10::ArrayRef<c10::IValue> results) {
  const bool only_writes =
      schema.name() == "aten::copy_" || schema.name() == "aten::zero_" || schema.name() == "aten::fill_";
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const c10::Argument& argument = schema.arguments()[i];
    const bool is_written = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
    bytes += size_of(arguments[i]) * (is_written && !only_writes && !argument.is_out() ? 2 : 1);
  }
  for (std::size_t i = 0; i < results.size(); ++i)
    bytes += schema.returns()[i].alias_info() == nullptr ? size_of(results[i]) : 0;
  return bytes;
}

// It only calls other operators, or the copies of memory.cpp.
bool needs_no_computing(const c10::OperatorHandle& called, const Values& arguments) {
  const std::string& name = called.schema().name();
  if (name == "aten::copy_") return arguments[0].toTensor().device() != arguments[1].toTensor().device();
  return name == "aten::_to_copy" || !name.starts_with("aten::") ||
         (called.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
          !called.hasKernelForDispatchKey(c10::DispatchKey::CUDA));
}

void intercept(const c10::OperatorHandle& called, c10::DispatchKeySet keys, Values* stack) {
  const c10::FunctionSchema& schema = called.schema();
  const Values arguments = torch::jit::last(*stack, schema.arguments().size()).vec();
  const c10::DispatchKeySet below = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, own_key);
  if (needs_no_computing(called, arguments)) return called.redispatchBoxed(below, stack);

  const c10::impl::ExcludeDispatchKeyGuard only_outermost(own_key);
  operator_trace() = {.launches = 0, .will_be_computed = true};
  const auto reset = c10::make_scope_exit([] { operator_trace() = {}; });
  called.redispatchBoxed(below, stack);
  if (operator_trace().launches == 0) return;
  count_bytes(schema.name(), bytes_moved(schema, arguments, torch::jit::last(*stack, schema.returns().size())));
  if (!computes_values()) return;
  const c10::impl::ExcludeDispatchKeyGuard without_autograd(c10::autograd_dispatch_keyset);
  enqueue(
      c10::cuda::getCurrentCUDAStream().stream(),
      [called, values = all_on_host(arguments),
       places = all_on_host(torch::jit::last(*stack, schema.returns().size()))] { compute(called, values, places); });
}

[[gnu::constructor]] void intercept_this_thread() { c10::impl::tls_set_dispatch_key_included(own_key, true); }

}  // namespace

TORCH_LIBRARY_IMPL(_, Fake, library) { library.fallback(torch::CppFunction::makeFromBoxedFunction<&intercept>()); }

}  // namespace emulator

// A dispatch key can be turned on only thread by thread.
extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*start)(void*),
                              void* argument) noexcept {
  static const auto libcs = reinterpret_cast<decltype(&pthread_create)>(::dlsym(RTLD_NEXT, "pthread_create"));
  using Start = std::pair<void* (*)(void*), void*>;
  const auto begin = [](void* given) {
    const std::unique_ptr<Start> own(static_cast<Start*>(given));
    emulator::intercept_this_thread();
    return own->first(own->second);
  };
  return libcs(thread, attributes, begin, new Start(start, argument));
}
