#include "runtime/kernels/math/elementwise.h"

#include <algorithm>
#include <memory>

#include "runtime/kernels/array/strided_copy.h"
#include "runtime/kernels/common/broadcast.h"
#include "runtime/kernels/common/widen.h"

namespace troupe {
namespace {

using DimSpan = absl::Span<const int64_t>;
template <typename T>
using PerInput = std::array<T, kMaxElementwiseInputs>;

// Threads share out the elements in multiples of this many, so that none writes
// to another's cache line.
constexpr int64_t kGrain = 256;

// Faster than operator== on so few dimensions, which calls memcmp.
bool SameDims(DimSpan a, DimSpan b) {
  if (a.size() != b.size()) return false;
  for (size_t axis = 0; axis < a.size(); ++axis) {
    if (a[axis] != b[axis]) return false;
  }
  return true;
}

// Readers are large, and even an empty std::optional of one is zeroed.
union ReaderSlot {
  ReaderSlot() {}
  ~ReaderSlot() {}
  BroadcastReader reader;
};

class ElementwiseKernel final : public Kernel {
 public:
  ElementwiseKernel(KernelSetup& setup, Loop loop,
                    const ElementwiseOptions& options)
      : loop_(loop),
        options_(options),
        parameter_(options.parameter ? setup.attrs.Float(options.parameter)
                                     : 0),
        arity_(static_cast<int>(setup.input_types.size())),
        output_size_(ElementSize(setup.output_types[0])) {
    for (int i = 0; i < arity_; ++i)
      input_sizes_[i] = ElementSize(setup.input_types[i]);
  }

  absl::Status Compute(KernelContext& context) override {
    if (options_.check != nullptr)
      TROUPE_RETURN_IF_ERROR(options_.check(context));
    const DimSpan shape = context.input(0).shape();
    for (int i = 1; i < arity_; ++i) {
      if (!SameDims(shape, context.input(i).shape()))
        return ComputeBroadcast(context);
    }
    TROUPE_RETURN_IF_ERROR(MakeOutput(context, shape));
    RunAligned(context);
    return absl::OkStatus();
  }

 private:
  // In the memory of an input if one can be spared. Strings that were written
  // over others would not be counted.
  absl::Status MakeOutput(KernelContext& context, DimSpan shape) const {
    for (int i = 0; i < arity_; ++i) {
      const Tensor& input = context.input(i);
      if (context.CanOverwrite(i) && input.dtype() == context.output_type(0) &&
          input.dtype() != DType::kString && SameDims(input.shape(), shape)) {
        context.output(0) = input;
        return absl::OkStatus();
      }
    }
    return context.device().allocator().AllocateInto(
        context.output(0), context.output_type(0), shape);
  }

  // For inputs that all have as many elements as the output.
  void RunAligned(KernelContext& context) const {
    PerInput<const void*> inputs{};
    for (int i = 0; i < arity_; ++i) inputs[i] = context.input(i).raw();
    RunAligned(context, inputs);
  }

  void RunAligned(KernelContext& context,
                  const PerInput<const void*>& inputs) const {
    Tensor& output = context.output(0);
    const int64_t size = output.size();
    if (size <= kGrain)
      return loop_(inputs.data(), output.raw(), size, parameter_);
    context.device().ParallelFor(
        (size + kGrain - 1) / kGrain, kGrain * options_.cost,
        [&](int64_t first, int64_t last) {
          const int64_t begin = first * kGrain;
          PerInput<const void*> parts{};
          for (int i = 0; i < arity_; ++i)
            parts[i] =
                static_cast<const char*>(inputs[i]) + begin * input_sizes_[i];
          loop_(parts.data(), output.raw() + begin * output_size_,
                std::min(size, last * kGrain) - begin, parameter_);
        });
  }

  // The one input that is not a scalar, if it is small and all are of 4 bytes.
  // This is most of the broadcasts whose set-up would cost more than their
  // work.
  const Tensor* FindSmallArrayAmongScalars(const KernelContext& context) const {
    const Tensor* array = nullptr;
    for (int i = 0; i < arity_; ++i) {
      if (input_sizes_[i] != sizeof(uint32_t)) return nullptr;
      if (context.input(i).rank() == 0) continue;
      if (array != nullptr || context.input(i).size() > kGrain) return nullptr;
      array = &context.input(i);
    }
    return array;
  }

  absl::Status RunWithScalars(KernelContext& context,
                              const Tensor& array) const {
    TROUPE_RETURN_IF_ERROR(MakeOutput(context, array.shape()));
    alignas(64) uint32_t repeated[kMaxElementwiseInputs][kGrain];
    PerInput<const void*> inputs{};
    for (int i = 0; i < arity_; ++i) {
      const Tensor& input = context.input(i);
      inputs[i] = input.raw();
      if (&input == &array) continue;
      std::fill_n(repeated[i], array.size(), input.scalar<uint32_t>());
      inputs[i] = repeated[i];
    }
    loop_(inputs.data(), context.output(0).raw(), array.size(), parameter_);
    return absl::OkStatus();
  }

