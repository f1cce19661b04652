#include "interop/pickle.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace trainer {
namespace {

// nnU-Net's log takes 18 for each class and epoch, so this allows 200 classes for 4,000 epochs. It bounds both the time
// and the memory.
constexpr std::size_t most_pickle_operations = 16'000'000;

// LibTorch wraps each container that it saves in a call of this, which returns it.
constexpr std::string_view type_tag = "torch.jit._pickle.restore_type_tag";

constexpr auto allowed_globals = std::to_array<std::string_view>(
    {type_tag, "collections.OrderedDict", "torch._utils._rebuild_tensor_v2", "torch._utils._rebuild_parameter",
     "torch.Size", "torch.device", "torch.FloatStorage", "torch.DoubleStorage", "torch.HalfStorage",
     "torch.BFloat16Storage", "torch.LongStorage", "torch.IntStorage", "torch.ShortStorage", "torch.CharStorage",
     "torch.ByteStorage", "torch.BoolStorage",
     // nnU-Net's logs hold NumPy's numbers.
     "numpy.dtype", "numpy.ndarray", "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar",
     "numpy.core.multiarray._reconstruct", "numpy._core.multiarray._reconstruct", "_codecs.encode", "__builtin__.bytes",
     "__builtin__.set"});

}  // namespace

// The stack machine of pickle's binary protocols, 2 to 5. Python's pickletools module documents each opcode.
class Pickle::Machine {
 public:
  Machine(std::string_view file, const fs::path& source, std::deque<Value>& values)
      : rest_(file), source_(source), values_(values) {}

  const Value* run() {
    for (char opcode = take(1)[0]; opcode != '.'; opcode = take(1)[0]) {
      count_operations(1);
      if (read_constant(opcode) || read_container(opcode) || read_reference(opcode) || read_object(opcode)) continue;
      throw BadFile(source_,
                    "is damaged, or its pickle has the opcode {:#04x}, which no checkpoint needs. Copy it again.",
                    static_cast<unsigned char>(opcode));
    }
    return pop();
  }

 private:
  using Items = std::vector<Value*>;

  void require(bool condition) const {
    if (!condition) throw BadFile(source_, "is truncated or damaged inside its pickle. Copy or download it again.");
  }

  void count_operations(std::size_t count) {
    operations_ += count;
    if (operations_ <= most_pickle_operations) return;
    throw BadFile(
        source_,
        "has a pickle of over {} operations, which is too large for a checkpoint. Save it again without its logging.",
        most_pickle_operations);
  }

