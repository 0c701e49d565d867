#ifndef TROUPE_RUNTIME_KERNELS_STATE_LOOKUP_TABLE_H_
#define TROUPE_RUNTIME_KERNELS_STATE_LOOKUP_TABLE_H_

#include <string>

#include "absl/container/flat_hash_map.h"
#include "runtime/core/shared_mutex.h"
#include "runtime/kernels/state/table.h"

namespace troupe {

// A map from integers or strings to values of one dtype and shape. Keys come in
// tensors of any shape; values then have that shape followed by their own.
class LookupTable final : public Table {
 public:
  static constexpr char kKind[] = "plain lookup table";

  struct Options {
    // Those of the tables that a node of `op` makes.
    static Options Of(absl::string_view op, const Attributes& attrs);
    absl::Status Check() const;

    DType key_dtype;
    DType value_dtype;
    Shape value_shape;
    bool is_mutable;  // If not, the table is filled once, before any look-up.
  };

  LookupTable(std::string name, Options options)
      : Table(std::move(name)), options_(std::move(options)) {}

  const Options& options() const { return options_; }
  absl::StatusOr<int64_t> size() const override;
  absl::Status Find(KernelContext& context, const Tensor& keys,
                    const Tensor& fallback) const override;
  absl::Status Export(KernelContext& context) const override;
  // Replaces what a mutable table holds. Filling any other a second time does
  // nothing, or is FAILED_PRECONDITION if the number of entries differs.
  absl::Status Import(const KernelContext& context, const Tensor& keys,
                      const Tensor& values) override;
  absl::Status Insert(const KernelContext& context, const Tensor& keys,
                      const Tensor& values) override;
  absl::Status Remove(const KernelContext& context,
                      const Tensor& keys) override;

  bool IsFilled() const;
  void Clear() override;
  std::vector<Tensor> Capture() override;
  void Vacate(int64_t bytes) override;
  // As Import, but without a copy.
  absl::Status Install(std::vector<Tensor> parts,
                       Allocator& allocator) override;

 private:
  absl::StatusOr<std::vector<Tensor>> HeldObjects() override;
  absl::Status CheckTypes(DType key_dtype, DType value_dtype) const;
  absl::Status CheckEntries(const Tensor& keys, const Tensor& values) const;
  absl::Status CheckMutable() const;
  Shape ShapeOfValues(const Shape& keys) const;

  absl::Status TakeEntriesOf(LookupTable& fresh)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(fresh.mutex_);

  absl::Status CheckPresent() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  // Also makes the rows its own, if a capture shares them.
  absl::Status MakeRoom(Allocator& allocator, int64_t count)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Store(Allocator& allocator, const Tensor& keys,
                     const Tensor& values)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Options options_;
  mutable SharedMutex mutex_;
  // By the key's bytes.
  absl::flat_hash_map<std::string, int64_t> rows_ ABSL_GUARDED_BY(mutex_);
  // The first rows_.size() rows of these two are in use.
  Tensor keys_ ABSL_GUARDED_BY(mutex_);
  Tensor values_ ABSL_GUARDED_BY(mutex_);
  bool is_filled_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_vacated_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_STATE_LOOKUP_TABLE_H_