  [[gnu::noinline]] absl::Status ComputeBroadcast(
      KernelContext& context) const {
    if (const Tensor* array = FindSmallArrayAmongScalars(context))
      return RunWithScalars(context, *array);
    PerInput<DimSpan> shapes;
    size_t rank = 0;
    for (int i = 0; i < arity_; ++i) {
      shapes[i] = context.input(i).shape();
      rank = std::max(rank, shapes[i].size());
    }
    Shape vector_shape;
    if (options_.vector_input >= 0 &&
        shapes[options_.vector_input].size() == 1) {
      vector_shape.resize(rank - options_.vector_axis, 1);
      vector_shape[0] = shapes[options_.vector_input][0];
      shapes[options_.vector_input] = vector_shape;
    }
    absl::StatusOr<Shape> shape = BroadcastShapes(shapes[0], shapes[1]);
    if (arity_ > 2 && shape.ok()) shape = BroadcastShapes(*shape, shapes[2]);
    if (!shape.ok()) {
      if (!options_.mismatch_result) return shape.status();
      return context.SetScalarOutput(0, *options_.mismatch_result);
    }
    TROUPE_RETURN_IF_ERROR(MakeOutput(context, *shape));

    const int64_t size = context.output(0).size();
    if (size == 0) return absl::OkStatus();
    bool aligned = true;
    for (int i = 0; i < arity_; ++i) aligned &= context.input(i).size() == size;
    if (aligned) {
      RunAligned(context);
    } else if (!IsPlain(context.input(arity_ - 1).dtype())) {
      return RunOnStretchedCopies(context, shapes);
    } else {
      context.device().ParallelFor(size, options_.cost,
                                   [&](int64_t begin, int64_t end) {
                                     RunInBlocks(context, shapes, begin, end);
                                   });
    }
    return absl::OkStatus();
  }

  void RunInBlocks(KernelContext& context, const PerInput<DimSpan>& shapes,
                   int64_t begin, int64_t end) const {
    Tensor& output = context.output(0);
    PerInput<ReaderSlot> slots;
    PerInput<BroadcastReader*> readers{};
    int64_t period = 1;
    for (int i = 0; i < arity_; ++i) {
      if (context.input(i).size() == output.size()) continue;
      readers[i] = std::construct_at(&slots[i].reader, context.input(i),
                                     shapes[i], output.shape());
      if (readers[i]->period() <= BroadcastReader::kMaxBlock)
        period = std::max(period, readers[i]->period());
    }
    const int64_t block =
        BroadcastReader::kMaxBlock - BroadcastReader::kMaxBlock % period;
    for (; begin < end; begin += block) {
      const int64_t count = std::min(block, end - begin);
      PerInput<const void*> parts{};
      for (int i = 0; i < arity_; ++i) {
        parts[i] = readers[i] != nullptr
                       ? readers[i]->Read(begin, count)
                       : context.input(i).raw() + begin * input_sizes_[i];
      }
      loop_(parts.data(), output.raw() + begin * output_size_, count,
            parameter_);
    }
    for (BroadcastReader* reader : readers) {
      if (reader != nullptr) std::destroy_at(reader);
    }
  }

  // Strings and variants cannot be kept in a reader's raw block.
  absl::Status RunOnStretchedCopies(KernelContext& context,
                                    const PerInput<DimSpan>& shapes) const {
    const Tensor& output = context.output(0);
    PerInput<Tensor> copies;
    PerInput<const void*> inputs{};
    for (int i = 0; i < arity_; ++i) {
      const Tensor& input = context.input(i);
      inputs[i] = input.raw();
      if (input.size() == output.size()) continue;
      TROUPE_ASSIGN_OR_RETURN(copies[i], input.Reshaped(shapes[i]));
      TROUPE_ASSIGN_OR_RETURN(copies[i],
                              Repeated(context, copies[i], output.shape()));
      inputs[i] = copies[i].raw();
    }
    RunAligned(context, inputs);
    return absl::OkStatus();
  }

  const Loop loop_;
  const ElementwiseOptions options_;
  const float parameter_;
  const int arity_;
  const size_t output_size_;
  PerInput<size_t> input_sizes_{};
};

absl::Status ExpectOneShape(const KernelContext& context, bool skip_scalars) {
  const Tensor* first = nullptr;
  for (int i = 0; i < context.num_inputs(); ++i) {
    const Tensor& input = context.input(i);
    if (skip_scalars && input.rank() == 0) continue;
    if (first == nullptr) {
      first = &input;
    } else if (!SameDims(first->shape(), input.shape())) {
      return InvalidArgument("the inputs must have the same shape, but have ",
                             first->shape(), " and ", input.shape());
    }
  }
  return absl::OkStatus();
}

}  // namespace

LoopTable::LoopTable(std::initializer_list<std::pair<DType, Loop>> loops) {
  for (const auto& [dtype, loop] : loops)
    loops_[static_cast<int>(dtype)] = loop;
}

Loop LoopTable::Find(DType dtype) const {
  const auto index = static_cast<size_t>(dtype);
  return index < loops_.size() ? loops_[index] : nullptr;
}

LoopTable LoopTable::operator|(const LoopTable& other) const {
  LoopTable both = other;
  for (size_t i = 0; i < loops_.size(); ++i) {
    if (both.loops_[i] == nullptr) both.loops_[i] = loops_[i];
  }
  return both;
}

KernelFactory Elementwise(Loop loop, const ElementwiseOptions& options) {
  return KernelOf<ElementwiseKernel>(loop, options);
}

KernelFactory Elementwise(const LoopTable& loops,
                          const ElementwiseOptions& options) {
  return [loops, options](KernelSetup& setup) {
    const DType declared = setup.input_types.back();
    const KernelFactory exact =
        [&](KernelSetup& node) -> absl::StatusOr<std::unique_ptr<Kernel>> {
      const Loop loop = loops.Find(node.input_types.back());
      if (loop == nullptr) return UnsupportedType(declared);
      return Elementwise(loop, options)(node);
    };
    if (loops.Find(declared) != nullptr) return exact(setup);
    return Widened(exact, Widening::kFloatsAndInts)(setup);
  };
}

absl::Status ExpectSameShapes(const KernelContext& context) {
  return ExpectOneShape(context, /*skip_scalars=*/false);
}

absl::Status ExpectSameShapesOrScalars(const KernelContext& context) {
  return ExpectOneShape(context, /*skip_scalars=*/true);
}

}  // namespace troupe
