// The arrays and stacks that dataflow loops and their gradients keep values in.
// Their handles own them, so they go when the step does.
#include <map>
#include <memory>

#include "runtime/core/mutex.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/state/accumulate.h"
#include "runtime/kernels/state/handle.h"
#include "runtime/kernels/state/holder.h"
#include "runtime/kernels/state/items.h"
#include "runtime/kernels/state/state_kernels.h"

namespace troupe {
namespace {

// Each cell is written once. A gradient array adds up its writes instead, and
// gives zeros for cells that only its forward array wrote.
class TensorArray final : public Holder {
 public:
  static constexpr char kKind[] = "tensor array";

  struct Options {
    DType dtype;
    PartialShape element_shape;
    bool may_grow = false;
    bool clear_after_read = true;
    bool shapes_are_identical = false;
    bool is_gradient = false;
  };

  TensorArray(std::string name, Options options, int64_t size)
      : Holder(std::move(name)), options_(std::move(options)), cells_(size) {}

  const PartialShape& element_shape() const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    return options_.element_shape;
  }
  int64_t size() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    return std::ssize(cells_);
  }
  bool closed() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) { return closed_; }
  absl::Status RefineElementShape(const PartialShape& shape)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    return Refine(options_.element_shape, shape);
  }

  absl::Status Write(const KernelContext& context, int64_t index, Tensor value)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    TROUPE_RETURN_IF_ERROR(CheckItemType(options_.dtype, value.dtype()));
    TROUPE_RETURN_IF_ERROR(CheckItemShape(element_shape(), value.shape()));
    TROUPE_RETURN_IF_ERROR(Reach(index, options_.may_grow));
    Cell& cell = cells_[index];
    if (cell.was_read || (cell.value.has_value() && !options_.is_gradient)) {
      return InvalidArgument("cannot write to index ", index, " of '", name(),
                             "', which was already ",
                             cell.was_read ? "read" : "written");
    }
    if (cell.value.has_value()) return Add(context, value, cell.value);
    cell.shape = PartialShape(value.shape());
    cell.value = std::move(value);
    if (options_.shapes_are_identical) options_.element_shape = cell.shape;
    return absl::OkStatus();
  }

  absl::StatusOr<Tensor> Read(const KernelContext& context, int64_t index)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    TROUPE_RETURN_IF_ERROR(
        CheckItemType(options_.dtype, context.output_type(0)));
    TROUPE_RETURN_IF_ERROR(Reach(index, options_.is_gradient));
    Cell& cell = cells_[index];
    if (cell.was_read && options_.clear_after_read) {
      return InvalidArgument(
          "index ", index, " of '", name(),
          "' was cleared by an earlier read; set clear_after_read to false");
    }
    if (!cell.value.has_value()) {
      if (!cell.shape.has_rank()) cell.shape = element_shape();
      TROUPE_ASSIGN_OR_RETURN(cell.value,
                              ZeroItem(context, options_.dtype, cell.shape));
    }
    cell.was_read = true;
    return options_.clear_after_read ? std::move(cell.value) : cell.value;
  }

  // The gradient array for one call of tf.gradients, which `source` names. From
  // now on this array keeps its size. The gradient's shapes start with `lead`.
  absl::StatusOr<ResourcePtr> Gradient(const std::string& source,
                                       const Shape& lead)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    if (has_summed_)
      return InvalidArgument(
          "'", name(),
          "' has no gradient, as it added up several writes to one index");
    options_.may_grow = false;
    if (const auto known = gradients_.find(source); known != gradients_.end())
      return known->second;
    const auto extended = [&](const PartialShape& shape) {
      Shape dims = lead;
      dims.insert(dims.end(), shape.dims().begin(), shape.dims().end());
      return shape.has_rank() ? PartialShape(std::move(dims)) : shape;
    };
    Options options = options_;
    options.element_shape = extended(options.element_shape);
    options.clear_after_read = options.is_gradient = true;
    auto gradient = std::make_shared<TensorArray>(
        absl::StrCat(name(), "@", source), options, size());
    // Nobody else has the new array yet, so it may be locked under this one.
    {
      const LockGuard hold(gradient->mutex);
      for (int64_t i = 0; i < size(); ++i)
        gradient->cells_[i].shape = extended(cells_[i].shape);
    }
    TROUPE_RETURN_IF_ERROR(Admit(Tensor::Scalar<ResourcePtr>(gradient)));
    return gradients_[source] = gradient;
  }

  void Clear() override {
    const LockGuard hold(mutex);
    cells_.clear();
    closed_ = true;
  }

  Mutex mutex;

 private:
  struct Cell {
    Tensor value;
    PartialShape shape;  // Outlives the value, for the gradient's zeros.
    bool was_read = false;
  };

  absl::StatusOr<std::vector<Tensor>> HeldObjects() override {
    const LockGuard hold(mutex);
    std::vector<Tensor> held;
    held.reserve(gradients_.size());
    for (const auto& [source, gradient] : gradients_)
      held.push_back(Tensor::Scalar(gradient));
    if (!CanOwnObjects(options_.dtype)) return held;
    for (const Cell& cell : cells_) held.push_back(cell.value);
    return held;
  }

  absl::Status Reach(int64_t index, bool may_grow)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    if (may_grow && index >= size()) {
      TROUPE_RETURN_IF_ERROR(CheckItemCount(index + 1));
      cells_.resize(index + 1);
    }
    return CheckItemIndex(index, cells_.size());
  }

  absl::Status Add(const KernelContext& context, const Tensor& value,
                   Tensor& total) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    if (!total.IsSoleOwner()) {
      TROUPE_ASSIGN_OR_RETURN(total, context.device().allocator().Copy(total));
    }
    has_summed_ = true;
    return Accumulate(context, Direction::kAdd, value, total);
  }

  Options options_ ABSL_GUARDED_BY(mutex);
  std::vector<Cell> cells_ ABSL_GUARDED_BY(mutex);
  std::map<std::string, ResourcePtr> gradients_ ABSL_GUARDED_BY(mutex);
  bool has_summed_ ABSL_GUARDED_BY(mutex) = false;
  bool closed_ ABSL_GUARDED_BY(mutex) = false;
};

