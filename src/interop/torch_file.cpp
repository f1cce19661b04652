#include "interop/torch_file.h"

#include <ATen/core/Tensor.h>
#include <zip.h>

#include <algorithm>

#include "device/tensors.h"

namespace trainer {
namespace {

using Kind = Pickle::Kind;
using Value = Pickle::Value;

constexpr std::uint64_t largest_pickle = std::uint64_t{64} << 20;
constexpr std::int64_t most_tensors = 100'000;
constexpr std::size_t longest_tensor_name = 1000;
constexpr std::size_t most_tensor_axes = 8;

// A tensor's place in its storage, as torch._utils._rebuild_tensor_v2 takes it.
struct StoredTensor {
  auto operator<=>(const StoredTensor&) const = default;

  std::string storage;
  at::ScalarType type = at::kFloat;
  std::int64_t storage_length = 0;
  std::int64_t offset = 0;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;
};

// Numbers that cannot be sizes give -1.
std::int64_t size_in(const Value* value) {
  return value->kind == Kind::integer && value->number >= 0 && value->number <= INT32_MAX ? value->number : -1;
}

bool fits_storage(const StoredTensor& tensor) {
  if (tensor.offset < 0 || tensor.storage_length < 0 || tensor.shape.size() != tensor.strides.size()) return false;
  std::int64_t last = tensor.offset;
  std::int64_t count = 1;
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.shape[axis] <= 0 || tensor.strides[axis] < 0) return false;
    last += (tensor.shape[axis] - 1) * tensor.strides[axis];
    count *= tensor.shape[axis];
    if (std::max(last, count) > INT32_MAX) return false;
  }
  return last < tensor.storage_length;
}

std::optional<StoredTensor> as_stored_tensor(const Value* value) {
  static const std::map<std::string_view, at::ScalarType> types{
      {"torch.FloatStorage", at::kFloat},       {"torch.DoubleStorage", at::kDouble}, {"torch.HalfStorage", at::kHalf},
      {"torch.BFloat16Storage", at::kBFloat16}, {"torch.LongStorage", at::kLong},     {"torch.IntStorage", at::kInt},
      {"torch.ShortStorage", at::kShort},       {"torch.CharStorage", at::kChar},     {"torch.ByteStorage", at::kByte},
      {"torch.BoolStorage", at::kBool}};
  const auto calls = [&](std::string_view function, std::size_t arguments) {
    return value->kind == Kind::call && value->text == function && value->items.size() >= arguments;
  };
  if (calls("torch._utils._rebuild_parameter", 1)) value = value->items[0];
  if (!calls("torch._utils._rebuild_tensor_v2", 4) || value->items[0]->kind != Kind::persistent) return std::nullopt;
  const auto& id = value->items[0]->items[0]->items;  // "storage", its type, its name, its device and its length
  const auto& shape = value->items[2]->items;
  const auto& strides = value->items[3]->items;
  if (id.size() != 5 || !types.contains(id[1]->text) || id[2]->text.size() > longest_tensor_name) return std::nullopt;
  if (std::max(shape.size(), strides.size()) > most_tensor_axes) return std::nullopt;
  StoredTensor tensor{.storage = std::string(id[2]->text),
                      .type = types.at(id[1]->text),
                      .storage_length = size_in(id[4]),
                      .offset = size_in(value->items[1])};
  std::ranges::transform(shape, std::back_inserter(tensor.shape), size_in);
  std::ranges::transform(strides, std::back_inserter(tensor.strides), size_in);
  return fits_storage(tensor) ? std::optional(tensor) : std::nullopt;
}

}  // namespace

// LibTorch's own zip reader does not verify checksums, so a flipped bit would change a weight in silence.
class TorchFile::Archive {
 public:
  explicit Archive(const fs::path& path) : path_(path), budget_(4 * stamp_of(path).size) {
    if (text_of(MappedFile(path).bytes()).starts_with('\x80')) {
      throw BadFile(path,
                    "is in the format that PyTorch wrote before version 1.6. Load it in Python, and save it again.");
    }
    zip_.reset(zip_open(path.c_str(), ZIP_RDONLY, nullptr));
    const char* const first = zip_ ? zip_get_name(zip_.get(), 0, ZIP_FL_ENC_RAW) : nullptr;
    if (first == nullptr) refuse_damaged();
    folder_ = std::string_view(first).substr(0, std::string_view(first).find('/') + 1);
  }

