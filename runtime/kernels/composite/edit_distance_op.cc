// Levenshtein's distance between the sequences that lie along the last axis of
// two sparse tensors.
#include <algorithm>
#include <complex>
#include <numeric>
#include <string>

#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/composite/composite_kernels.h"
#include "runtime/kernels/composite/sparse_tensor.h"

namespace troupe {
namespace {

// An int64 for each value, the same for those that are equal.
absl::StatusOr<Tensor> SymbolsOf(const KernelContext& context, Tensor values) {
  if (IsInteger(values.dtype()) || values.dtype() == DType::kBool)
    return Converted(context, values, DType::kInt64);
  const bool is_text = values.dtype() == DType::kString;
  if (!is_text) {
    TROUPE_ASSIGN_OR_RETURN(values,
                            Converted(context, values, DType::kComplex128));
  }
  const auto compare = [&](int64_t a, int64_t b) {
    if (is_text)
      return values.data<std::string>()[a].compare(
          values.data<std::string>()[b]);
    const std::complex<double> x = values.data<std::complex<double>>()[a];
    const std::complex<double> y = values.data<std::complex<double>>()[b];
    // NaN equals nothing, and comes last.
    if (x != x && y != y) return int{a > b} - int{a < b};
    if (x != x || y != y) return x != x ? 1 : -1;
    if (x.real() != y.real()) return x.real() < y.real() ? -1 : 1;
    return int{x.imag() > y.imag()} - int{x.imag() < y.imag()};
  };
  TROUPE_ASSIGN_OR_RETURN(EntryGroups groups,
                          EntryGroups::Of(context, values.size(), compare));
  return std::move(groups.group_of);
}

// `row` has room for one more number than `b` has symbols.
absl::StatusOr<int64_t> Levenshtein(IndexSpan a, IndexSpan b, int64_t* row,
                                    const StopSignal& stop) {
  const int64_t width = std::ssize(b);
  const int64_t* symbols = b.data();
  std::iota(row, row + width + 1, 0);
  for (int64_t symbol : a) {
    if (width > 1000) TROUPE_RETURN_IF_ERROR(stop.Check());
    int64_t diagonal = row[0]++;
    for (int64_t j = 0; j < width; ++j) {
      const int64_t replaced = diagonal + (symbol == symbols[j] ? 0 : 1);
      diagonal = row[j + 1];
      row[j + 1] = std::min(replaced, std::min(row[j], diagonal) + 1);
    }
  }
  return row[width];
}

class EditDistanceKernel final : public Kernel {
 public:
  explicit EditDistanceKernel(KernelSetup& setup)
      : normalize_(setup.attrs.Bool("normalize")) {
    const DType dtype = setup.attrs.Type("T");
    if (dtype != DType::kString && dtype != DType::kBool)
      RequireNumber(setup, dtype);
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const SparseTensor guess,
                            SparseTensor::OfInputs(context, 0));
    TROUPE_ASSIGN_OR_RETURN(const SparseTensor truth,
                            SparseTensor::OfInputs(context, 3));
    if (guess.rank() != truth.rank() || truth.rank() < 2) {
      return InvalidArgument(
          "the hypothesis and the truth need one rank of two or more, but have "
          "shapes ",
          guess.shape, " and ", truth.shape);
    }
    Shape shape(truth.rank() - 1);
    for (size_t axis = 0; axis < shape.size(); ++axis)
      shape[axis] = std::max(guess.shape[axis], truth.shape[axis]);
    TROUPE_ASSIGN_OR_RETURN(Tensor * distances,
                            context.AllocateOutput(0, shape));
    SetZero(*distances);

    // The entries of the hypothesis come first, also within each group.
    TROUPE_ASSIGN_OR_RETURN(Tensor keys,
                            JoinRows(context, {guess.indices, truth.indices}));
    TROUPE_ASSIGN_OR_RETURN(
        keys, PickColumns(context, keys, FirstAxes(truth.rank() - 1)));
    TROUPE_ASSIGN_OR_RETURN(const Tensor places,
                            FlatIndices(context, keys, keys.dim(0), shape));
    TROUPE_ASSIGN_OR_RETURN(const EntryGroups groups,
                            EntryGroups::OfRows(context, keys));
    TROUPE_ASSIGN_OR_RETURN(Tensor symbols,
                            JoinRows(context, {guess.values, truth.values}));
    TROUPE_ASSIGN_OR_RETURN(symbols, SymbolsOf(context, symbols));
    TROUPE_ASSIGN_OR_RETURN(
        symbols, PickRows(context, symbols, groups.order.flat<int64_t>()));
    TROUPE_ASSIGN_OR_RETURN(Tensor row, IndexVector(context, truth.size() + 1));
    IndexSpan rest = symbols.flat<int64_t>();
    for (int64_t group = 0; group < groups.size(); ++group) {
      const IndexSpan entries = groups.entries(group);
      const size_t guessed =
          std::ranges::lower_bound(entries, guess.size()) - entries.begin();
      const size_t length = entries.size() - guessed;
      TROUPE_ASSIGN_OR_RETURN(
          const int64_t edits,
          Levenshtein(rest.first(guessed), rest.subspan(guessed, length),
                      row.data<int64_t>(), context.stop()));
      rest.remove_prefix(entries.size());
      distances->data<float>()[places.data<int64_t>()[entries[0]]] =
          static_cast<float>(edits) /
          (normalize_ ? static_cast<float>(length) : 1.0F);
    }
    return absl::OkStatus();
  }

 private:
  const bool normalize_;
};

}  // namespace

void AddEditDistanceKernel(KernelRegistry& kernels) {
  kernels.Add("EditDistance", KernelOf<EditDistanceKernel>());
}

}  // namespace troupe
