// Ops that pad, and those that trade blocks of space for batch or depth.
#include <string>

#include "runtime/kernels/array/array_kernels.h"
#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/array/strided_copy.h"
#include "runtime/kernels/common/arguments.h"

namespace troupe {
namespace {

// The elements added or removed at the two ends of each axis.
struct Margins {
  Shape before;
  Shape after;
};

// Reads margins for `count` axes from `first` on, of a tensor of `rank`.
absl::StatusOr<Margins> ReadMargins(const Tensor& pairs, int rank, int first,
                                    int count) {
  TROUPE_RETURN_IF_ERROR(ExpectShape(pairs, {count, 2}, "paddings or crops"));
  TROUPE_ASSIGN_OR_RETURN(const Shape values, ReadInts(pairs, "paddings"));
  Margins margins{Shape(rank, 0), Shape(rank, 0)};
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] < 0) {
      return InvalidArgument("paddings and crops must not be negative: ",
                             values[i]);
    }
    (i % 2 == 0 ? margins.before : margins.after)[first + i / 2] = values[i];
  }
  return margins;
}

absl::StatusOr<Margins> ReadPaddings(const KernelContext& context) {
  const int rank = context.input(0).rank();
  return ReadMargins(context.input(1), rank, 0, rank);
}

// Where the elements inside the margins lie in a tensor that is not empty.
Layout Interior(const Shape& padded, const Margins& margins) {
  Layout layout = DenseLayout(padded);
  for (size_t axis = 0; axis < padded.size(); ++axis) {
    layout.offset += margins.before[axis] * layout.strides[axis];
  }
  return layout;
}

// A tensor with `input` inside margins that are not yet set.
absl::StatusOr<Tensor> Surrounded(const KernelContext& context,
                                  const Tensor& input, const Margins& margins) {
  Shape shape = input.shape();
  for (int axis = 0; axis < input.rank(); ++axis) {
    shape[axis] =
        SizeSum({margins.before[axis], shape[axis], margins.after[axis]});
  }
  if (shape == input.shape()) return input;
  TROUPE_ASSIGN_OR_RETURN(Tensor padded,
                          context.Allocate(input.dtype(), shape));
  if (input.size() > 0) {
    TROUPE_RETURN_IF_ERROR(CopyStrided(context.device(), input.shape(), input,
                                       DenseLayout(input.shape()), padded,
                                       Interior(shape, margins)));
  }
  return padded;
}

// Calls `visit(axis, is_before, extents, layout)` for boxes that together cover
// the margins once. A box spans the margins of the axes after its own, which
// are visited first.
absl::Status ForEachMargin(
    const Tensor& padded, const Shape& inner, const Margins& margins,
    absl::FunctionRef<absl::Status(int, bool, const Shape&, const Layout&)>
        visit) {
  if (padded.size() == 0) return absl::OkStatus();
  Shape extents = inner;
  Layout layout = Interior(padded.shape(), margins);
  for (int axis = padded.rank() - 1; axis >= 0; --axis) {
    Layout after = layout;
    after.offset += inner[axis] * layout.strides[axis];
    layout.offset -= margins.before[axis] * layout.strides[axis];
    extents[axis] = margins.before[axis];
    if (extents[axis] > 0)
      TROUPE_RETURN_IF_ERROR(visit(axis, true, extents, layout));
    extents[axis] = margins.after[axis];
    if (extents[axis] > 0)
      TROUPE_RETURN_IF_ERROR(visit(axis, false, extents, after));
    extents[axis] = padded.dim(axis);
  }
  return absl::OkStatus();
}

