// Einsum, as at most one stack of matrix products between rearrangements.
#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "runtime/device/work_note.h"
#include "runtime/kernels/array/layout.h"
#include "runtime/kernels/array/strided_copy.h"
#include "runtime/kernels/common/convert.h"
#include "runtime/kernels/common/widen.h"
#include "runtime/kernels/nn/nn_kernels.h"
#include "runtime/kernels/nn/strided_stack.h"
#include "runtime/kernels/product/matrix_product.h"

namespace troupe {
namespace {

// One character for each axis. The axes that an ellipsis stands for are
// numbered from its right end, starting at kFirstUnnamed.
using Labels = std::string;
constexpr char kEllipsis = '.';
constexpr int kFirstUnnamed = 128;
constexpr int kMaxUnnamed = 128;

bool Has(const Labels& labels, char label) {
  return labels.find(label) != Labels::npos;
}

// The distinct labels that pass `keep`, in order.
template <typename Predicate>
Labels Select(const Labels& labels, const Predicate& keep) {
  Labels kept;
  for (char label : labels) {
    if (keep(label) && !Has(kept, label)) kept.push_back(label);
  }
  return kept;
}

Labels Expand(Labels labels, int unnamed) {
  const size_t position = labels.find(kEllipsis);
  if (position == Labels::npos) return labels;
  labels.erase(position, 1);
  for (int i = 0; i < unnamed; ++i)
    labels.insert(position, 1, static_cast<char>(kFirstUnnamed + i));
  return labels;
}

struct Operand {
  int64_t SizeOf(char label) const {
    return tensor.dim(static_cast<int>(labels.find(label)));
  }

  Shape SizesOf(const Labels& wanted) const {
    Shape sizes;
    for (char label : wanted) sizes.push_back(SizeOf(label));
    return sizes;
  }

  // A label that repeats steps along the diagonal.
  Shape StridesOf(const Labels& wanted) const {
    Shape strides(wanted.size());
    int64_t stride = 1;
    for (int axis = tensor.rank(); axis-- > 0; stride *= tensor.dim(axis)) {
      const size_t position = wanted.find(labels[axis]);
      if (position != Labels::npos && tensor.dim(axis) > 1)
        strides[position] += stride;
    }
    return strides;
  }

  // As a stack of matrices. The three lists must cover the labels.
  absl::StatusOr<Tensor> AsMatrices(const KernelContext& context,
                                    const Labels& batch, const Labels& rows,
                                    const Labels& columns) const {
    const Labels order = batch + rows + columns;
    TROUPE_ASSIGN_OR_RETURN(
        const Tensor arranged,
        Restrided(context, tensor, SizesOf(order), StridesOf(order)));
    Shape shape = SizesOf(batch);
    shape.push_back(NumElements(SizesOf(rows)));
    shape.push_back(NumElements(SizesOf(columns)));
    return arranged.Reshaped(shape);
  }

  // The same in place, if each of a matrix's two lists runs as one axis would.
  std::optional<StridedStack> InPlace(const Labels& batch, const Labels& rows,
                                      const Labels& columns) const {
    StridedStack stack = {tensor, SizesOf(batch), StridesOf(batch)};
    for (const Labels* run : {&rows, &columns}) {
      const Shape strides = StridesOf(*run);
      int64_t size = 1;
      int64_t stride = 1;
      for (size_t i = run->size(); i-- > 0; size *= SizeOf((*run)[i])) {
        if (SizeOf((*run)[i]) == 1) continue;
        if (size == 1) stride = strides[i];
        if (strides[i] != size * stride) return std::nullopt;
      }
      stack.sizes.push_back(size);
      stack.strides.push_back(stride);
    }
    return stack;
  }

