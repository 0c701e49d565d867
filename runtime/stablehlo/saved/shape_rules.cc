#include "runtime/stablehlo/saved/shape_rules.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "runtime/stablehlo/saved/op_specs.h"

namespace troupe::saved {
namespace {

using Numbers = absl::Span<const int64_t>;

bool Holds(Numbers numbers, size_t wanted) {
  return std::ranges::count(numbers, static_cast<int64_t>(wanted)) > 0;
}

// The rules read an op only through the accessors at the end, which note what
// is missing or out of range and give a harmless value in its place.
class ShapeRules {
 public:
  explicit ShapeRules(const Instruction& instruction)
      : instruction_(instruction), name_(Unversioned(instruction.name)) {}

  absl::StatusOr<std::vector<Shape>> Apply() {
    std::optional<std::vector<Shape>> shapes = Several();
    if (!shapes) {
      if (const std::optional<Shape> shape = ForAll())
        shapes.emplace(instruction_.results.size(), *shape);
    }
    if (!shapes) {
      return Unimplemented("the saved module uses ", name_,
                           " with a dynamic shape, which is not supported");
    }
    if (!ok_) {
      return InvalidArgument("with arguments of these shapes, the module's ",
                             name_, " has operands that do not fit it");
    }
    return *std::move(shapes);
  }

 private:
  // For the ops whose results may differ in shape.
  std::optional<std::vector<Shape>> Several() {
    if (name_ == "batch_norm_training" || name_ == "batch_norm_grad")
      return std::vector{Operand(0), Operand(1), Operand(1)};
    if (name_ != "optimization_barrier") return std::nullopt;
    std::vector<Shape> shapes;
    for (const Value& operand : instruction_.operands)
      shapes.push_back(operand.dims());
    return shapes;
  }

  std::optional<Shape> ForAll() {
    if (FindOpSpec(instruction_.name)->keeps_shape)
      return Operand(instruction_.operands.size() - 1);
    if (name_ == "batch_norm_inference" || name_ == "dynamic_update_slice" ||
        name_ == "scatter" || name_ == "select_and_scatter")
      return Operand(0);
    if (name_ == "bitcast_convert") return Bitcast();
    if (name_ == "broadcast") return Broadcast();
    if (name_ == "clamp") return Operand(1);
    if (name_ == "concatenate") return Concatenate();
    if (name_ == "convolution") return Convolution();
    if (name_ == "dot") return Dot();
    if (name_ == "dot_general") return DotGeneral();
    if (name_ == "dynamic_slice") return AsShape(List("slice_sizes"));
    if (name_ == "fft") return Fft();
    if (name_ == "gather") return Gather();
    if (name_ == "pad") return Pad();
    if (name_ == "reduce") return Without(Operand(0), List("dimensions"));
    if (name_ == "reduce_window") return ReduceWindow();
    if (name_ == "slice") return Slice();
    if (name_ == "transpose") return Picked(Operand(0), List("permutation"));
    return std::nullopt;
  }

  Shape Bitcast() {
    Shape shape = Operand(0);
    if (!ok_ || instruction_.results[0].element == nullptr) return shape;
    const int from = instruction_.operands[0].type.element->bits;
    const int to = instruction_.results[0].element->bits;
    if (from > to) shape.push_back(from / to);
    if (from < to && Require(!shape.empty())) shape.pop_back();
    return shape;
  }

  Shape Broadcast() {
    return Joined(AsShape(List("broadcast_sizes")), Operand(0));
  }

  Shape Concatenate() {
    Shape shape = Operand(0);
    const int64_t axis = Number("dimension");
    int64_t total = 0;
    for (size_t i = 0; i < instruction_.operands.size(); ++i)
      total += At(Operand(i), axis);
    Set(shape, axis, total);
    return shape;
  }

  // How many places a window takes along axis `i` of the window.
  int64_t Places(int64_t size, int64_t window, size_t i,
                 absl::string_view dilations,
                 absl::string_view window_dilations) {
    const auto dilated = [&](int64_t extent, absl::string_view by) {
      return extent == 0 ? 0 : (extent - 1) * Positive(At(List(by), i)) + 1;
    };
    if (!Require(window >= 0)) return 0;
    const Numbers padding = List("padding");
    const int64_t padded =
        dilated(size, dilations) + At(padding, 2 * i) + At(padding, 2 * i + 1);
    const int64_t span = dilated(window, window_dilations);
    if (padded <= 0 || span > padded) return 0;
    return (padded - span) / Positive(At(List("window_strides"), i)) + 1;
  }

  Shape Convolution() {
    const Shape input = Operand(0);
    const Shape kernel = Operand(1);
    Shape shape(input.size());
    Set(shape, Number("output_batch_dimension"),
        At(input, Number("input_batch_dimension")) /
            Positive(Number("batch_group_count")));
    Set(shape, Number("output_feature_dimension"),
        At(kernel, Number("kernel_output_feature_dimension")));
    const Numbers axes = List("output_spatial_dimensions");
    for (size_t i = 0; i < axes.size(); ++i) {
      Set(shape, axes[i],
          Places(At(input, At(List("input_spatial_dimensions"), i)),
                 At(kernel, At(List("kernel_spatial_dimensions"), i)), i,
                 "lhs_dilation", "rhs_dilation"));
    }
    return shape;
  }