struct Stack final : public Holder {
  static constexpr char kKind[] = "stack";

  Stack(std::string name, DType dtype, int64_t max_size)
      : Holder(std::move(name)), dtype(dtype), max_size(max_size) {}

  bool closed() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) { return is_closed; }
  void Clear() override {
    const LockGuard hold(mutex);
    items.clear();
    is_closed = true;
  }
  absl::StatusOr<std::vector<Tensor>> HeldObjects() override {
    const LockGuard hold(mutex);
    return CanOwnObjects(dtype) ? items : std::vector<Tensor>();
  }

  Mutex mutex;
  const DType dtype;
  const int64_t max_size;  // Negative: no limit.
  std::vector<Tensor> items ABSL_GUARDED_BY(mutex);
  bool is_closed ABSL_GUARDED_BY(mutex) = false;
};

// Calls `use(T&)` on the resource of input 0 under its lock.
template <typename T, typename Use>
absl::Status WithOpen(KernelContext& context, const Use& use) {
  TROUPE_ASSIGN_OR_RETURN(T * resource, Follow<T>(context.input(0)));
  const LockGuard hold(resource->mutex);
  if (resource->closed())
    return InvalidArgument("'", resource->name(), "' has been closed");
  return use(*resource);
}

template <typename T>
absl::Status Close(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(T * resource, Follow<T>(context.input(0)));
  resource->Clear();
  return absl::OkStatus();
}

// These handles have two elements in TensorFlow, and graphs record that shape.
absl::Status OutputHandle(KernelContext& context, ResourcePtr resource) {
  TROUPE_ASSIGN_OR_RETURN(Tensor * handle, context.AllocateOutput(0, {2}));
  *handle->data<ResourcePtr>() = std::move(resource);
  return absl::OkStatus();
}

// The flow is a number that only orders the ops on an array. It is their last
// input.
absl::Status ForwardFlow(KernelContext& context) {
  context.ForwardInput(context.num_inputs() - 1, context.num_outputs() - 1);
  return absl::OkStatus();
}

class MakeArray final : public Kernel {
 public:
  explicit MakeArray(KernelSetup& setup)
      : name_(setup.name),
        options_{.dtype = setup.attrs.Type("dtype"),
                 .element_shape = setup.attrs.Shape("element_shape"),
                 .may_grow = setup.attrs.Bool("dynamic_size"),
                 .clear_after_read = setup.attrs.Bool("clear_after_read"),
                 .shapes_are_identical =
                     setup.attrs.Bool("identical_element_shapes")} {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const int64_t size,
                            ReadInt(context.input(0), "size"));
    TROUPE_RETURN_IF_ERROR(CheckItemCount(size));
    TROUPE_RETURN_IF_ERROR(OutputHandle(
        context, std::make_shared<TensorArray>(name_, options_, size)));
    return context.SetScalarOutput(1, 0.0F);
  }

 private:
  const std::string name_;
  const TensorArray::Options options_;
};