  Tensor tensor;
  Labels labels;
};

// The parts that a product gives the labels of its operands.
struct LabelRoles {
  Labels batch, rows, columns, depth;
};

// Multiplies float stacks where they lie, into a result that has the order of
// `output` if it can. Gives nothing if an operand needs rearranging.
absl::StatusOr<std::optional<Operand>> ContractInPlace(
    const KernelContext& context, const Operand& a, const Operand& b,
    const LabelRoles& roles, const Labels& output) {
  const auto& [batch, rows, columns, depth] = roles;
  std::optional<StridedStack> left = a.InPlace(batch, rows, depth);
  std::optional<StridedStack> right = b.InPlace(batch, depth, columns);
  if (!left || !right || left->batch() != right->batch()) return std::nullopt;
  TROUPE_RETURN_IF_ERROR(left->Prepare(context));
  TROUPE_RETURN_IF_ERROR(right->Prepare(context));
  Operand result = {.labels = batch + rows + columns};
  if (output.size() == result.labels.size() && output.ends_with(columns) &&
      output.find(rows) != Labels::npos)
    result.labels = output;
  Shape shape;
  for (const char label : result.labels)
    shape.push_back((Has(a.labels, label) ? a : b).SizeOf(label));
  TROUPE_ASSIGN_OR_RETURN(result.tensor,
                          context.Allocate(DType::kFloat, shape));
  std::optional<StridedStack> out = result.InPlace(batch, rows, columns);
  if (!out) return std::nullopt;
  const double flops = 2.0 * static_cast<double>(result.tensor.size()) *
                       static_cast<double>(left->columns());
  NoteWork("strided products", flops);
  const absl::Span<const int64_t> whole = out->batch();
  const int64_t count = NumElements(whole);
  const auto multiply = [&](int64_t i) {
    const int64_t next = std::min(i + 1, count - 1);
    Upcoming next_out = out->Ahead(whole, next);
    Upcoming next_left = left->Ahead(whole, next, &next_out);
    Upcoming next_right = right->Ahead(whole, next, &next_left);
    MultiplyOneOf(count, context.device(),
                  {.rows = out->rows(),
                   .columns = out->columns(),
                   .depth = left->columns(),
                   .a = left->Matrix(whole, i),
                   .b = right->Matrix(whole, i),
                   .out = out->tensor.data<float>() + out->OffsetOf(whole, i),
                   .out_stride = std::max(out->row_stride(), out->columns()),
                   .upcoming = &next_right});
  };
  context.device().ParallelFor(count,
                               100 + static_cast<int64_t>(flops / 32) / count,
                               [&](int64_t begin, int64_t end) {
                                 for (int64_t i = begin; i < end; ++i)
                                   multiply(i);
                               });
  return result;
}

// Sums over the labels that are not `needed`, by a product with ones.
absl::Status SumOut(const KernelContext& context, Operand& operand,
                    const Labels& needed) {
  const Labels summed =
      Select(operand.labels, [&](char label) { return !Has(needed, label); });
  if (summed.empty()) return absl::OkStatus();
  const Labels kept =
      Select(operand.labels, [&](char label) { return Has(needed, label); });
  TROUPE_ASSIGN_OR_RETURN(const Tensor matrix,
                          operand.AsMatrices(context, "", kept, summed));
  TROUPE_ASSIGN_OR_RETURN(Tensor ones,
                          context.Allocate(matrix.dtype(), {matrix.dim(1), 1}));
  TROUPE_ASSIGN_OR_RETURN(Tensor one, context.Allocate(matrix.dtype(), {}));
  TROUPE_RETURN_IF_ERROR(ConvertElements(Tensor::Scalar<int32_t>(1), one));
  TROUPE_RETURN_IF_ERROR(FillWith(context.device(), one, ones));
  TROUPE_ASSIGN_OR_RETURN(Tensor sums,
                          context.Allocate(matrix.dtype(), {matrix.dim(0), 1}));
  TROUPE_RETURN_IF_ERROR(
      (MatrixStacks{matrix, ones}.MultiplyInto(context, sums)));
  TROUPE_RETURN_IF_ERROR(sums.Reshape(operand.SizesOf(kept)));
  operand = {std::move(sums), kept};
  return absl::OkStatus();
}

// Each operand's labels are in the other or in `output`.
absl::StatusOr<Operand> Contract(const KernelContext& context, const Operand& a,
                                 const Operand& b, const Labels& output,
                                 PackedOperand packed_b) {
  const auto in_a = [&](char label) { return Has(a.labels, label); };
  const auto in_b = [&](char label) { return Has(b.labels, label); };
  const Labels batch =
      Select(output, [&](char label) { return in_a(label) && in_b(label); });
  const Labels rows =
      Select(a.labels, [&](char label) { return !in_b(label); });
  const Labels columns =
      Select(b.labels, [&](char label) { return !in_a(label); });
  const Labels depth =
      Select(a.labels, [&](char label) { return !Has(output, label); });
  if (!batch.empty() && a.tensor.dtype() == DType::kFloat &&
      a.tensor.size() > 0 && b.tensor.size() > 0) {
    TROUPE_ASSIGN_OR_RETURN(
        std::optional<Operand> product,
        ContractInPlace(context, a, b, {batch, rows, columns, depth}, output));
    if (product) return *std::move(product);
  }
  // An operand's innermost axis stays innermost, which makes a copy cheap or
  // needless.
  const bool transpose_a = !depth.empty() && Has(rows, a.labels.back());
  const bool transpose_b = !depth.empty() && Has(depth, b.labels.back());
  TROUPE_ASSIGN_OR_RETURN(
      const Tensor left,
      a.AsMatrices(context, batch, transpose_a ? depth : rows,
                   transpose_a ? rows : depth));
  TROUPE_ASSIGN_OR_RETURN(
      const Tensor right,
      b.AsMatrices(context, batch, transpose_b ? columns : depth,
                   transpose_b ? depth : columns));
  const MatrixStacks stacks{left, right, transpose_a, transpose_b};
  TROUPE_ASSIGN_OR_RETURN(Shape shape, stacks.ProductShape());
  TROUPE_ASSIGN_OR_RETURN(Tensor product,
                          context.Allocate(left.dtype(), shape));
  TROUPE_RETURN_IF_ERROR(stacks.MultiplyInto(context, product, {}, packed_b));
  shape.resize(batch.size());
  for (char label : rows) shape.push_back(a.SizeOf(label));
  for (char label : columns) shape.push_back(b.SizeOf(label));
  TROUPE_RETURN_IF_ERROR(product.Reshape(shape));
  return Operand{std::move(product), batch + rows + columns};
}

absl::Status SetResult(KernelContext& context, const Operand& result,
                       const Labels& output) {
  const Labels distinct = Select(output, [](char) { return true; });
  if (distinct == output) {
    TROUPE_ASSIGN_OR_RETURN(
        context.output(0),
        Restrided(context, result.tensor, result.SizesOf(output),
                  result.StridesOf(output)));
    return absl::OkStatus();
  }
  TROUPE_ASSIGN_OR_RETURN(Tensor * diagonal,
                          context.AllocateOutput(0, result.SizesOf(output)));
  SetZero(*diagonal);
  if (diagonal->size() == 0) return absl::OkStatus();
  return CopyStrided(context.device(), result.SizesOf(distinct), result.tensor,
                     {result.StridesOf(distinct)}, *diagonal,
                     {Operand{*diagonal, output}.StridesOf(distinct)});
}

class EinsumKernel final : public Kernel {
 public:
  explicit EinsumKernel(KernelSetup& setup)
      : equation_(setup.attrs.String("equation")) {
    if (setup.input_types.size() == 2) setup.may_be_weights = {1, 0};
    if (!Parse() || inputs_.size() != setup.input_types.size() ||
        inputs_.size() > 2) {
      setup.Fail(InvalidArgument("'", equation_,
                                 "' is not a valid equation for ",
                                 setup.input_types.size(),
                                 " inputs (at most 2), such as 'ij,jk->ik'"));
    }
  }

