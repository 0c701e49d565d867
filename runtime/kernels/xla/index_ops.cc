// XlaGather and XlaScatter.
#include <algorithm>

#include "runtime/graph/codec/axis_lists.h"
#include "runtime/kernels/xla/arrays.h"
#include "runtime/kernels/xla/scalar_function.h"
#include "runtime/kernels/xla/xla_kernels.h"

namespace troupe {
namespace xla {
namespace {

// The slices of an operand that a tensor of indices picks. Together they make
// one tensor, the stack: a gather's result, or a scatter's updates.
class Slices {
 public:
  explicit Slices(KernelSetup& setup) {
    ExpectPlainTypes(setup);
    const absl::StatusOr<AxisLists> lists =
        AxisLists::Parse(setup.attrs.String("dimension_numbers"), 6);
    setup.Fail(lists.status());
    if (!lists.ok()) return;
    window_axes_ = lists->List(1);
    operand_batch_axes_ = lists->List(5);
    dropped_axes_ = Joined({lists->List(2), operand_batch_axes_});
    indexed_axes_ = lists->List(3);
    vector_axis_ = lists->Axis(4);
    index_batch_axes_ = lists->List(6);
  }

  // Takes in the operand and the indices, which are inputs 0 and 1.
  absl::Status Read(const KernelContext& context) {
    operand_ = context.input(0).shape();
    const int rank = context.input(0).rank();
    Shape shape = context.input(1).shape();
    if (vector_axis_ == std::ssize(shape)) shape.push_back(1);
    TROUPE_ASSIGN_OR_RETURN(kept_axes_, OtherAxes(dropped_axes_, rank));
    TROUPE_RETURN_IF_ERROR(
        OtherAxes(Joined({indexed_axes_, operand_batch_axes_}), rank).status());
    TROUPE_RETURN_IF_ERROR(
        OtherAxes(Joined({index_batch_axes_, {vector_axis_}}),
                  std::ssize(shape))
            .status());
    TROUPE_ASSIGN_OR_RETURN(const Shape slice_axes,
                            OtherAxes({vector_axis_}, std::ssize(shape)));
    TROUPE_ASSIGN_OR_RETURN(
        stack_axes_, OtherAxes(window_axes_, std::ssize(slice_axes) +
                                                 std::ssize(window_axes_)));
    if (kept_axes_.size() != window_axes_.size() ||
        shape[vector_axis_] != std::ssize(indexed_axes_) ||
        ItemsAt(shape, index_batch_axes_) !=
            ItemsAt(operand_, operand_batch_axes_)) {
      return InvalidArgument("dimension_numbers does not suit an operand of ",
                             operand_, " and indices of ",
                             context.input(1).shape());
    }
    counts_ = ItemsAt(shape, slice_axes);
    index_shape_ = shape;
    index_strides_ = ItemsAt(DenseLayout(shape).strides, slice_axes);
    return absl::OkStatus();
  }

  // `sizes` has an item for each of the operand's axes.
  absl::StatusOr<Shape> StackShape(const Shape& sizes) const {
    bool fits = true;
    for (size_t axis = 0; axis < sizes.size(); ++axis)
      fits &= sizes[axis] >= 0 && sizes[axis] <= operand_[axis];
    for (const int64_t axis : dropped_axes_) fits &= sizes[axis] <= 1;
    if (!fits)
      return InvalidArgument("cannot take slices of shape ", sizes,
                             " from shape ", operand_);
    Shape shape(stack_axes_.size() + window_axes_.size());
    for (size_t i = 0; i < stack_axes_.size(); ++i)
      shape[stack_axes_[i]] = counts_[i];
    for (size_t i = 0; i < window_axes_.size(); ++i)
      shape[window_axes_[i]] = sizes[kept_axes_[i]];
    return shape;
  }

  // The inverse of StackShape.
  absl::StatusOr<Shape> SizesIn(const Shape& stack) const {
    Shape sizes = operand_;
    for (int64_t& size : sizes) size = std::min<int64_t>(size, 1);
    if (stack.size() == stack_axes_.size() + window_axes_.size()) {
      for (size_t i = 0; i < window_axes_.size(); ++i)
        sizes[kept_axes_[i]] = stack[window_axes_[i]];
    }
    TROUPE_ASSIGN_OR_RETURN(const Shape wanted, StackShape(sizes));
    if (wanted == stack) return sizes;
    return InvalidArgument("updates of shape ", stack,
                           " do not suit the operand and the indices");
  }

