#include "runtime/kernels/table/dense_table.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/device/string_memory.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/state/handle.h"
#include "runtime/kernels/table/table_kernels.h"
#include "runtime/kernels/text/hashes.h"

namespace troupe {
namespace {

constexpr int64_t kMostBuckets = int64_t{1} << 48;

bool IsPowerOfTwo(int64_t count) {
  return count > 0 && std::has_single_bit(static_cast<uint64_t>(count));
}

// One key among the rows of a tensor.
struct Key {
  uint64_t HashOfElement(int64_t index) const {
    if (tensor.dtype() == DType::kString)
      return MurmurHash64A(tensor.data<std::string>()[index]);
    return tensor.dtype() == DType::kInt32 ? tensor.data<int32_t>()[index]
                                           : tensor.data<int64_t>()[index];
  }

  uint64_t Hash() const {
    if (width == 1) return HashOfElement(row);
    uint64_t hash = 0;
    for (int64_t i = row * width; i < (row + 1) * width; ++i)
      hash ^=
          HashOfElement(i) + 0x9e3779b97f4a7800 + (hash << 10) + (hash >> 4);
    return hash;
  }

  bool IsAt(const Tensor& other, int64_t other_row = 0) const {
    if (!other.has_value()) return false;
    if (tensor.dtype() == DType::kString) {
      const std::string* mine = tensor.data<std::string>() + row * width;
      return std::equal(mine, mine + width,
                        other.data<std::string>() + other_row * width);
    }
    const int64_t bytes = width * (tensor.dtype() == DType::kInt32 ? 4 : 8);
    return std::memcmp(tensor.raw() + row * bytes,
                       other.raw() + other_row * bytes, bytes) == 0;
  }

  // The first bucket on this key's path that has it or one of two marks, or -1.
  // Steps of 1, 2, 3 and so on visit each of a power of two of buckets once.
  int64_t Probe(const Tensor& buckets, const Tensor& mark,
                const Tensor& other_mark) const {
    const int64_t count = buckets.dim(0);
    uint64_t place = Hash();
    for (int64_t step = 1; step <= count; place += step++) {
      const Key held = {buckets, static_cast<int64_t>(place & (count - 1)),
                        width};
      if (IsAt(buckets, held.row) || held.IsAt(mark) || held.IsAt(other_mark))
        return held.row;
    }
    return -1;
  }

  const Tensor& tensor;
  int64_t row;
  int64_t width;
};

class DenseTableHandle final : public Kernel {
 public:
  explicit DenseTableHandle(KernelSetup& setup)
      : name_(setup.name), options_(DenseTable::Options::Of(setup.attrs)) {
    setup.Fail(options_.Check());
    if (setup.status.ok() && !setup.op.starts_with("Anonymous"))
      handle_ = SharedHandle<DenseTable>(setup, options_);
  }

  absl::Status Compute(KernelContext& context) override {
    Tensor handle = handle_.has_value()
                        ? handle_
                        : Tensor::Scalar<ResourcePtr>(
                              std::make_shared<DenseTable>(name_, options_));
    TROUPE_RETURN_IF_ERROR(
        static_cast<DenseTable*>(ResourceOf(handle))
            ->SetMarks(context.input(0),
                       context.num_inputs() > 1 ? context.input(1) : Tensor()));
    context.SetOutput(0, std::move(handle));
    return absl::OkStatus();
  }