  absl::Status Compute(KernelContext& context) override {
    std::array<Operand, 2> operands;
    TROUPE_ASSIGN_OR_RETURN(const Labels output,
                            ReadOperands(context, operands));
    auto& [first, second] = operands;
    TROUPE_RETURN_IF_ERROR(SumOut(context, first, output + second.labels));
    if (inputs_.size() == 1) return SetResult(context, first, output);
    TROUPE_RETURN_IF_ERROR(SumOut(context, second, output + first.labels));

    // The right operand gives the product its innermost axis.
    const int right =
        !output.empty() && !Has(second.labels, output.back()) ? 0 : 1;
    // How weights are arranged depends on the rank of the other operand.
    TROUPE_ASSIGN_OR_RETURN(
        const Operand product,
        Contract(
            context, operands[1 - right], operands[right], output,
            {context.DerivedFrom(right), context.input(1 - right).rank()}));
    return SetResult(context, product, output);
  }

 private:
  bool Parse() {
    std::vector<Labels> terms(1);
    bool has_arrow = false;
    for (absl::string_view rest = equation_; !rest.empty();) {
      size_t length = 1;
      if (rest.substr(0, 3) == "..." && !Has(terms.back(), kEllipsis)) {
        terms.back().push_back(kEllipsis);
        length = 3;
      } else if (!has_arrow && (rest[0] == ',' || rest.substr(0, 2) == "->")) {
        terms.emplace_back();
        has_arrow = rest[0] != ',';
        length = has_arrow ? 2 : 1;
      } else if (absl::ascii_isalnum(rest[0])) {
        terms.back().push_back(rest[0]);
      } else if (rest[0] != ' ') {
        return false;
      }
      rest.remove_prefix(length);
    }
    output_ = terms.back();
    terms.pop_back();
    inputs_ = std::move(terms);
    return has_arrow && output_.size() <= kMaxRank &&
           std::ranges::all_of(output_, [&](char label) {
             return label == kEllipsis || Has(inputs_.front(), label) ||
                    Has(inputs_.back(), label);
           });
  }

