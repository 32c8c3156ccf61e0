// A pickle is a program for a stack machine; Python's pickletools module documents the opcodes. This machine only
// records what the program would call, and arrays are then recognised in that record.
#include <algorithm>
#include <bit>
#include <deque>
#include <optional>
#include <ranges>
#include <set>

#include "io/array_formats.h"

namespace flashcaps::io {
namespace {

// A batch of ImageNet32 takes about 300,000.
constexpr int64_t kOpcodeLimit = 8'000'000;

struct Value {
  enum class Kind : uint8_t { kNone, kInteger, kFloat, kString, kSequence, kDictionary, kName, kCall };

  Kind kind;
  int64_t bits = 0;       // Of a number.
  std::string_view text;  // A string, or the last part of a name, which a call repeats.
  // A sequence's items; a dictionary's keys and values in turn; a call's arguments, and then its state.
  std::vector<const Value*> items;
};
using enum Value::Kind;

class Unpickler {
 public:
  Unpickler(const Bytes& file, const std::string& name)
      : cursor_(file, name), copy_budget_(static_cast<double>(file.view.size()) * 16 + (1 << 20)) {}

  NamedArrays read() {
    for (int64_t count = 0; step(static_cast<uint8_t>(cursor_.number(1))); ++count) {
      if (count == kOpcodeLimit) throw Error("{} holds too many values for a pickle; save it as .npz", cursor_.name());
    }
    const Value& root = *pop();
    if (root.kind != kDictionary) throw Error("{} must hold a dictionary of arrays", cursor_.name());
    NamedArrays arrays;
    for (size_t at = 0; at + 1 < root.items.size(); at += 2) {
      spend(static_cast<double>(root.items[at]->text.size()));
      if (std::optional<Array> array = as_array(*root.items[at + 1]))
        arrays[std::string(as_bytes(*root.items[at]).view)] = *array;
    }
    return arrays;
  }

 private:
  // Returns false at the end of the program.
  bool step(uint8_t opcode) {
    // clang-format off
    switch (opcode) {
      case '.': return false;
      case 0x80: cursor_.take(1); break;  // PROTO
      case 0x95: cursor_.take(8); break;  // FRAME
      case 0x98: break;                   // READONLY_BUFFER
      case '(': marks_.push_back(stack_.size()); break;
      case 'N': push({kNone}); break;
      case 0x88: case 0x89: push({kInteger, opcode == 0x88 ? 1 : 0}); break;  // True, False
      case 'K': push({kInteger, integer(1, false)}); break;
      case 'M': push({kInteger, integer(2, false)}); break;
      case 'J': push({kInteger, integer(4, true)}); break;
      case 0x8a: push({kInteger, integer(cursor_.number(1), true)}); break;  // LONG1
      case 'G': push({kFloat, static_cast<int64_t>(cursor_.number(8, true))}); break;
      case 'U': case 'C': case 0x8c: push_string(1); break;
      case 'T': case 'B': case 'X': push_string(4); break;
      case 0x8d: case 0x8e: case 0x96: push_string(8); break;
      case ']': case ')': push({kSequence}); break;
      case '}': push({kDictionary}); break;
      case 't': push({kSequence, 0, {}, pop_to_mark()}); break;
      case 0x85: case 0x86: case 0x87: push({kSequence, 0, {}, pop_last(opcode - 0x84)}); break;  // TUPLE1 to 3
      case 'a': case 'b': extend(pop_last(1)); break;  // APPEND, BUILD
      case 's': extend(pop_last(2)); break;
      case 'e': case 'u': extend(pop_to_mark()); break;
      case 'q': remember(cursor_.number(1)); break;
      case 'r': remember(cursor_.number(4)); break;
      case 0x94: remember(memo_.size()); break;
      case 'h': recall(cursor_.number(1)); break;
      case 'j': recall(cursor_.number(4)); break;
      case 'c': { const std::string_view module = line(); push_name(module, line()); break; }
      case 0x93: { const auto parts = pop_last(2); push_name(parts[0]->text, parts[1]->text); break; }
      case 'R': { const auto parts = pop_last(2); push({kCall, 0, parts[0]->text, {parts[1]}}); break; }
      default: throw Error("{} is damaged, or holds more than arrays, lists, numbers and strings", cursor_.name());
    }
    // clang-format on
    return true;
  }