class ArrayGradient final : public Kernel {
 public:
  explicit ArrayGradient(KernelSetup& setup)
      : source_(setup.attrs.String("source")) {}

  absl::Status Compute(KernelContext& context) override {
    return WithOpen<TensorArray>(context, [&](TensorArray& array) {
      array.mutex.AssertHeld();
      Shape lead;
      if (context.num_inputs() > 2) {
        TROUPE_ASSIGN_OR_RETURN(
            lead, ReadIntVector(context.input(2), "shape_to_prepend"));
        if (NumElements(lead) < 0)
          return InvalidArgument("shape_to_prepend is ", lead);
      }
      TROUPE_ASSIGN_OR_RETURN(ResourcePtr gradient,
                              array.Gradient(source_, lead));
      context.ForwardInput(1, 1);
      return OutputHandle(context, std::move(gradient));
    });
  }

 private:
  const std::string source_;
};

absl::Status ArraySize(KernelContext& context) {
  return WithOpen<TensorArray>(context, [&](TensorArray& array) {
    array.mutex.AssertHeld();
    return context.SetScalarOutput(0, static_cast<int32_t>(array.size()));
  });
}

absl::Status ArrayWrite(KernelContext& context) {
  return WithOpen<TensorArray>(context, [&](TensorArray& array) {
    array.mutex.AssertHeld();
    TROUPE_ASSIGN_OR_RETURN(const int64_t index,
                            ReadInt(context.input(1), "index"));
    TROUPE_ASSIGN_OR_RETURN(Tensor value, TakeToKeep(context, 2));
    TROUPE_RETURN_IF_ERROR(array.Write(context, index, std::move(value)));
    return ForwardFlow(context);
  });
}

absl::Status ArrayRead(KernelContext& context) {
  return WithOpen<TensorArray>(context, [&](TensorArray& array) {
    array.mutex.AssertHeld();
    TROUPE_ASSIGN_OR_RETURN(const int64_t index,
                            ReadInt(context.input(1), "index"));
    TROUPE_ASSIGN_OR_RETURN(context.output(0), array.Read(context, index));
    return absl::OkStatus();
  });
}

absl::Status ArrayScatter(KernelContext& context) {
  return WithOpen<TensorArray>(context, [&](TensorArray& array) {
    array.mutex.AssertHeld();
    TROUPE_ASSIGN_OR_RETURN(std::vector<Tensor> rows, UnstackInput(context, 2));
    const Tensor& indices = context.input(1);
    TROUPE_RETURN_IF_ERROR(ExpectShape(indices, {std::ssize(rows)}, "indices"));
    for (size_t i = 0; i < rows.size(); ++i) {
      TROUPE_RETURN_IF_ERROR(
          array.Write(context, indices.data<int32_t>()[i], std::move(rows[i])));
    }
    return ForwardFlow(context);
  });
}

absl::Status ArraySplit(KernelContext& context) {
  return WithOpen<TensorArray>(context, [&](TensorArray& array) {
    array.mutex.AssertHeld();
    TROUPE_ASSIGN_OR_RETURN(std::vector<Tensor> parts,
                            SplitInput(context, 1, context.input(2)));
    if (std::ssize(parts) < array.size()) {
      return InvalidArgument("got ", parts.size(),
                             " lengths for an array of size ", array.size());
    }
    for (int64_t i = 0; i < std::ssize(parts); ++i) {
      TROUPE_RETURN_IF_ERROR(array.Write(context, i, std::move(parts[i])));
    }
    return ForwardFlow(context);
  });
}

class ArrayGather final : public Kernel {
 public:
  explicit ArrayGather(KernelSetup& setup)
      : element_shape_(setup.attrs.Shape("element_shape")) {}