  // Labels the inputs' axes, checks their sizes and returns the output's
  // labels.
  absl::StatusOr<Labels> ReadOperands(const KernelContext& context,
                                      std::array<Operand, 2>& operands) const {
    int most_unnamed = 0;
    for (int i = 0; i < context.num_inputs(); ++i) {
      const Tensor& input = context.input(i);
      const bool has_ellipsis = Has(inputs_[i], kEllipsis);
      const int64_t unnamed =
          input.rank() - std::ssize(inputs_[i]) + (has_ellipsis ? 1 : 0);
      if (unnamed < 0 ||
          unnamed >
              (has_ellipsis && Has(output_, kEllipsis) ? kMaxUnnamed : 0)) {
        return InvalidArgument("input ", i, " of shape ", input.shape(),
                               " has the wrong rank for '", equation_, "'");
      }
      most_unnamed = std::max(most_unnamed, static_cast<int>(unnamed));
      operands[i] = {input, Expand(inputs_[i], static_cast<int>(unnamed))};
    }
    for (const Operand& operand : operands) {
      for (int axis = 0; axis < std::ssize(operand.labels); ++axis) {
        const char label = operand.labels[axis];
        const int64_t size =
            operands[Has(operands[0].labels, label) ? 0 : 1].SizeOf(label);
        if (absl::ascii_isalnum(label) && operand.tensor.dim(axis) != size) {
          return InvalidArgument("label ", Labels(1, label), " of '", equation_,
                                 "' has both the sizes ", size, " and ",
                                 operand.tensor.dim(axis));
        }
      }
    }
    return Expand(output_, most_unnamed);
  }

  const std::string equation_;
  std::vector<Labels> inputs_;
  Labels output_;
};

}  // namespace

void AddEinsumKernels(KernelRegistry& kernels) {
  for (const char* op : {"Einsum", "XlaEinsum"})
    kernels.Add(op, Widened(KernelOf<EinsumKernel>()));
}

}  // namespace troupe