 private:
  const std::string name_;
  const DenseTable::Options options_;
  Tensor handle_;  // No value if each call makes a new table.
};

}  // namespace

DenseTable::Options DenseTable::Options::Of(const Attributes& attrs) {
  return {attrs.Type("key_dtype"), attrs.Type("value_dtype"),
          attrs.Shape("value_shape").dims(), attrs.Int("initial_num_buckets"),
          attrs.Float("max_load_factor")};
}

absl::Status DenseTable::Options::Check() const {
  if (key_dtype != DType::kString && key_dtype != DType::kInt32 &&
      key_dtype != DType::kInt64)
    return UnsupportedType(key_dtype);
  if (ElementSize(value_dtype) == 0) return UnsupportedType(value_dtype);
  if (value_shape.size() > 1 || NumElements(value_shape) < 0)
    return InvalidArgument(
        "value_shape must be that of a scalar or of a vector of known length, "
        "not ",
        value_shape);
  if (first_buckets < 4 || !IsPowerOfTwo(first_buckets))
    return InvalidArgument(
        "initial_num_buckets must be a power of two from 4 on, not ",
        first_buckets);
  if (!(max_load > 0 && max_load < 1))
    return InvalidArgument("max_load_factor must be between 0 and 1, not ",
                           max_load);
  return absl::OkStatus();
}

absl::Status DenseTable::SetMarks(const Tensor& empty, const Tensor& removed) {
  if (const ReaderGuard hold(mutex_); empty_.has_value())
    return absl::OkStatus();
  TROUPE_RETURN_IF_ERROR(CheckTypes(empty.dtype(), options_.value_dtype));
  if (empty.rank() > 1 || empty.size() == 0)
    return InvalidArgument(
        "empty_key must be a scalar or a vector with elements, but has shape ",
        empty.shape());
  Tensor own_removed;
  if (removed.has_value()) {
    TROUPE_RETURN_IF_ERROR(CheckTypes(removed.dtype(), options_.value_dtype));
    TROUPE_RETURN_IF_ERROR(ExpectShape(removed, empty.shape(), "deleted_key"));
    if (Key{empty, 0, empty.size()}.IsAt(removed))
      return InvalidArgument("empty_key and deleted_key must differ");
    TROUPE_ASSIGN_OR_RETURN(own_removed, removed.Clone());
  }
  const LockGuard hold(mutex_);
  if (empty_.has_value()) return absl::OkStatus();
  TROUPE_ASSIGN_OR_RETURN(empty_, empty.Clone());
  removed_ = std::move(own_removed);
  absl::Status status = CountEntries(buckets_);
  if (!status.ok()) empty_.Reset();
  return status;
}

absl::StatusOr<int64_t> DenseTable::size() const {
  const ReaderGuard hold(mutex_);
  return buckets_.entries;
}

absl::Status DenseTable::Find(KernelContext& context, const Tensor& keys,
                              const Tensor& fallback) const {
  TROUPE_RETURN_IF_ERROR(CheckTypes(keys.dtype(), fallback.dtype()));
  const ReaderGuard hold(mutex_);
  TROUPE_ASSIGN_OR_RETURN(const Shape shape, CheckKeys(keys));
  // Of a default for each key, TensorFlow's dense table uses only the first.
  if (fallback.shape() != shape)
    TROUPE_RETURN_IF_ERROR(
        ExpectShape(fallback, options_.value_shape, "the default value"));
  TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, shape));
  const int64_t width = value_width();
  for (int64_t row = 0; row < keys.size() / empty_.size(); ++row) {
    const int64_t bucket = BucketOf(keys, row);
    TROUPE_RETURN_IF_ERROR(CopyRange(bucket < 0 ? fallback : buckets_.values,
                                     std::max<int64_t>(bucket, 0) * width,
                                     *output, row * width, width));
  }
  return absl::OkStatus();
}

absl::Status DenseTable::Export(KernelContext& context) const {
  TROUPE_RETURN_IF_ERROR(
      CheckTypes(context.output_type(0), context.output_type(1)));
  const ReaderGuard hold(mutex_);
  Buckets buckets = buckets_;
  if (buckets.count() == 0) {
    TROUPE_ASSIGN_OR_RETURN(buckets, EmptyBuckets(&context.device().allocator(),
                                                  options_.first_buckets));
  }
  context.SetOutput(0, std::move(buckets.keys));
  context.SetOutput(1, std::move(buckets.values));
  return absl::OkStatus();
}

absl::Status DenseTable::Import(const KernelContext& context,
                                const Tensor& keys, const Tensor& values) {
  Allocator& allocator = context.device().allocator();
  TROUPE_ASSIGN_OR_RETURN(const Tensor own_keys, allocator.Copy(keys));
  TROUPE_ASSIGN_OR_RETURN(const Tensor own_values, allocator.Copy(values));
  return Install({own_keys, own_values}, allocator);
}

absl::Status DenseTable::Insert(const KernelContext& context,
                                const Tensor& keys, const Tensor& values) {
  TROUPE_RETURN_IF_ERROR(CheckTypes(keys.dtype(), values.dtype()));
  const LockGuard hold(mutex_);
  TROUPE_ASSIGN_OR_RETURN(const Shape shape, CheckKeys(keys));
  TROUPE_RETURN_IF_ERROR(ExpectShape(values, shape, "values"));
  const int64_t rows = keys.size() / empty_.size();
  // As if each key were new.
  TROUPE_RETURN_IF_ERROR(
      MakeRoom(context.device().allocator(), buckets_.entries + rows));
  for (int64_t row = 0; row < rows; ++row)
    TROUPE_RETURN_IF_ERROR(Store(keys, values, row, buckets_));
  return absl::OkStatus();
}

