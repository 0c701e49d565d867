#ifndef TROUPE_RUNTIME_CORE_ATTRIBUTES_H_
#define TROUPE_RUNTIME_CORE_ATTRIBUTES_H_

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "runtime/core/tensor.h"

namespace troupe {

struct AttrValue;

// A node's attributes, sorted by name. Copies share storage until one changes.
class Attributes {
 public:
  using Entry = std::pair<std::string, AttrValue>;

  const AttrValue* Find(absl::string_view name) const;
  void Set(absl::string_view name, AttrValue value);
  void Erase(absl::string_view name);
  const std::vector<Entry>& entries() const;

  // Import checks attributes against the op's schema and restores defaults, so
  // these cannot fail for a declared one. Any other gives zero or nothing.
  int64_t Int(absl::string_view name) const;
  float Float(absl::string_view name) const;
  bool Bool(absl::string_view name) const;
  DType Type(absl::string_view name) const;
  std::string String(absl::string_view name) const;
  PartialShape Shape(absl::string_view name) const;
  Tensor TensorValue(absl::string_view name) const;
  const std::vector<int64_t>& Ints(absl::string_view name) const;
  const std::vector<float>& Floats(absl::string_view name) const;
  std::vector<DType> Types(absl::string_view name) const;
  const std::vector<std::string>& Strings(absl::string_view name) const;
  const std::vector<PartialShape>& Shapes(absl::string_view name) const;

 private:
  const AttrValue& Get(absl::string_view name) const;
  std::vector<Entry>& Mutable();

  std::shared_ptr<std::vector<Entry>> entries_;
};

// A function named by an attribute, with values for its own attributes.
struct FunctionRef {
  std::string name;
  Attributes attrs;
};

enum class AttrKind : uint8_t {
  kNone,  // Unset, or an empty list that no schema has typed.
  kInt,
  kFloat,
  kBool,
  kType,
  kString,
  kShape,
  kTensor,
  kFunction,
  kPlaceholder,  // In a function's body: the name of the function's attribute.
  kOpaque,       // A serialized value that Troupe keeps but cannot use.
};

// One value, or a list of them, in the vector that `kind` selects.
struct AttrValue {
  static AttrValue Int(int64_t value);
  static AttrValue Float(float value);
  static AttrValue Bool(bool value);
  static AttrValue Type(DType value);
  static AttrValue String(std::string value);
  static AttrValue Shape(PartialShape value);
  static AttrValue OfTensor(Tensor value);
  static AttrValue Function(FunctionRef value);
  static AttrValue Ints(std::vector<int64_t> values);
  static AttrValue Types(const std::vector<DType>& values);
  static AttrValue Strings(std::vector<std::string> values);

  size_t size() const;

  AttrKind kind = AttrKind::kNone;
  bool is_list = false;
  std::vector<int64_t> ints;  // Also bools and types.
  std::vector<float> floats;
  std::vector<std::string> strings;  // Also placeholders and opaque values.
  std::vector<PartialShape> shapes;
  std::vector<Tensor> tensors;
  std::vector<FunctionRef> functions;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_CORE_ATTRIBUTES_H_
