#ifndef TROUPE_RUNTIME_KERNELS_TABLE_DENSE_TABLE_H_
#define TROUPE_RUNTIME_KERNELS_TABLE_DENSE_TABLE_H_

#include <string>
#include <utility>
#include <vector>

#include "runtime/core/shared_mutex.h"
#include "runtime/kernels/state/table.h"

namespace troupe {

// A mutable table by open addressing. What it exports, and what checkpoints
// hold, is its buckets: a matrix of keys and one of values, with a row for
// each. TensorFlow takes those as they are, so the hash, the order of probes
// and the rule of growth are part of the format.
//
// Two keys are set aside to mark the buckets that are empty, and those whose
// entry was removed. They are inputs of the table's node, so a table may be
// given its buckets before it knows them.
class DenseTable final : public Table {
 public:
  struct Options {
    static Options Of(const Attributes& attrs);
    absl::Status Check() const;

    DType key_dtype;
    DType value_dtype;
    Shape value_shape;
    int64_t first_buckets;
    float max_load;
  };

  DenseTable(std::string name, Options options)
      : Table(std::move(name)), options_(std::move(options)) {}

  // Must come before any op uses the table. Only the first marks count. A key
  // has their shape, which is that of a scalar or a vector. Without a value for
  // `removed`, nothing can be removed.
  absl::Status SetMarks(const Tensor& empty, const Tensor& removed);

  absl::StatusOr<int64_t> size() const override;
  absl::Status Find(KernelContext& context, const Tensor& keys,
                    const Tensor& fallback) const override;
  absl::Status Export(KernelContext& context) const override;
  absl::Status Import(const KernelContext& context, const Tensor& keys,
                      const Tensor& values) override;
  absl::Status Insert(const KernelContext& context, const Tensor& keys,
                      const Tensor& values) override;
  absl::Status Remove(const KernelContext& context,
                      const Tensor& keys) override;

  void Clear() override;
  std::vector<Tensor> Capture() override;
  absl::Status Install(std::vector<Tensor> parts,
                       Allocator& allocator) override;

 private:
  // Without values until the table is first written.
  struct Buckets {
    int64_t count() const { return keys.has_value() ? keys.dim(0) : 0; }

    Tensor keys;
    Tensor values;
    int64_t entries = 0;
  };

  absl::StatusOr<std::vector<Tensor>> HeldObjects() override;
  absl::Status CheckTypes(DType key_dtype, DType value_dtype) const;
  int64_t value_width() const { return NumElements(options_.value_shape); }

  // The shape of the values that go with `keys`.
  absl::StatusOr<Shape> CheckKeys(const Tensor& keys) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  bool IsMark(const Tensor& keys, int64_t row) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  absl::Status CountEntries(Buckets& buckets) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  // On the heap if `allocator` is null.
  absl::StatusOr<Buckets> EmptyBuckets(Allocator* allocator,
                                       int64_t count) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  // The bucket that has the key of `row`, or -1.
  int64_t BucketOf(const Tensor& keys, int64_t row) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  absl::Status Store(const Tensor& keys, const Tensor& values, int64_t row,
                     Buckets& buckets) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  // Also makes the buckets its own, if an export or a capture shares them.
  absl::Status MakeRoom(Allocator& allocator, int64_t entries)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Options options_;
  mutable SharedMutex mutex_;
  Tensor empty_ ABSL_GUARDED_BY(mutex_);
  Tensor removed_ ABSL_GUARDED_BY(mutex_);
  Buckets buckets_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_TABLE_DENSE_TABLE_H_