  std::string read(const std::string& name, std::uint64_t largest) {
    zip_stat_t entry;
    if (zip_stat(zip_.get(), (folder_ + name).c_str(), ZIP_FL_ENC_RAW, &entry) != 0) refuse_damaged();
    if (entry.size > largest) refuse_oversized();
    spend(static_cast<std::int64_t>(entry.size));
    const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(zip_fopen_index(zip_.get(), entry.index, 0),
                                                                  zip_fclose);
    std::string contents(entry.size + 1, '\0');  // the checksum is verified on reading past the end
    if (!file || std::cmp_not_equal(zip_fread(file.get(), contents.data(), contents.size()), entry.size) ||
        zip_fread(file.get(), &contents.back(), 1) != 0) {
      refuse_damaged();
    }
    contents.pop_back();
    return contents;
  }

  // Weights hardly compress. So what is read and copied may take only a few times the file's size, whatever it claims.
  void spend(std::int64_t bytes) {
    budget_ -= bytes;
    if (budget_ < 0) refuse_oversized();
  }

  [[noreturn]] void refuse_damaged() const {
    throw BadFile(path_, "is truncated or damaged, or torch.save did not write it. Copy or download it again.");
  }

 private:
  [[noreturn]] void refuse_oversized() const {
    throw BadFile(path_, "claims far more data than a checkpoint of its size holds. Copy or download it again.");
  }

  fs::path path_;
  std::int64_t budget_;
  std::unique_ptr<zip_t, decltype(&zip_discard)> zip_{nullptr, zip_discard};
  std::string folder_;
};

TorchFile::TorchFile(const fs::path& path)
    : path_(path),
      archive_(std::make_shared<Archive>(path)),
      pickled_(archive_->read("data.pkl", largest_pickle)),
      pickle_(bytes_of(pickled_), path) {}

ModelFile TorchFile::read_tensors(const Value& state) const {
  if (state.kind != Kind::dict || state.items.empty() || std::ssize(state.items) > 2 * most_tensors) {
    throw BadFile(path_, "holds no state_dict of up to {} tensors. Save the network's state_dict().", most_tensors);
  }
  std::map<StoredTensor, std::vector<std::string>> names;  // those of one storage follow one another
  for (std::size_t i = 0; i < state.items.size(); i += 2) {
    const std::string_view name = state.items[i]->text.substr(0, longest_tensor_name);
    const auto stored = as_stored_tensor(state.items[i + 1]);
    if (!stored)
      throw BadFile(path_, "has {:?} among its weights, which is not a whole tensor. Save the network's state_dict().",
                    name);
    names[*stored].emplace_back(name);
  }

  NamedTensors tensors;
  std::optional<std::string> storage_name;
  std::string storage;
  for (const auto& [stored, aliases] : names) {
    const auto width = static_cast<std::int64_t>(at::elementSize(stored.type));
    if (std::exchange(storage_name, stored.storage) != stored.storage) {
      storage = archive_->read("data/" + stored.storage, stored.storage_length * width);
    }
    if (std::ssize(storage) != stored.storage_length * width) archive_->refuse_damaged();
    const at::Tensor view = borrow(storage.data(), {stored.storage_length}, stored.type)
                                .as_strided(stored.shape, stored.strides, stored.offset);
    archive_->spend(view.numel() * width * ((std::ssize(aliases) + 3) / 4));  // nnU-Net has up to four names for one
    const at::Tensor tensor = view.clone(at::MemoryFormat::Contiguous);
    for (const std::string& name : aliases) tensors[name] = tensor;
  }
  const auto owner = std::make_shared<std::vector<at::Tensor>>();
  ModelFile model;
  model.owner = owner;
  add_views(model.weights, "", tensors, *owner);
  return model;
}

ModelFile read_torch_weights(const fs::path& path) {
  const TorchFile file(path);
  for (const char* key : {"network_weights", "state_dict", "model"}) {
    if (const Value* state = file.root().find(key)) return file.read_tensors(*state);
  }
  return file.read_tensors(file.root());
}

}  // namespace trainer