absl::Status DenseTable::Remove(const KernelContext& context,
                                const Tensor& keys) {
  TROUPE_RETURN_IF_ERROR(CheckTypes(keys.dtype(), options_.value_dtype));
  const LockGuard hold(mutex_);
  TROUPE_RETURN_IF_ERROR(CheckKeys(keys).status());
  if (!removed_.has_value())
    return FailedPrecondition("the table '", name(), "' has no deleted_key");
  TROUPE_RETURN_IF_ERROR(MakeRoom(context.device().allocator(), 0));
  const int64_t width = empty_.size();
  for (int64_t row = 0; row < keys.size() / width; ++row) {
    const int64_t bucket = BucketOf(keys, row);
    if (bucket < 0) continue;
    TROUPE_RETURN_IF_ERROR(
        CopyRange(removed_, 0, buckets_.keys, bucket * width, width));
    --buckets_.entries;
  }
  return absl::OkStatus();
}

void DenseTable::Clear() {
  const LockGuard hold(mutex_);
  buckets_ = {};
}

std::vector<Tensor> DenseTable::Capture() {
  const ReaderGuard hold(mutex_);
  if (buckets_.count() > 0) return {buckets_.keys, buckets_.values};
  if (!empty_.has_value()) return {};
  const absl::StatusOr<Buckets> buckets =
      EmptyBuckets(nullptr, options_.first_buckets);
  if (!buckets.ok()) return {};
  return {buckets->keys, buckets->values};
}