  void require(bool condition) const {
    if (!condition) throw Error("{} is damaged: it is not a valid pickle of arrays", cursor_.name());
  }

  // A pickle can refer to one large value many times, so what is copied out of it has a budget.
  void spend(double bytes) { require((copy_budget_ -= bytes) >= 0); }

  int64_t integer(uint64_t width, bool is_signed) {
    require(width <= 8);
    const uint64_t unused = is_signed && width > 0 ? 64 - 8 * width : 0;
    return static_cast<int64_t>(cursor_.number(width) << unused) >> unused;
  }

  std::string_view line() {
    const std::string_view text = cursor_.take(cursor_.rest().view.find('\n')).view;
    cursor_.take(1);
    return text;
  }

  void push(Value value) { stack_.push_back(&values_.emplace_back(std::move(value))); }
  void push_string(uint64_t length_width) { push({kString, 0, cursor_.take(cursor_.number(length_width)).view}); }

  void push_name(std::string_view module, std::string_view name) {
    static const std::set<std::string_view> of_numpy{"_reconstruct", "_frombuffer", "ndarray", "dtype", "scalar"};
    const bool is_numpy = module.substr(0, module.find('.')) == "numpy" && of_numpy.contains(name);
    // Protocol 2 has no bytes, so Python 3 writes them as text to encode.
    const bool makes_bytes = (module == "_codecs" && name == "encode") || (module == "__builtin__" && name == "bytes");
    if (!is_numpy && !makes_bytes) {
      throw Error("{} asks to run {:?}; a pickle may hold only arrays, lists, numbers and strings", cursor_.name(),
                  fmt::format("{}.{}", module.substr(0, 60), name.substr(0, 60)));
    }
    push({kName, 0, name});
  }

  Value* top() {
    require(!stack_.empty());
    return stack_.back();
  }
  const Value* pop() { return pop_last(1).front(); }

