#ifndef TROUPE_RUNTIME_CORE_VALUE_KEY_H_
#define TROUPE_RUNTIME_CORE_VALUE_KEY_H_

#include <cstdint>
#include <string>

#include "runtime/core/attributes.h"

namespace troupe {

// Bytes that are equal only if all that was added is, for the key of a cache.
class ValueKey {
 public:
  template <typename Plain>
  void Add(const Plain* items, size_t count) {
    bytes_.append(reinterpret_cast<const char*>(&count), sizeof count);
    if (count > 0)
      bytes_.append(reinterpret_cast<const char*>(items),
                    count * sizeof(Plain));
  }
  template <typename Container>
  void Add(const Container& items) {
    Add(items.data(), items.size());
  }
  void AddNumber(int64_t number) {
    bytes_.append(reinterpret_cast<const char*>(&number), sizeof number);
  }

  void Add(const Tensor& tensor) {
    AddNumber(static_cast<int64_t>(tensor.dtype()));
    Add(tensor.shape());
    if (tensor.dtype() != DType::kString)
      return Add(tensor.raw(), tensor.bytes());
    for (const std::string& text : tensor.flat<std::string>()) Add(text);
  }

  void Add(const Attributes& attrs) {
    AddNumber(std::ssize(attrs.entries()));
    for (const auto& [name, value] : attrs.entries()) {
      Add(name);
      AddNumber(static_cast<int64_t>(value.kind));
      AddNumber(value.is_list ? static_cast<int64_t>(value.size()) : -1);
      if (!value.ints.empty()) Add(value.ints);
      if (!value.floats.empty()) Add(value.floats);
      for (const std::string& text : value.strings) Add(text);
      for (const PartialShape& shape : value.shapes) Add(shape.ToString());
      for (const Tensor& tensor : value.tensors) Add(tensor);
      for (const FunctionRef& function : value.functions) {
        Add(function.name);
        Add(function.attrs);
      }
    }
  }

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_CORE_VALUE_KEY_H_