// `input` inside margins of `*value`, or of zeros if that is null.
absl::StatusOr<Tensor> Padded(const KernelContext& context, const Tensor& input,
                              const Margins& margins, const Tensor* value) {
  TROUPE_ASSIGN_OR_RETURN(Tensor padded, Surrounded(context, input, margins));
  Tensor zero;
  if (value == nullptr) {
    TROUPE_ASSIGN_OR_RETURN(zero, context.Allocate(input.dtype(), {}));
    SetZero(zero);
    value = &zero;
  }
  const Layout repeated{Shape(input.rank(), 0)};
  TROUPE_RETURN_IF_ERROR(
      ForEachMargin(padded, input.shape(), margins,
                    [&](int, bool, const Shape& extents, const Layout& layout) {
                      return CopyStrided(context.device(), extents, *value,
                                         repeated, padded, layout);
                    }));
  return padded;
}

absl::Status Pad(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Margins margins, ReadPaddings(context));
  const Tensor* value = nullptr;
  if (context.num_inputs() == 3) {
    value = &context.input(2);
    TROUPE_RETURN_IF_ERROR(ExpectRank(*value, 0, "constant_values"));
  }
  TROUPE_ASSIGN_OR_RETURN(context.output(0),
                          Padded(context, context.input(0), margins, value));
  return absl::OkStatus();
}

// `shape` without its margins.
absl::StatusOr<Shape> Cropped(const Shape& shape, const Margins& margins) {
  Shape cropped = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t both = SizeSum({margins.before[axis], margins.after[axis]});
    if (both < 0 || both > shape[axis]) {
      return InvalidArgument("the margins of axis ", axis, " exceed shape ",
                             shape);
    }
    cropped[axis] -= both;
  }
  return cropped;
}

class MirrorKernel : public Kernel {
 public:
  MirrorKernel(KernelSetup& setup, bool is_gradient)
      : is_gradient_(is_gradient) {
    const std::string mode = setup.attrs.String("mode");
    skipped_ = mode == "REFLECT" ? 1 : 0;
    if (mode != "REFLECT" && mode != "SYMMETRIC") {
      setup.Fail(InvalidArgument("mode '", mode,
                                 "' is neither REFLECT nor SYMMETRIC"));
    }
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const Margins margins, ReadPaddings(context));
    Shape inner = context.input(0).shape();
    if (is_gradient_) {
      TROUPE_ASSIGN_OR_RETURN(inner, Cropped(inner, margins));
    }
    for (size_t axis = 0; axis < inner.size(); ++axis) {
      if (std::max(margins.before[axis], margins.after[axis]) >
          inner[axis] - skipped_) {
        return InvalidArgument("the paddings of axis ", axis,
                               " are too wide to mirror shape ", inner);
      }
    }
    return is_gradient_ ? Fold(context, inner, margins)
                        : Mirror(context, inner, margins);
  }

 private:
  absl::Status Mirror(KernelContext& context, const Shape& inner,
                      const Margins& margins) const {
    Tensor& padded = context.output(0);
    TROUPE_ASSIGN_OR_RETURN(padded,
                            Surrounded(context, context.input(0), margins));
    return ForEachMargin(
        padded, inner, margins,
        [&](int axis, bool is_before, const Shape& extents, const Layout& to) {
          const int64_t distance =
              is_before ? 2 * extents[axis] - 1 + skipped_ : -1 - skipped_;
          Layout from = to;
          from.offset += distance * to.strides[axis];
          from.strides[axis] = -to.strides[axis];
          return CopyStrided(context.device(), extents, padded, from, padded,
                             to);
        });
  }

  // Adds the margins onto the elements that they mirror, an axis at a time.
  absl::Status Fold(KernelContext& context, const Shape& inner,
                    const Margins& margins) const {
    if (context.input(0).size() == 0) {
      return context.AllocateOutput(0, inner).status();
    }
    Tensor& output = context.ForwardInput(0, 0);
    for (int axis = 0; axis < output.rank(); ++axis) {
      Shape shape = output.shape();
      const int64_t wide = std::exchange(shape[axis], inner[axis]);
      if (wide == inner[axis]) continue;
      TROUPE_ASSIGN_OR_RETURN(
          Tensor rows, IndexVector(context, DimProduct(shape, 0, axis) * wide));
      for (int64_t row = 0; row < rows.size(); ++row) {
        int64_t at = row % wide - margins.before[axis];
        if (at < 0) at = skipped_ - 1 - at;
        if (at >= inner[axis]) at = 2 * inner[axis] - 1 - skipped_ - at;
        rows.data<int64_t>()[row] = row / wide * inner[axis] + at;
      }
      TROUPE_ASSIGN_OR_RETURN(Tensor folded,
                              context.Allocate(output.dtype(), shape));
      SetZero(folded);
      TROUPE_RETURN_IF_ERROR(ScatterRows(context, ScatterMode::kAdd, output,
                                         rows.flat<int64_t>(), folded));
      output = std::move(folded);
    }
    return absl::OkStatus();
  }

  const bool is_gradient_;
  int64_t skipped_;  // One if the element at the edge is not repeated.
};

