#ifndef TROUPE_RUNTIME_GRAPH_SHAPES_TENSOR_FACTS_H_
#define TROUPE_RUNTIME_GRAPH_SHAPES_TENSOR_FACTS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/core/tensor.h"

namespace troupe {

// The elements of a tensor in row-major order, each known or not.
using PartialElements = std::vector<std::optional<int64_t>>;

// What holds of a tensor whenever it has a value. The default knows nothing.
struct TensorFacts {
  static constexpr int64_t kMaxElements = 64;

  static TensorFacts Of(const Tensor& value);
  // What is true of both.
  static TensorFacts Common(const TensorFacts& a, const TensorFacts& b);

  bool operator==(const TensorFacts&) const = default;

  PartialShape shape;
  // Empty, except for a small int32 or int64 tensor of fully known shape.
  PartialElements elements;
  PartialShape variable_shape;  // Of the variable that a handle names.
};

// The dimensions on which both agree.
PartialShape CommonShape(const PartialShape& a, const PartialShape& b);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_SHAPES_TENSOR_FACTS_H_
