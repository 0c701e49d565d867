// The sum of several tensors of one shape, or of variants.
#include <algorithm>
#include <memory>
#include <vector>

#include "runtime/core/variant.h"
#include "runtime/kernels/common/convert.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/tensor_map.h"
#include "runtime/kernels/common/widen.h"
#include "runtime/kernels/math/arithmetic.h"
#include "runtime/kernels/math/math_kernels.h"
#include "runtime/kernels/numerics/csr_matrix.h"

namespace troupe {
namespace {

// Adds two or more terms, a block at a time so that the partial sums stay in
// the cache. `sum` is written last, so it may be any of the terms.
void AddTerms(const CpuDevice& device, Loop add,
              absl::Span<const Tensor* const> terms, Tensor& sum) {
  constexpr int64_t kBlock = 512;
  const size_t element_size = ElementSize(sum.dtype());
  device.ParallelFor(
      sum.size(), static_cast<int64_t>(terms.size()),
      [&](int64_t begin, int64_t end) {
        alignas(64) char partial[kBlock * sizeof(std::complex<double>)];
        for (; begin < end; begin += kBlock) {
          const size_t offset = begin * element_size;
          const void* operands[] = {terms[0]->raw() + offset, nullptr};
          for (size_t i = 1; i < terms.size(); ++i) {
            operands[1] = terms[i]->raw() + offset;
            add(operands, i + 1 == terms.size() ? sum.raw() + offset : partial,
                std::min(kBlock, end - begin), 0);
            operands[0] = partial;
          }
        }
      });
}

// Adds the values inside variants, whose types are known only at run time.
class VariantAdder {
 public:
  explicit VariantAdder(KernelContext& context) : context_(context) {}

  absl::StatusOr<Tensor> Add(const Tensor& a, const Tensor& b) const {
    if (!a.has_value()) return b;
    if (!b.has_value()) return a;
    if (a.dtype() != b.dtype() || a.shape() != b.shape()) {
      return InvalidArgument("cannot add ", a.dtype(), " of shape ", a.shape(),
                             " to ", b.dtype(), " of shape ", b.shape());
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor sum,
                            context_.Allocate(a.dtype(), a.shape()));
    if (a.dtype() == DType::kVariant) {
      for (int64_t i = 0; i < sum.size(); ++i) {
        TROUPE_ASSIGN_OR_RETURN(
            sum.data<VariantPtr>()[i],
            Add(a.data<VariantPtr>()[i], b.data<VariantPtr>()[i]));
      }
    } else if (const Loop add = loops_.Find(a.dtype())) {
      AddTerms(context_.device(), add, {&a, &b}, sum);
    } else {
      const DType wide = IsFloating(a.dtype()) || IsFloat8(a.dtype())
                             ? DType::kFloat
                             : DType::kInt64;
      TROUPE_ASSIGN_OR_RETURN(const Tensor wide_a,
                              Converted(context_, a, wide));
      TROUPE_ASSIGN_OR_RETURN(const Tensor wide_b,
                              Converted(context_, b, wide));
      TROUPE_ASSIGN_OR_RETURN(const Tensor wide_sum, Add(wide_a, wide_b));
      TROUPE_RETURN_IF_ERROR(ConvertElements(wide_sum, sum));
    }
    return sum;
  }

 private:
  absl::StatusOr<VariantPtr> Add(const VariantPtr& a,
                                 const VariantPtr& b) const {
    // An item of a list that was never set stands for zeros.
    if (a == nullptr || b == nullptr) return a != nullptr ? a : b;
    if (a->kind != b->kind)
      return InvalidArgument("only variants of one kind can be added");
    if (a->kind == Variant::Kind::kMap) return AddMaps(*a, *b);
    if (a->kind == Variant::Kind::kCsrMatrix)
      return SumOfCsrMatrices(context_, *a, *b);
    if (a->layout.size() != b->layout.size())
      return InvalidArgument("cannot add ragged tensors of different ranks");
    if (a->present != b->present)
      return InvalidArgument(
          "cannot add an optional that has a value to one that has none");
    if (a->items.size() != b->items.size()) {
      return InvalidArgument("cannot add variants of ", a->items.size(),
                             " and ", b->items.size(), " items");
    }
    const std::optional<PartialShape> shape =
        a->element_shape.Merge(b->element_shape);
    if (a->element_dtype != b->element_dtype || !shape) {
      return InvalidArgument("cannot add a list of ", a->element_dtype, " ",
                             a->element_shape, " to a list of ",
                             b->element_dtype, " ", b->element_shape);
    }
    auto sum = std::make_shared<Variant>(*a);
    sum->element_shape = *shape;
    sum->NoteItemsOf(*b);
    for (size_t i = 0; i < sum->items.size(); ++i) {
      TROUPE_ASSIGN_OR_RETURN(sum->items[i], Add(a->items[i], b->items[i]));
    }
    return sum;
  }

  absl::StatusOr<VariantPtr> AddMaps(const Variant& a, const Variant& b) const {
    TROUPE_RETURN_IF_ERROR(ExpectMap(&a));
    TROUPE_RETURN_IF_ERROR(ExpectMap(&b));
    auto sum = std::make_shared<Variant>(a);
    sum->NoteItemsOf(b);
    for (size_t i = 0; i < b.items.size(); ++i) {
      Tensor& value = MapEntry(*sum, b.layout[i]);
      TROUPE_ASSIGN_OR_RETURN(value, Add(value, b.items[i]));
    }
    return sum;
  }

  KernelContext& context_;
  const LoopTable loops_ = AddLoops();
};

absl::Status AddVariants(KernelContext& context) {
  const VariantAdder adder(context);
  Tensor sum = context.input(0);
  for (int i = 1; i < context.num_inputs(); ++i) {
    TROUPE_ASSIGN_OR_RETURN(sum, adder.Add(sum, context.input(i)));
  }
  context.SetOutput(0, std::move(sum));
  return absl::OkStatus();
}

class AddN final : public Kernel {
 public:
  explicit AddN(KernelSetup& setup)
      : add_(AddLoops().Find(setup.output_types[0])),
        terms_(setup.input_types.size()) {
    if (add_ == nullptr && setup.output_types[0] != DType::kVariant)
      setup.Fail(UnsupportedType(setup.output_types[0]));
  }

  absl::Status Compute(KernelContext& context) override {
    if (terms_.size() == 1) {
      context.ForwardInput(0, 0);
      return absl::OkStatus();
    }
    if (add_ == nullptr) return AddVariants(context);
    TROUPE_RETURN_IF_ERROR(ExpectSameShapes(context));
    int reused = 0;
    for (int i = 0; i < context.num_inputs(); ++i) {
      terms_[i] = &context.input(i);
      if (context.CanOverwrite(i)) reused = i;
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor * sum,
                            context.AllocateOutputOver(reused, 0));
    AddTerms(context.device(), add_, terms_, *sum);
    return absl::OkStatus();
  }

 private:
  const Loop add_;  // Null for variants.
  std::vector<const Tensor*> terms_;
};

}  // namespace

void AddAddNKernels(KernelRegistry& kernels) {
  for (const char* op : {"AddN", "AccumulateNV2"})
    kernels.Add(op, Widened(KernelOf<AddN>(), Widening::kFloatsAndInts));
}

}  // namespace troupe