// The elements of a tensor in the order that they have after its blocks have
// been moved to another axis.
struct BlockOrder {
  void Add(int64_t extent, int64_t stride) {
    extents.push_back(extent);
    layout.strides.push_back(stride);
  }

  Shape extents;
  Layout layout;
};

// SpaceToBatch, BatchToSpace and their N-d forms.
class BatchBlockKernel : public Kernel {
 public:
  BatchBlockKernel(KernelSetup& setup, bool to_batch)
      : to_batch_(to_batch), block_size_(setup.attrs.Int("block_size")) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& input = context.input(0);
    Shape block = {block_size_, block_size_};
    if (context.num_inputs() == 3) {
      TROUPE_ASSIGN_OR_RETURN(block,
                              ReadIntVector(context.input(1), "block_shape"));
    } else {
      TROUPE_RETURN_IF_ERROR(ExpectRank(input, 4, "input"));
    }
    if (NumElements(block) < 1 || std::ssize(block) >= input.rank()) {
      return InvalidArgument("block shape ", block, " does not suit shape ",
                             input.shape());
    }
    TROUPE_ASSIGN_OR_RETURN(
        const Margins margins,
        ReadMargins(context.input(context.num_inputs() - 1), input.rank(), 1,
                    static_cast<int>(block.size())));
    return to_batch_ ? ToBatch(context, block, margins)
                     : ToSpace(context, block, margins);
  }

 private:
  static BlockOrder Order(const Shape& space, const Shape& block) {
    const Shape strides = DenseLayout(space).strides;
    BlockOrder order;
    for (size_t i = 0; i < block.size(); ++i)
      order.Add(block[i], strides[i + 1]);
    for (size_t axis = 0; axis < space.size(); ++axis) {
      const int64_t size =
          axis >= 1 && axis <= block.size() ? block[axis - 1] : 1;
      order.Add(space[axis] / size, strides[axis] * size);
    }
    return order;
  }

  static absl::Status ToBatch(KernelContext& context, const Shape& block,
                              const Margins& margins) {
    TROUPE_ASSIGN_OR_RETURN(
        const Tensor space,
        Padded(context, context.input(0), margins, nullptr));
    Shape shape = space.shape();
    shape[0] = NumElements({shape[0], NumElements(block)});
    for (size_t i = 0; i < block.size(); ++i) {
      if (shape[i + 1] % block[i] != 0) {
        return InvalidArgument("block shape ", block,
                               " does not divide the padded shape ",
                               space.shape());
      }
      shape[i + 1] /= block[i];
    }
    if (space.size() == 0) return context.AllocateOutput(0, shape).status();
    const BlockOrder order = Order(space.shape(), block);
    return SetOutputToBox(context, 0, shape, order.extents, space,
                          order.layout);
  }

  static absl::Status ToSpace(KernelContext& context, const Shape& block,
                              const Margins& margins) {
    const Tensor& input = context.input(0);
    if (input.dim(0) % NumElements(block) != 0) {
      return InvalidArgument("the size of block shape ", block,
                             " does not divide the batch of shape ",
                             input.shape());
    }
    Shape shape = input.shape();
    shape[0] /= NumElements(block);
    for (size_t i = 0; i < block.size(); ++i) {
      shape[i + 1] = NumElements({shape[i + 1], block[i]});
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor space,
                            context.Allocate(input.dtype(), shape));
    TROUPE_ASSIGN_OR_RETURN(const Shape cropped, Cropped(shape, margins));
    if (NumElements(cropped) == 0) {
      return context.AllocateOutput(0, cropped).status();
    }
    const BlockOrder order = Order(shape, block);
    TROUPE_RETURN_IF_ERROR(CopyStrided(context.device(), order.extents, input,
                                       DenseLayout(order.extents), space,
                                       order.layout));
    return SetOutputToBox(context, 0, cropped, cropped, space,
                          Interior(shape, margins));
  }

  const bool to_batch_;
  const int64_t block_size_;
};

