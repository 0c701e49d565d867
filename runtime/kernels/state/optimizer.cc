#include "runtime/kernels/state/optimizer.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/match.h"
#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/complex.h"
#include "runtime/kernels/common/convert.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/state/joint_lock.h"
#include "runtime/kernels/state/variable.h"

namespace troupe {
namespace {

using Variables = std::array<Variable*, kMaxOptimizerVariables>;
using Values = std::array<Tensor*, kMaxOptimizerVariables>;

// Null if `value` is what the letter asks for.
const char* UnmetRequirement(char letter, double value) {
  if (letter == 'p' && !(value > 0)) return "positive";
  if (letter == 'n' && !(value >= 0)) return "zero or more";
  if (letter == 'm' && !(value <= 0)) return "zero or less";
  return nullptr;
}

// TensorFlow checks no ranges in dense Ftrl, and allows a rate of zero where
// nothing is divided by it.
char Relaxed(char letter, const KernelSetup& setup) {
  if (absl::StrContains(setup.op, "Ftrl") &&
      !absl::StrContains(setup.op, "Sparse"))
    return 's';
  return letter == 'p' && setup.attrs.Bool("multiply_linear_by_lr") ? 'n'
                                                                    : letter;
}

class ApplyOptimizer final : public Kernel {
 public:
  ApplyOptimizer(KernelSetup& setup, const Optimizer& optimizer)
      : optimizer_(optimizer),
        dtype_(setup.attrs.Type("T")),
        option_(setup.attrs.Bool(optimizer.option)),
        is_sparse_(setup.input_types.size() > std::strlen(optimizer.inputs)) {
    if (IsComplex(dtype_) ? optimizer.complex_rule == nullptr
                          : !IsFloating(dtype_))
      setup.Fail(UnsupportedType(dtype_));
    int input = 0;
    for (const char letter : absl::string_view(optimizer.inputs)) {
      if (letter == 'v') {
        ++num_variables_;
      } else if (letter == 'g') {
        gradient_input_ = input;
        if (is_sparse_) ++input;
      } else {
        scalars_.push_back({input, Relaxed(letter, setup)});
      }
      ++input;
    }
  }

  absl::Status Compute(KernelContext& context) override {
    Variables variables = {};
    for (int i = 0; i < num_variables_; ++i) {
      TROUPE_ASSIGN_OR_RETURN(variables[i], Follow<Variable>(context.input(i)));
    }
    TROUPE_RETURN_IF_ERROR(LockAndApply(context, variables));
    if (context.num_outputs() > 0) context.ForwardInput(0, 0);
    return absl::OkStatus();
  }

 private:
  struct Scalar {
    int input;
    char letter;
  };

  absl::Status LockAndApply(KernelContext& context,
                            const Variables& variables) {
    const JointLock hold(variables);
    Values values = {};
    for (int i = 0; i < num_variables_; ++i) {
      TROUPE_ASSIGN_OR_RETURN(
          values[i],
          variables[i]->Writable(dtype_, context.device().allocator()));
      if (i > 0)
        TROUPE_RETURN_IF_ERROR(ExpectShape(*values[i], values[0]->shape(),
                                           "each of the optimizer's slots"));
    }
    const Tensor& gradient = context.input(gradient_input_);
    if (dtype_ == DType::kFloat)
      return Apply(context, optimizer_.float_rule, values, gradient);
    if (dtype_ == DType::kDouble)
      return Apply(context, optimizer_.double_rule, values, gradient);
    if (dtype_ == DType::kComplex128)
      return Apply(context, optimizer_.complex_rule, values, gradient);
    if (dtype_ == DType::kComplex64)
      return ApplyToCopies(context, optimizer_.complex_rule, values, gradient);
    return ApplyToCopies(context, optimizer_.float_rule, values, gradient);
  }