  Shape ReduceWindow() {
    Shape shape = Operand(0);
    for (size_t i = 0; i < shape.size(); ++i) {
      shape[i] = Places(At(shape, i), At(List("window_dimensions"), i), i,
                        "base_dilations", "window_dilations");
    }
    return shape;
  }

  Shape Dot() {
    const Shape left = Operand(0);
    return Joined(Without(left, {std::ssize(left) - 1}),
                  Without(Operand(1), {0}));
  }

  Shape DotGeneral() {
    const Numbers batch = List("lhs_batching_dimensions");
    const Shape left =
        Without(Operand(0), batch, List("lhs_contracting_dimensions"));
    const Shape right = Without(Operand(1), List("rhs_batching_dimensions"),
                                List("rhs_contracting_dimensions"));
    return Joined(Joined(Picked(Operand(0), batch), left), right);
  }

  Shape Fft() {
    Shape shape = Operand(0);
    const absl::string_view type =
        FindAttr(instruction_.attrs, "fft_type")->bytes;
    const Numbers lengths = List("fft_length");
    const int64_t last = At(lengths, std::ssize(lengths) - 1);
    if (type == "RFFT")
      Set(shape, std::ssize(shape) - 1, last == 0 ? 0 : last / 2 + 1);
    if (type == "IRFFT") Set(shape, std::ssize(shape) - 1, last);
    return shape;
  }

  Shape Gather() {
    const Ints* batching = instruction_.FindNumbers("operand_batching_dims");
    const Shape slice =
        Without(List("slice_sizes"), List("collapsed_slice_dims"),
                batching == nullptr ? Numbers() : *batching);
    const Shape batch = Without(Operand(1), {Number("index_vector_dim")});
    const Numbers offset_dims = List("offset_dims");
    Shape shape(slice.size() + batch.size());
    int64_t in_slice = 0, in_batch = 0;
    for (size_t i = 0; i < shape.size(); ++i) {
      shape[i] =
          Holds(offset_dims, i) ? At(slice, in_slice++) : At(batch, in_batch++);
    }
    return shape;
  }

  Shape Pad() {
    Shape shape = Operand(0);
    for (size_t i = 0; i < shape.size(); ++i) {
      const int64_t size = At(shape, i);
      shape[i] =
          At(List("edge_padding_low"), i) + At(List("edge_padding_high"), i) +
          size +
          std::max<int64_t>(size - 1, 0) * At(List("interior_padding"), i);
    }
    return shape;
  }

  Shape Slice() {
    Shape shape = Operand(0);
    for (size_t i = 0; i < shape.size(); ++i) {
      const int64_t start = At(List("start_indices"), i);
      const int64_t limit = At(List("limit_indices"), i);
      const int64_t stride = Positive(At(List("strides"), i));
      Require(0 <= start && start <= limit && limit <= shape[i]);
      shape[i] = (limit - start + stride - 1) / stride;
    }
    return shape;
  }

  static Shape AsShape(Numbers dims) { return {dims.begin(), dims.end()}; }

  static Shape Joined(Shape first, const Shape& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
  }

  static Shape Without(Numbers dims, Numbers axes, Numbers more_axes = {}) {
    Shape shape;
    for (size_t i = 0; i < dims.size(); ++i) {
      if (!Holds(axes, i) && !Holds(more_axes, i)) shape.push_back(dims[i]);
    }
    return shape;
  }

  Shape Picked(const Shape& dims, Numbers axes) {
    Shape shape;
    for (const int64_t axis : axes) shape.push_back(At(dims, axis));
    return shape;
  }

  bool Require(bool condition) {
    ok_ = ok_ && condition;
    return condition;
  }

  Shape Operand(size_t i) {
    const Values& operands = instruction_.operands;
    return Require(i < operands.size() &&
                   operands[i].type.kind == Type::kTensor)
               ? operands[i].dims()
               : Shape();
  }

  Numbers List(absl::string_view name) {
    const Ints* numbers = instruction_.FindNumbers(name);
    return Require(numbers != nullptr) ? *numbers : Numbers();
  }

  int64_t Number(absl::string_view name) { return At(List(name), 0); }

  // A module computes its shapes in 32 bits. Holding numbers to that range also
  // keeps the rules' arithmetic from overflowing.
  int64_t At(Numbers numbers, int64_t i) {
    constexpr int64_t kMost = std::numeric_limits<int32_t>::max();
    return Require(i >= 0 && i < std::ssize(numbers) && numbers[i] >= -kMost &&
                   numbers[i] <= kMost)
               ? numbers[i]
               : 0;
  }

  void Set(Shape& shape, int64_t i, int64_t dim) {
    if (Require(i >= 0 && i < std::ssize(shape))) shape[i] = dim;
  }

  int64_t Positive(int64_t number) { return Require(number > 0) ? number : 1; }

  const Instruction& instruction_;
  const absl::string_view name_;
  bool ok_ = true;
};

}  // namespace

absl::StatusOr<std::vector<Shape>> InferShapes(const Instruction& instruction) {
  return ShapeRules(instruction).Apply();
}

}  // namespace troupe::saved