  absl::Status Compute(KernelContext& context) override {
    return WithOpen<TensorArray>(context, [&](TensorArray& array) {
      array.mutex.AssertHeld();
      const Tensor& indices = context.input(1);
      TROUPE_RETURN_IF_ERROR(ExpectRank(indices, 1, "indices"));
      TROUPE_RETURN_IF_ERROR(CheckItemCount(indices.size()));
      TROUPE_RETURN_IF_ERROR(array.RefineElementShape(element_shape_));
      std::vector<Tensor> items(indices.size());
      for (size_t i = 0; i < items.size(); ++i) {
        TROUPE_ASSIGN_OR_RETURN(
            items[i], array.Read(context, indices.data<int32_t>()[i]));
      }
      return StackItems(context, items, array.element_shape());
    });
  }

 private:
  const PartialShape element_shape_;
};

class ArrayConcat final : public Kernel {
 public:
  explicit ArrayConcat(KernelSetup& setup)
      : row_shape_(setup.attrs.Shape("element_shape_except0")) {}

  absl::Status Compute(KernelContext& context) override {
    return WithOpen<TensorArray>(context, [&](TensorArray& array) {
      array.mutex.AssertHeld();
      std::vector<Tensor> items(array.size());
      for (int64_t i = 0; i < std::ssize(items); ++i) {
        TROUPE_ASSIGN_OR_RETURN(items[i], array.Read(context, i));
      }
      return ConcatItems(context, items, row_shape_);
    });
  }

 private:
  const PartialShape row_shape_;
};

class MakeStack final : public Kernel {
 public:
  explicit MakeStack(KernelSetup& setup)
      : name_(setup.name), dtype_(setup.attrs.Type("elem_type")) {}

  absl::Status Compute(KernelContext& context) override {
    int64_t max_size = -1;
    if (context.num_inputs() > 0) {
      TROUPE_ASSIGN_OR_RETURN(max_size, ReadInt(context.input(0), "max_size"));
    }
    return OutputHandle(context,
                        std::make_shared<Stack>(name_, dtype_, max_size));
  }

 private:
  const std::string name_;
  const DType dtype_;
};

absl::Status StackPush(KernelContext& context) {
  return WithOpen<Stack>(context, [&](Stack& stack) {
    stack.mutex.AssertHeld();
    TROUPE_RETURN_IF_ERROR(
        CheckItemType(stack.dtype, context.input(1).dtype()));
    if (std::ssize(stack.items) == stack.max_size) {
      return InvalidArgument("the stack '", stack.name(),
                             "' is full: it holds at most ", stack.max_size,
                             " items");
    }
    TROUPE_RETURN_IF_ERROR(CheckItemCount(std::ssize(stack.items) + 1));
    TROUPE_ASSIGN_OR_RETURN(context.output(0), TakeToKeep(context, 1));
    stack.items.push_back(context.output(0));
    return absl::OkStatus();
  });
}

absl::Status StackPop(KernelContext& context) {
  return WithOpen<Stack>(context, [&](Stack& stack) {
    stack.mutex.AssertHeld();
    TROUPE_RETURN_IF_ERROR(CheckItemType(stack.dtype, context.output_type(0)));
    if (stack.items.empty())
      return InvalidArgument("the stack '", stack.name(), "' is empty");
    context.SetOutput(0, std::move(stack.items.back()));
    stack.items.pop_back();
    return absl::OkStatus();
  });
}

}  // namespace

void AddTensorArrayKernels(KernelRegistry& kernels) {
  kernels.Add("TensorArrayV3", KernelOf<MakeArray>());
  kernels.Add("TensorArrayCloseV3", Close<TensorArray>);
  kernels.Add("TensorArrayConcatV3", KernelOf<ArrayConcat>());
  kernels.Add("TensorArrayGatherV3", KernelOf<ArrayGather>());
  for (const char* op : {"TensorArrayGradV3", "TensorArrayGradWithShape"})
    kernels.Add(op, KernelOf<ArrayGradient>());
  kernels.Add("TensorArrayReadV3", ArrayRead);
  kernels.Add("TensorArrayScatterV3", Storing(KernelOf(ArrayScatter)));
  kernels.Add("TensorArraySizeV3", ArraySize);
  kernels.Add("TensorArraySplitV3", Storing(KernelOf(ArraySplit)));
  kernels.Add("TensorArrayWriteV3", Storing(KernelOf(ArrayWrite)));
  for (const std::string version : {"", "V2"}) {
    kernels.Add("Stack" + version, KernelOf<MakeStack>());
    kernels.Add("StackClose" + version, Close<Stack>);
    kernels.Add("StackPop" + version, StackPop);
    kernels.Add("StackPush" + version, Storing(KernelOf(StackPush)));
  }
}

}  // namespace troupe