  std::string_view take(std::uint64_t count) {
    require(count <= rest_.size());
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  std::string_view take_line() {
    const std::string_view line = take(rest_.find('\n'));
    take(1);
    return line;
  }

  std::uint64_t take_unsigned(std::size_t width) {
    std::uint64_t number = 0;
    std::memcpy(&number, take(width).data(), width);
    return number;
  }

  std::int64_t take_signed(std::size_t width) {
    if (width == 0) return 0;
    const std::size_t spare_bits = 64 - (8 * width);
    return static_cast<std::int64_t>(take_unsigned(width) << spare_bits) >> spare_bits;
  }

  void push(Value value) { stack_.push_back(&values_.emplace_back(std::move(value))); }
  void push_integer(std::int64_t number) { push({.kind = Kind::integer, .number = number}); }
  void push_text(std::size_t length_width) { push({.kind = Kind::text, .text = take(take_unsigned(length_width))}); }

  // Its value is not kept.
  void push_real(std::size_t width) {
    take(width);
    push({.kind = Kind::real});
  }

  Value& top() const {
    require(!stack_.empty());
    return *stack_.back();
  }

  Items pop_items(std::size_t count) {
    require(count <= stack_.size());
    Items items(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  Value* pop() { return pop_items(1)[0]; }

  Items pop_to_mark() {
    require(!marks_.empty() && marks_.back() <= stack_.size());
    Items items = pop_items(stack_.size() - marks_.back());
    marks_.pop_back();
    return items;
  }

  void extend(Kind kind, const Items& items) {
    require(top().kind == kind && (kind != Kind::dict || items.size() % 2 == 0));
    top().items.insert(top().items.end(), items.begin(), items.end());
  }

  // Picklers number what they remember from 0 or 1 up.
  void remember(std::uint64_t place) {
    require(place <= operations_);
    if (place >= memo_.size()) memo_.resize(place + 1);
    memo_[place] = &top();
  }

  void push_global(std::string_view module, std::string_view name) {
    constexpr std::size_t longest_name = 100;
    const auto full_name = fmt::format("{}.{}", module.substr(0, longest_name), name.substr(0, longest_name));
    const auto* const allowed = std::ranges::find(allowed_globals, full_name);
    if (allowed == allowed_globals.end()) {
      throw BadFile(
          source_,
          "refers to {:?}, but only tensors and plain data are read from a pickle. If you trust the file, load it "
          "in Python, and save it again without that object.",
          full_name);
    }
    push({.kind = Kind::global, .text = *allowed});
  }

  bool read_constant(char opcode) {
    switch (opcode) {
      case 'N': stack_.push_back(none_); break;
      case '\x88': push({.kind = Kind::boolean, .number = 1}); break;
      case '\x89': push({.kind = Kind::boolean}); break;
      case 'K': push_integer(static_cast<std::int64_t>(take_unsigned(1))); break;
      case 'M': push_integer(static_cast<std::int64_t>(take_unsigned(2))); break;
      case 'J': push_integer(take_signed(4)); break;
      case '\x8a': {  // LONG1
        const std::size_t width = take_unsigned(1);
        width <= 8 ? push_integer(take_signed(width)) : push_real(width);
        break;
      }
      case 'G': push_real(8); break;
      case 'C':
      case '\x8c': push_text(1); break;
      case 'B':
      case 'X': push_text(4); break;
      default: return false;
    }
    return true;
  }

  bool read_container(char opcode) {
    switch (opcode) {
      case '(': marks_.push_back(stack_.size()); break;
      case ')':
      case ']':
      case '\x8f': push({.kind = Kind::sequence}); break;  // an empty tuple, list or set
      case '}': push({.kind = Kind::dict}); break;
      case 't': push({.kind = Kind::sequence, .items = pop_to_mark()}); break;
      case '\x85':
      case '\x86':
      case '\x87': push({.kind = Kind::sequence, .items = pop_items(1 + opcode - '\x85')}); break;
      case 'a': extend(Kind::sequence, pop_items(1)); break;
      case 'e':
      case '\x90': extend(Kind::sequence, pop_to_mark()); break;
      case 's': extend(Kind::dict, pop_items(2)); break;
      case 'u': extend(Kind::dict, pop_to_mark()); break;
      default: return false;
    }
    return true;
  }

  bool read_reference(char opcode) {
    switch (opcode) {
      case '\x80': take(1); break;  // PROTO
      case '\x95': take(8); break;  // FRAME
      case 'q': remember(take_unsigned(1)); break;
      case 'r': remember(take_unsigned(4)); break;
      case '\x94': remember(memo_.size()); break;
      case 'h':
      case 'j': {
        const std::uint64_t place = take_unsigned(opcode == 'h' ? 1 : 4);
        require(place < memo_.size() && memo_[place] != nullptr);
        stack_.push_back(memo_[place]);
        break;
      }
      default: return false;
    }
    return true;
  }

  bool read_object(char opcode) {
    switch (opcode) {
      case 'c': {  // GLOBAL
        const std::string_view module = take_line();
        push_global(module, take_line());
        break;
      }
      case '\x93': {  // STACK_GLOBAL
        const Items names = pop_items(2);
        push_global(names[0]->text, names[1]->text);
        break;
      }
      case 'R': {  // REDUCE
        const Items parts = pop_items(2);
        require(parts[0]->kind == Kind::global && parts[1]->kind == Kind::sequence);
        if (parts[0]->text == type_tag && !parts[1]->items.empty()) {
          stack_.push_back(parts[1]->items[0]);
          break;
        }
        count_operations(parts[1]->items.size());
        const bool is_dict = parts[0]->text == "collections.OrderedDict";
        require(!is_dict || parts[1]->items.empty());
        push({.kind = is_dict ? Kind::dict : Kind::call, .text = parts[0]->text, .items = parts[1]->items});
        break;
      }
      case 'Q': push({.kind = Kind::persistent, .items = pop_items(1)}); break;
      case 'b': pop(); break;  // BUILD gives an object its state, and none that we read has any
      default: return false;
    }
    return true;
  }

  std::string_view rest_;
  const fs::path& source_;
  std::deque<Value>& values_;
  Items stack_;
  std::vector<std::size_t> marks_;
  Value* none_ = &values_.emplace_back();
  Items memo_;
  std::size_t operations_ = 0;
};

const Pickle::Value* Pickle::Value::find(std::string_view key) const {
  for (auto i = std::ssize(items) - 2; kind == Kind::dict && i >= 0; i -= 2) {
    if (items[i]->kind == Kind::text && items[i]->text == key) return items[i + 1];
  }
  return nullptr;
}

Pickle::Pickle(Bytes file, const fs::path& source) : root_(Machine(text_of(file), source, values_).run()) {}

}  // namespace trainer