absl::Status DenseTable::Install(std::vector<Tensor> parts,
                                 Allocator& /*allocator*/) {
  if (parts.size() != 2)
    return InvalidArgument("a table has keys and values, not ", parts.size(),
                           " tensors");
  Buckets buckets = {std::move(parts[0]), std::move(parts[1])};
  TROUPE_RETURN_IF_ERROR(
      CheckTypes(buckets.keys.dtype(), buckets.values.dtype()));
  if (buckets.keys.rank() != 2 || buckets.keys.dim(1) == 0 ||
      !IsPowerOfTwo(buckets.count()))
    return InvalidArgument(
        "the keys of the dense table '", name(),
        "' must be a matrix with a power of two of rows, as it exports them, "
        "but have shape ",
        buckets.keys.shape());
  TROUPE_RETURN_IF_ERROR(
      ExpectShape(buckets.values, {buckets.count(), value_width()}, "values"));
  const LockGuard hold(mutex_);
  if (empty_.has_value()) TROUPE_RETURN_IF_ERROR(CountEntries(buckets));
  buckets_ = std::move(buckets);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Tensor>> DenseTable::HeldObjects() {
  const ReaderGuard hold(mutex_);
  if (!CanOwnObjects(options_.value_dtype)) return std::vector<Tensor>();
  return std::vector{buckets_.values};
}

absl::Status DenseTable::CheckTypes(DType key_dtype, DType value_dtype) const {
  if (key_dtype == options_.key_dtype && value_dtype == options_.value_dtype)
    return absl::OkStatus();
  return InvalidArgument("the table '", name(), "' maps ", options_.key_dtype,
                         " to ", options_.value_dtype, ", not ", key_dtype,
                         " to ", value_dtype);
}

absl::StatusOr<Shape> DenseTable::CheckKeys(const Tensor& keys) const {
  const int64_t rows = keys.rank() == 0 ? 1 : keys.dim(0);
  if (keys.rank() < empty_.rank() ||
      (empty_.rank() == 1 && keys.shape().back() != empty_.size()) ||
      keys.size() != NumElements({rows, empty_.size()}))
    return InvalidArgument("the table '", name(), "' takes a list of keys of ",
                           "shape ", empty_.shape(), ", but got shape ",
                           keys.shape());
  for (int64_t row = 0; row < rows; ++row) {
    if (IsMark(keys, row))
      return InvalidArgument("key ", row, " is the empty_key or the ",
                             "deleted_key of the table '", name(),
                             "', which no entry may have");
  }
  Shape shape(keys.shape().begin(), keys.shape().end() - empty_.rank());
  for (const int64_t dim : options_.value_shape) shape.push_back(dim);
  return shape;
}

bool DenseTable::IsMark(const Tensor& keys, int64_t row) const {
  const Key key = {keys, row, empty_.size()};
  return key.IsAt(empty_) || key.IsAt(removed_);
}

absl::Status DenseTable::CountEntries(Buckets& buckets) const {
  if (buckets.count() > 0 && buckets.keys.dim(1) != empty_.size())
    return InvalidArgument("the table '", name(), "' has keys of shape ",
                           empty_.shape(), ", but was given buckets of shape ",
                           buckets.keys.shape());
  buckets.entries = 0;
  for (int64_t row = 0; row < buckets.count(); ++row)
    buckets.entries += IsMark(buckets.keys, row) ? 0 : 1;
  return absl::OkStatus();
}

absl::StatusOr<DenseTable::Buckets> DenseTable::EmptyBuckets(
    Allocator* allocator, int64_t count) const {
  const auto allocate = [&](DType dtype, int64_t width) {
    return allocator != nullptr ? allocator->Allocate(dtype, {count, width})
                                : Tensor::Allocate(dtype, {count, width});
  };
  const int64_t width = empty_.size();
  Buckets buckets;
  TROUPE_ASSIGN_OR_RETURN(buckets.keys, allocate(options_.key_dtype, width));
  TROUPE_ASSIGN_OR_RETURN(buckets.values,
                          allocate(options_.value_dtype, value_width()));
  SetZero(buckets.values);
  TROUPE_RETURN_IF_ERROR(CopyRange(empty_, 0, buckets.keys, 0, width));
  for (int64_t done = width; done < buckets.keys.size(); done *= 2)
    TROUPE_RETURN_IF_ERROR(
        CopyRange(buckets.keys, 0, buckets.keys, done, done));
  return buckets;
}

int64_t DenseTable::BucketOf(const Tensor& keys, int64_t row) const {
  if (buckets_.count() == 0) return -1;
  const Key key = {keys, row, empty_.size()};
  const int64_t bucket = key.Probe(buckets_.keys, empty_, Tensor());
  return bucket >= 0 && key.IsAt(buckets_.keys, bucket) ? bucket : -1;
}

// As in TensorFlow, a key takes the first removed bucket on its path without
// looking further for an older entry, which it then hides.
absl::Status DenseTable::Store(const Tensor& keys, const Tensor& values,
                               int64_t row, Buckets& buckets) const {
  const Key key = {keys, row, empty_.size()};
  const int64_t bucket = key.Probe(buckets.keys, empty_, removed_);
  if (bucket < 0) return Internal("the table '", name(), "' has no room");
  const int64_t width = value_width();
  TROUPE_RETURN_IF_ERROR(
      CopyRange(values, row * width, buckets.values, bucket * width, width));
  if (key.IsAt(buckets.keys, bucket)) return absl::OkStatus();
  TROUPE_RETURN_IF_ERROR(CopyRange(keys, row * key.width, buckets.keys,
                                   bucket * key.width, key.width));
  ++buckets.entries;
  return absl::OkStatus();
}

absl::Status DenseTable::MakeRoom(Allocator& allocator, int64_t entries) {
  int64_t count =
      buckets_.count() > 0 ? buckets_.count() : options_.first_buckets;
  const auto wanted = static_cast<float>(entries);
  while (wanted > static_cast<float>(count) * options_.max_load &&
         count < kMostBuckets)
    count *= 2;
  if (count == buckets_.count()) {
    for (Tensor* part : {&buckets_.keys, &buckets_.values}) {
      if (part->IsSoleOwner() && !HasUncountedStrings(*part)) continue;
      TROUPE_ASSIGN_OR_RETURN(*part, allocator.Copy(*part));
    }
    return absl::OkStatus();
  }
  TROUPE_ASSIGN_OR_RETURN(Buckets larger, EmptyBuckets(&allocator, count));
  for (int64_t row = 0; row < buckets_.count(); ++row) {
    if (!IsMark(buckets_.keys, row))
      TROUPE_RETURN_IF_ERROR(
          Store(buckets_.keys, buckets_.values, row, larger));
  }
  buckets_ = std::move(larger);
  return absl::OkStatus();
}

void AddDenseTableKernels(KernelRegistry& kernels) {
  for (const char* op : {"MutableDenseHashTable", "MutableDenseHashTableV2",
                         "AnonymousMutableDenseHashTable"})
    kernels.Add(op, KernelOf<DenseTableHandle>());
}

}  // namespace troupe