// SpaceToDepth and DepthToSpace.
class DepthBlockKernel : public Kernel {
 public:
  DepthBlockKernel(KernelSetup& setup, bool to_depth)
      : to_depth_(to_depth), block_(setup.attrs.Int("block_size")) {
    const std::string format = setup.attrs.String("data_format");
    channels_last_ = format == "NHWC";
    if (!channels_last_ && format != "NCHW") {
      setup.Fail(Unimplemented("data_format ", format, " is not supported"));
    }
    if (block_ < 2 || NumElements({block_, block_}) < 0) {
      setup.Fail(InvalidArgument("block_size ", block_, " is out of range"));
    }
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& input = context.input(0);
    TROUPE_RETURN_IF_ERROR(ExpectRank(input, 4, "input"));
    Shape shape = input.shape();
    for (int axis = 1; axis < 4; ++axis) {
      const bool is_depth = axis == depth_axis();
      const int64_t factor = is_depth ? block_ * block_ : block_;
      if (is_depth == to_depth_) {
        shape[axis] = NumElements({shape[axis], factor});
      } else if (shape[axis] % factor == 0) {
        shape[axis] /= factor;
      } else {
        return InvalidArgument("axis ", axis, " of shape ", input.shape(),
                               " is not divisible by ", factor);
      }
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, shape));
    if (output->size() == 0) return absl::OkStatus();
    const BlockOrder order = Order(to_depth_ ? input.shape() : shape);
    const Layout deep = DenseLayout(order.extents);
    return CopyStrided(context.device(), order.extents, input,
                       to_depth_ ? order.layout : deep, *output,
                       to_depth_ ? deep : order.layout);
  }

 private:
  int depth_axis() const { return channels_last_ ? 3 : 1; }

  BlockOrder Order(const Shape& space) const {
    const Shape strides = DenseLayout(space).strides;
    const int height_axis = channels_last_ ? 1 : 2;
    BlockOrder order;
    order.Add(space[0], strides[0]);
    for (int axis = 1; axis < 4; ++axis) {
      if (axis == depth_axis()) {
        order.Add(block_, strides[height_axis]);
        order.Add(block_, strides[height_axis + 1]);
        order.Add(space[axis], strides[axis]);
      } else {
        order.Add(space[axis] / block_, strides[axis] * block_);
      }
    }
    return order;
  }

  const bool to_depth_;
  const int64_t block_;
  bool channels_last_;
};

}  // namespace

void AddPadKernels(KernelRegistry& kernels) {
  kernels.Add("BatchToSpace", KernelOf<BatchBlockKernel>(false));
  kernels.Add("BatchToSpaceND", KernelOf<BatchBlockKernel>(false));
  kernels.Add("DepthToSpace", KernelOf<DepthBlockKernel>(false));
  kernels.Add("MirrorPad", KernelOf<MirrorKernel>(false));
  kernels.Add("MirrorPadGrad", KernelOf<MirrorKernel>(true));
  kernels.Add("Pad", Pad);
  kernels.Add("PadV2", Pad);
  kernels.Add("SpaceToBatch", KernelOf<BatchBlockKernel>(true));
  kernels.Add("SpaceToBatchND", KernelOf<BatchBlockKernel>(true));
  kernels.Add("SpaceToDepth", KernelOf<DepthBlockKernel>(true));
}

}  // namespace troupe