  std::vector<const Value*> pop_last(size_t count) {
    require(count <= stack_.size());
    std::vector<const Value*> popped(stack_.end() - static_cast<int64_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return popped;
  }

  std::vector<const Value*> pop_to_mark() {
    require(!marks_.empty());
    const size_t mark = marks_.back();
    marks_.pop_back();
    return pop_last(stack_.size() - mark);
  }

  void extend(const std::vector<const Value*>& items) { std::ranges::copy(items, std::back_inserter(top()->items)); }

  // Writers number their memos in order, from 0 or 1.
  void remember(uint64_t slot) {
    require(slot <= memo_.size() + 1);
    memo_.resize(std::max<size_t>(memo_.size(), slot + 1));
    memo_[slot] = top();
  }

  void recall(uint64_t slot) {
    require(slot < memo_.size() && memo_[slot] != nullptr);
    stack_.push_back(memo_[slot]);
  }

  // value.items[path[0]].items[path[1]]...
  const Value& part(const Value& value, std::initializer_list<size_t> path) const {
    const Value* found = &value;
    for (const size_t index : path) {
      require(index < found->items.size());
      found = found->items[index];
    }
    return *found;
  }

  static bool calls(const Value& value, std::string_view name) { return value.kind == kCall && value.text == name; }

  Bytes as_bytes(const Value& value) {
    if (value.kind == kString) return {value.text, cursor_.rest().owner};
    if (!calls(value, "encode")) return {};
    // From UTF-8 to Latin-1.
    const std::string_view text = part(value, {0, 0}).text;
    spend(static_cast<double>(text.size()));
    std::string bytes;
    for (size_t at = 0; at < text.size(); ++at) {
      const auto first = static_cast<uint8_t>(text[at]);
      bytes += static_cast<char>(first < 128 || at + 1 == text.size() ? first : first << 6 | (text[++at] & 63));
    }
    return Bytes::own(std::move(bytes));
  }

  // dtype("f4") with the state (version, "<", ...)
  ElementType as_type(const Value& type) const {
    return parse_element_type(
        fmt::format("{}{}", part(type, {1, 1}).text.substr(0, 1), part(type, {0, 0}).text.substr(0, 9)));
  }

  Array numpy_array(const Value& shape, const Value& type, const Value& data, bool column_major) {
    spend(static_cast<double>(shape.items.size()));
    std::vector<int64_t> sides;
    sides.reserve(shape.items.size());
    for (const Value* side : shape.items) sides.push_back(side->bits);
    return dense_array(as_type(type), sides, as_bytes(data), cursor_.name(), column_major);
  }

  std::optional<Array> as_array(const Value& value) {
    if (calls(value, "_reconstruct")) {
      const Value& state = part(value, {1});
      return numpy_array(part(state, {1}), part(state, {2}), part(state, {4}), part(state, {3}).bits != 0);
    }
    if (calls(value, "_frombuffer")) {
      const Value& arguments = part(value, {0});
      Array array = numpy_array(part(arguments, {2}), part(arguments, {1}), part(arguments, {0}),
                                part(arguments, {3}).text == "F");
      if (arguments.items.size() == 4) return array;
      // A transposed array is stored as it lies in memory, with the order of its axes.
      std::vector<int64_t> axes;
      for (const Value* axis : part(arguments, {4}).items) axes.push_back(axis->bits);
      require(std::ssize(axes) == array.rank() &&
              std::ranges::is_permutation(axes, std::views::iota(int64_t{0}, array.rank())));
      return array.permuted(axes);
    }
    return value.kind == kSequence ? list_as_text(value) : std::nullopt;
  }

  // Lists hold labels and names, for which text serves whatever their type.
  std::optional<Array> list_as_text(const Value& list) {
    std::vector<std::string> texts;
    size_t width = 1;
    for (const Value* item : list.items) {
      if (item->kind == kInteger) {
        texts.push_back(std::to_string(item->bits));
      } else if (item->kind == kFloat) {
        texts.push_back(fmt::format("{}", std::bit_cast<double>(item->bits)));
      } else if (item->kind == kString || calls(*item, "encode")) {
        texts.emplace_back(as_bytes(*item).view);
      } else if (calls(*item, "scalar")) {
        const Array scalar = numpy_array({kSequence}, part(*item, {0, 0}), part(*item, {0, 1}), false);
        spend(static_cast<double>(scalar.type.width));
        texts.push_back(scalar.text());
      } else {
        return std::nullopt;
      }
      spend(static_cast<double>(texts.back().size() + 1));
      width = std::max(width, texts.back().size());
    }
    spend(static_cast<double>(width) * static_cast<double>(texts.size()));
    std::string padded;
    for (const std::string& text : texts) padded.append(text).append(width - text.size(), '\0');
    return dense_array({'S', static_cast<int64_t>(width)}, {std::ssize(texts)}, Bytes::own(std::move(padded)),
                       cursor_.name());
  }

  Cursor cursor_;
  double copy_budget_;
  std::deque<Value> values_;  // Owns them all, so that neither a cycle nor deep nesting troubles their release.
  std::vector<Value*> stack_;
  std::vector<Value*> memo_;
  std::vector<size_t> marks_;
};

}  // namespace

bool is_pickle(std::string_view start) {
  return start.size() >= 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
}

NamedArrays parse_pickle(const Bytes& file, const std::string& name) {
  if (!is_pickle(file.view)) throw Error("{} is not a pickle of protocol 2 to 5", name);
  return Unpickler(file, name).read();
}

}  // namespace flashcaps::io
