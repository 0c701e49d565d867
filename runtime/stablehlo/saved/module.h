// A saved module as plain data. Its views point into the bytes that it was read
// from, which must outlive it.
#ifndef TROUPE_RUNTIME_STABLEHLO_SAVED_MODULE_H_
#define TROUPE_RUNTIME_STABLEHLO_SAVED_MODULE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runtime/core/status.h"

namespace troupe::saved {

// Regions and calls together may nest this deep, which bounds the stack.
inline constexpr int kMostNesting = 128;

// The values of an integer tensor are followed only up to this size, which is
// ample for shapes and paddings.
inline constexpr int64_t kMostKnownElements = 128;

using Ints = std::vector<int64_t>;

// The type of a tensor's elements.
struct Element {
  enum Kind : uint8_t { kBool, kSigned, kUnsigned, kFloat, kComplex };

  // Whether an int64_t holds every value.
  bool IsKnowable() const {
    return kind == kBool || kind == kSigned || (kind == kUnsigned && bits < 64);
  }
  int bytes() const { return (bits + 7) / 8; }

  // The value of a knowable element that has the low bits of `pattern`.
  int64_t Wrap(uint64_t pattern) const;

  int code;                   // In the bytecode. That of its parts, if complex.
  absl::string_view name;     // MLIR's.
  absl::string_view in_vhlo;  // VHLO's.
  Kind kind;
  int bits;
  DType dtype;  // kInvalid where TensorFlow has none.
};

// These give null if there is no such element. Elements compare by address.
const Element* ElementOfCode(uint64_t code, bool complex);
const Element* ElementOf(DType dtype);

struct Type {
  enum Kind : uint8_t { kUnsupported, kElement, kTensor, kToken, kNone };

  static Type Tensor(const Element* element, Shape shape) {
    return {kTensor, element, PartialShape(std::move(shape))};
  }

  bool operator==(const Type&) const = default;
  const Shape& dims() const { return shape.dims(); }

  // For messages, as in "float32[?,3]".
  std::string ToString() const;

  Kind kind = kUnsupported;
  const Element* element = nullptr;  // Of an element or a tensor.
  PartialShape shape;                // Of a tensor.
  absl::string_view what;            // Describes one that is unsupported.
};

struct Attr;
using AttrPtr = std::shared_ptr<const Attr>;

// An attribute that cannot be decoded is an error only once it is needed, since
// locations and shardings never are.
struct Attr {
  enum Kind : uint8_t {
    kUnsupported,
    kScalar,
    kString,
    kTensor,
    kArray,
    kDictionary,
  };

  static AttrPtr Scalar(std::string text,
                        std::optional<int64_t> number = std::nullopt);
  static AttrPtr Integer(int64_t number);
  static AttrPtr Bool(bool truth);
  static AttrPtr Enum(absl::string_view type, absl::string_view name);
  static AttrPtr List(Ints numbers);
  static AttrPtr Tensor(Type type, Ints numbers);

  // A dictionary's entry, or null.
  AttrPtr Find(absl::string_view key) const;

  Kind kind = kUnsupported;
  std::string text;  // A scalar in VHLO's syntax, or what is unsupported.
  // A string, or a tensor's elements as they were saved. One element may stand
  // for all.
  absl::string_view bytes;
  Type type;                    // Of a tensor.
  std::optional<Ints> numbers;  // Of an integer, or a small tensor of them.
  std::vector<AttrPtr> items;   // A dictionary's keys and values alternate.
  int depth = 0;                // Of the items within items.
};

// One element of a saved tensor of booleans.
bool SavedBool(const Attr& tensor, int64_t index);

struct NamedAttr {
  absl::string_view name;
  AttrPtr value;
};

// Gives null if there is none of that name.
AttrPtr FindAttr(absl::Span<const NamedAttr> attrs, absl::string_view name);

// Values are numbered through the whole module, and are defined before use.
struct Definition {
  int value = 0;
  const Type* type = nullptr;
};

struct Op;

// It has one block, or it is empty.
struct Region {
  std::vector<Definition> args;
  std::vector<Op> ops;
};

struct Op {
  absl::string_view dialect;
  absl::string_view name;  // With its version, as in "add_v1".
  std::vector<int> operands;
  std::vector<Definition> results;
  std::vector<NamedAttr> attrs;  // Those that the op's definition lists.
  AttrPtr extras;                // A dictionary of any others, or null.
  std::vector<Region> regions;
};

struct Module {
  absl::flat_hash_map<absl::string_view, Region> functions;
  // Definitions point to these, so a module may be moved but not copied.
  std::vector<std::unique_ptr<const Type>> types;
  int value_count = 0;
  size_t saved_bytes = 0;
};

// The error for a module that breaks the rules of its format.
template <typename... Args>
absl::Status Malformed(const Args&... args) {
  return InvalidArgument("the saved module is malformed: ", args...);
}

}  // namespace troupe::saved

#endif  // TROUPE_RUNTIME_STABLEHLO_SAVED_MODULE_H_