  template <typename T>
  absl::Status ApplyToCopies(KernelContext& context,
                             void (*rule)(const Update<T>&),
                             const Values& values, const Tensor& gradient) {
    std::array<Tensor, kMaxOptimizerVariables> copies;
    Values wide = {};
    for (int i = 0; i < num_variables_; ++i) {
      TROUPE_ASSIGN_OR_RETURN(copies[i],
                              Converted(context, *values[i], kDTypeOf<T>));
      wide[i] = &copies[i];
    }
    TROUPE_ASSIGN_OR_RETURN(const Tensor wide_gradient,
                            Converted(context, gradient, kDTypeOf<T>));
    TROUPE_RETURN_IF_ERROR(Apply(context, rule, wide, wide_gradient));
    for (int i = 0; i < num_variables_; ++i) {
      TROUPE_RETURN_IF_ERROR(ConvertElements(copies[i], *values[i]));
    }
    return absl::OkStatus();
  }

  template <typename T>
  absl::Status ReadScalars(const KernelContext& context, T* next) const {
    for (const auto& [input, letter] : scalars_) {
      const Tensor& tensor = context.input(input);
      if (tensor.rank() != 0) {
        return InvalidArgument("input ", input,
                               " must be a scalar, but has shape ",
                               tensor.shape());
      }
      if (tensor.dtype() == kDTypeOf<T>) {
        *next = tensor.scalar<T>();
      } else {
        TROUPE_ASSIGN_OR_RETURN(const Tensor converted,
                                Converted(context, tensor, kDTypeOf<T>));
        *next = converted.scalar<T>();
      }
      if (const char* requirement =
              UnmetRequirement(letter, std::real(*next))) {
        return InvalidArgument("input ", input, " must be ", requirement,
                               ", but is ", double{std::real(*next)});
      }
      ++next;
    }
    return absl::OkStatus();
  }

  template <typename T>
  absl::Status Apply(KernelContext& context, void (*rule)(const Update<T>&),
                     const Values& values, const Tensor& gradient) {
    Update<T> common = {.option = option_};
    TROUPE_RETURN_IF_ERROR(ReadScalars(context, common.scalars.data()));
    const auto update_run = [&](int64_t value_offset, int64_t gradient_offset,
                                int64_t count) {
      Update<T> update = common;
      for (int i = 0; i < num_variables_; ++i)
        update.variables[i] = values[i]->data<T>() + value_offset;
      update.gradient = gradient.data<T>() + gradient_offset;
      update.count = count;
      rule(update);
    };
    if (is_sparse_) return ForEachRow(context, *values[0], update_run);

    TROUPE_RETURN_IF_ERROR(
        ExpectShape(gradient, values[0]->shape(), "the gradient"));
    context.device().ParallelFor(gradient.size(), num_variables_,
                                 [&](int64_t begin, int64_t end) {
                                   update_run(begin, begin, end - begin);
                                 });
    return absl::OkStatus();
  }

  // Rows that are named twice are updated twice, in order.
  absl::Status ForEachRow(
      KernelContext& context, const Tensor& value,
      absl::FunctionRef<void(int64_t, int64_t, int64_t)> update_run) const {
    TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(value, 1, "the variable"));
    const Tensor& given = context.input(gradient_input_ + 1);
    TROUPE_RETURN_IF_ERROR(ExpectRank(given, 1, "indices"));
    TROUPE_ASSIGN_OR_RETURN(const Tensor indices, AsIndices(context, given));
    const absl::Span<const int64_t> rows = indices.flat<int64_t>();
    Shape gradient_shape = value.shape();
    gradient_shape[0] = std::ssize(rows);
    TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(gradient_input_),
                                       gradient_shape, "the gradient"));
    TROUPE_RETURN_IF_ERROR(CheckIndices(rows, value.dim(0), "indices"));
    const int64_t row_size = DimProduct(value.shape(), 1, value.rank());
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      update_run(rows[i] * row_size, i * row_size, row_size);
    }
    return absl::OkStatus();
  }

  const Optimizer optimizer_;
  const DType dtype_;
  const bool option_;
  const bool is_sparse_;
  int num_variables_ = 0;  // They are the first inputs.
  int gradient_input_ = 0;
  std::vector<Scalar> scalars_;
};

}  // namespace

KernelFactory OptimizerKernel(const Optimizer& optimizer) {
  return KernelOf<ApplyOptimizer>(optimizer);
}

}  // namespace troupe
