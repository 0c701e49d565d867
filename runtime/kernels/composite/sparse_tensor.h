// What the ops on sparse tensors share: reading one, and ordering, grouping and
// pairing its entries.
#ifndef TROUPE_RUNTIME_KERNELS_COMPOSITE_SPARSE_TENSOR_H_
#define TROUPE_RUNTIME_KERNELS_COMPOSITE_SPARSE_TENSOR_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "runtime/device/kernel.h"

namespace troupe {

using IndexSpan = absl::Span<const int64_t>;

// Its parts agree in size, and no dimension is negative. The dense shape may
// have more elements than can be counted.
struct SparseTensor {
  static absl::StatusOr<SparseTensor> Of(const KernelContext& context,
                                         const Tensor& indices,
                                         const Tensor& values,
                                         const Tensor& shape);
  // From the inputs `first`, `first + stride` and `first + 2 * stride`.
  static absl::StatusOr<SparseTensor> OfInputs(const KernelContext& context,
                                               int first, int stride = 1);

  int64_t size() const { return values.size(); }
  int rank() const { return static_cast<int>(shape.size()); }

  absl::Status CheckBounds() const;
  // Also checks that the indices rise strictly.
  absl::Status CheckBoundsAndOrder() const;

  // Sets the outputs `first`, `first + stride` and `first + 2 * stride`.
  absl::Status SetOutputs(KernelContext& context, int first = 0,
                          int stride = 1) const;

  Tensor indices;  // Of int64, with a row for each entry.
  Tensor values;
  Shape shape;
};

inline IndexSpan IndexAt(const Tensor& indices, int64_t entry) {
  return {indices.data<int64_t>() + entry * indices.dim(1),
          static_cast<size_t>(indices.dim(1))};
}

// Negative, zero or positive, as `a` comes before, with or after `b`.
int CompareIndices(IndexSpan a, IndexSpan b);

// The axes [0, count).
Shape FirstAxes(int count);

// A new tensor of those rows of `from`, with zeros for kNoRow.
absl::StatusOr<Tensor> PickRows(const KernelContext& context,
                                const Tensor& from, IndexSpan rows);

// A matrix of those columns of `indices`, with zeros for a negative one.
absl::StatusOr<Tensor> PickColumns(const KernelContext& context,
                                   const Tensor& indices, IndexSpan columns);

// The parts, of one type and one shape of rows, joined along their first axis.
// There must be at least one.
absl::StatusOr<Tensor> JoinRows(const KernelContext& context,
                                absl::Span<const Tensor> parts);

// Entries in rising order, as runs of equal ones. Within a run they keep the
// order that they had.
struct EntryGroups {
  using Comparison = absl::FunctionRef<int(int64_t, int64_t)>;
  static absl::StatusOr<EntryGroups> Of(const KernelContext& context,
                                        int64_t entries, Comparison compare);
  // By the rows of an int64 matrix.
  static absl::StatusOr<EntryGroups> OfRows(const KernelContext& context,
                                            const Tensor& keys);

  int64_t size() const { return firsts.size(); }
  IndexSpan entries(int64_t group) const;

  // All are int64 vectors.
  Tensor order;     // The entries.
  Tensor splits;    // Where each group starts in `order`, and the last ends.
  Tensor firsts;    // The first entry of each group.
  Tensor group_of;  // By entry.
};

// The union of two rising lists of indices. For each index in it, `first` and
// `second` have its row in that list, or kNoRow.
struct EntryPairs {
  static absl::StatusOr<EntryPairs> Of(const KernelContext& context,
                                       const Tensor& first_indices,
                                       const Tensor& second_indices);

  Tensor indices;
  Tensor first;
  Tensor second;
};

// One tensor for each place along the first axis, without that axis.
absl::StatusOr<std::vector<SparseTensor>> UnstackSparse(
    const KernelContext& context, const SparseTensor& batch);

// Tensors of one rank and type, as one with the leading axes `batch_shape`. Its
// other dimensions are the largest of theirs.
absl::StatusOr<SparseTensor> StackSparse(const KernelContext& context,
                                         absl::Span<const SparseTensor> parts,
                                         const Shape& batch_shape);

// Fail the setup unless `dtype` is a number that is real, or any number, or any
// type but variants and resources.
void RequireReal(KernelSetup& setup, DType dtype);
void RequireNumber(KernelSetup& setup, DType dtype);
void RequireElements(KernelSetup& setup, DType dtype);

// A kernel that needs no attributes, but one of those checks of its type
// attribute.
class TypedKernel final : public Kernel {
 public:
  using Function = absl::Status (*)(KernelContext&);
  using Requirement = void (*)(KernelSetup&, DType);

  TypedKernel(KernelSetup& setup, Function function, Requirement require,
              const char* attribute)
      : function_(function) {
    require(setup, setup.attrs.Type(attribute));
  }

  absl::Status Compute(KernelContext& context) override {
    return function_(context);
  }

 private:
  const Function function_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_COMPOSITE_SPARSE_TENSOR_H_