  // Visits each slice's box in the operand and in the stack, neither of which
  // is empty. A slice that does not fit is moved until it does, and `was_moved`
  // says so.
  using Visitor = absl::FunctionRef<void(
      const Layout& in_operand, const Layout& in_stack, bool was_moved)>;
  absl::Status ForEach(const KernelContext& context, const Shape& sizes,
                       const Shape& stack, Visitor visit) const {
    TROUPE_ASSIGN_OR_RETURN(const Tensor indices, ReadIndices(context, 1));
    const Shape index_steps = DenseLayout(index_shape_).strides;
    const Shape stack_steps = DenseLayout(stack).strides;
    Layout in_operand = DenseLayout(operand_);
    Layout in_stack = {Shape(sizes.size(), 0)};
    for (size_t i = 0; i < window_axes_.size(); ++i)
      in_stack.strides[kept_axes_[i]] = stack_steps[window_axes_[i]];
    int64_t number = 0;  // Of the slice, in row-major order.
    const Shape count_steps = DenseLayout(counts_).strides;
    const auto visit_slice = [&](int64_t at_index, int64_t at_stack) {
      bool was_moved = false;
      in_operand.offset = 0;
      in_stack.offset = at_stack;
      for (int64_t i = 0; i < std::ssize(indexed_axes_); ++i) {
        const int64_t axis = indexed_axes_[i];
        const int64_t wanted =
            indices.data<int64_t>()[at_index + i * index_steps[vector_axis_]];
        const int64_t start =
            std::clamp<int64_t>(wanted, 0, operand_[axis] - sizes[axis]);
        was_moved |= start != wanted;
        in_operand.offset += start * in_operand.strides[axis];
      }
      for (size_t i = 0; i < index_batch_axes_.size(); ++i) {
        const int64_t axis =
            index_batch_axes_[i] - (index_batch_axes_[i] > vector_axis_);
        in_operand.offset += number / count_steps[axis] % counts_[axis] *
                             in_operand.strides[operand_batch_axes_[i]];
      }
      ++number;
      visit(in_operand, in_stack, was_moved);
    };
    ForEachInBox(counts_, {index_strides_}, {ItemsAt(stack_steps, stack_axes_)},
                 visit_slice);
    return absl::OkStatus();
  }

 private:
  Shape window_axes_;   // The stack's axes within a slice.
  Shape dropped_axes_;  // The operand's axes that the stack lacks.
  Shape indexed_axes_;  // The operand's axes that an index vector is for.
  int64_t vector_axis_ = 0;
  // Pairs of axes along which a slice comes from its own place.
  Shape operand_batch_axes_;
  Shape index_batch_axes_;

  // Of the latest Read.
  Shape operand_;
  Shape kept_axes_;   // The operand's, in the order of window_axes_.
  Shape stack_axes_;  // The stack's axes from slice to slice.
  Shape counts_;      // The slices along each of those.
  Shape index_shape_;
  Shape index_strides_;
};

class Gather final : public Kernel {
 public:
  explicit Gather(KernelSetup& setup) : slices_(setup) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& operand = context.input(0);
    TROUPE_RETURN_IF_ERROR(slices_.Read(context));
    TROUPE_ASSIGN_OR_RETURN(
        const Shape sizes,
        ReadItems(context, 2, operand.rank(), "slice_sizes"));
    TROUPE_ASSIGN_OR_RETURN(const Shape shape, slices_.StackShape(sizes));
    TROUPE_ASSIGN_OR_RETURN(Tensor * stack, context.AllocateOutput(0, shape));
    if (stack->size() == 0 || NumElements(sizes) == 0) {
      SetZero(*stack);
      return absl::OkStatus();
    }
    return slices_.ForEach(
        context, sizes, shape,
        [&](const Layout& from, const Layout& to, bool /*was_moved*/) {
          // Only strings can fail to be copied.
          CopyStrided(context.device(), sizes, operand, from, *stack, to)
              .IgnoreError();
        });
  }

 private:
  Slices slices_;
};

class Scatter final : public Kernel {
 public:
  explicit Scatter(KernelSetup& setup)
      : slices_(setup),
        combine_(setup, "update_computation",
                 {setup.input_types[0], setup.input_types[0]},
                 {setup.input_types[0]}) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor updates = context.input(2);
    TROUPE_RETURN_IF_ERROR(slices_.Read(context));
    TROUPE_ASSIGN_OR_RETURN(const Shape sizes,
                            slices_.SizesIn(updates.shape()));
    if (updates.size() == 0 || context.input(0).size() == 0) {
      context.ForwardInput(0, 0);
      return absl::OkStatus();
    }
    TROUPE_ASSIGN_OR_RETURN(
        Tensor places, context.Allocate(DType::kInt64, {2, updates.size()}));
    auto* const targets = places.data<int64_t>();
    int64_t* const sources = targets + updates.size();
    size_t count = 0;
    TROUPE_RETURN_IF_ERROR(slices_.ForEach(
        context, sizes, updates.shape(),
        [&](const Layout& to, const Layout& from, bool was_moved) {
          if (was_moved) return;
          ForEachInBox(sizes, to, from, [&](int64_t target, int64_t source) {
            targets[count] = target;
            sources[count++] = source;
          });
        }));
    TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                            SetOutputToWritableInput(context, 0));
    return combine_.Scatter(context, updates, {sources, count},
                            {targets, count}, *output);
  }

 private:
  Slices slices_;
  ScalarFunction combine_;
};

}  // namespace
}  // namespace xla

void AddXlaIndexKernels(KernelRegistry& kernels) {
  kernels.Add("XlaGather", KernelOf<xla::Gather>());
  kernels.Add("XlaScatter", KernelOf<xla::Scatter>());
}

}  // namespace troupe
