#include "runtime/kernels/state/lookup_table.h"

#include <algorithm>
#include <mutex>

#include "runtime/device/string_memory.h"
#include "runtime/kernels/common/arguments.h"

namespace troupe {
namespace {

absl::string_view ElementBytes(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::kString)
    return tensor.data<std::string>()[index];
  const size_t size = ElementSize(tensor.dtype());
  return {tensor.raw() + index * size, size};
}

// Moves a row of `width` elements within a matrix, which needs no memory.
void MoveRow(Tensor& matrix, int64_t from_row, int64_t to_row, int64_t width) {
  if (matrix.dtype() == DType::kString) {
    std::string* strings = matrix.data<std::string>();
    std::swap_ranges(strings + from_row * width,
                     strings + (from_row + 1) * width,
                     strings + to_row * width);
    return;
  }
  const size_t row_bytes = width * ElementSize(matrix.dtype());
  CopyElements(matrix.dtype(), matrix.raw() + from_row * row_bytes,
               matrix.raw() + to_row * row_bytes, width);
}

}  // namespace

int64_t LookupTable::size() const {
  const std::shared_lock hold(mutex_);
  return std::ssize(rows_);
}

bool LookupTable::IsFilled() const {
  const std::shared_lock hold(mutex_);
  return is_filled_;
}

absl::Status LookupTable::Find(KernelContext& context, const Tensor& keys,
                               const Tensor& fallback) const {
  TROUPE_RETURN_IF_ERROR(CheckTypes(keys.dtype(), fallback.dtype()));
  const Shape shape = ShapeOfValues(keys.shape());
  if (fallback.shape() != shape)
    TROUPE_RETURN_IF_ERROR(
        ExpectShape(fallback, options_.value_shape, "the default value"));
  const bool fallback_per_key =
      options_.is_mutable && fallback.shape() == shape;
  TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, shape));
  const int64_t width = NumElements(options_.value_shape);

  const std::shared_lock hold(mutex_);
  if (!options_.is_mutable && !is_filled_) {
    return FailedPrecondition(
        "the table '", name(),
        "' is not initialized; run its initializer first");
  }
  // The tensor that has the value for key `i`, and its place there.
  const auto source = [&](int64_t i) {
    const auto found = rows_.find(ElementBytes(keys, i));
    return found == rows_.end()
               ? std::pair(&fallback, fallback_per_key ? i * width : 0)
               : std::pair(&values_, found->second * width);
  };
  if (output->dtype() == DType::kString) {
    return SetStrings(*output, [&](StringSetter set) {
      for (int64_t i = 0; i < keys.size(); ++i) {
        const auto [from, first] = source(i);
        for (int64_t j = 0; j < width; ++j)
          set(i * width + j, {from->data<std::string>()[first + j]});
      }
    });
  }
  const size_t size = ElementSize(output->dtype());
  context.device().ParallelFor(
      keys.size(), 50 + width, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          const auto [from, first] = source(i);
          CopyElements(output->dtype(), from->raw() + first * size,
                       output->raw() + i * width * size, width);
        }
      });
  return absl::OkStatus();
}

absl::Status LookupTable::Export(KernelContext& context) const {
  TROUPE_RETURN_IF_ERROR(
      CheckTypes(context.output_type(0), context.output_type(1)));
  const std::shared_lock hold(mutex_);
  if (!options_.is_mutable && !is_filled_)
    return Aborted("the table '", name(), "' is not initialized");
  const int64_t count = std::ssize(rows_);
  TROUPE_ASSIGN_OR_RETURN(Tensor * keys, context.AllocateOutput(0, {count}));
  TROUPE_ASSIGN_OR_RETURN(Tensor * values,
                          context.AllocateOutput(1, ShapeOfValues({count})));
  TROUPE_RETURN_IF_ERROR(CopyRange(keys_, 0, *keys, 0, keys->size()));
  return CopyRange(values_, 0, *values, 0, values->size());
}

absl::Status LookupTable::Import(const KernelContext& context,
                                 const Tensor& keys, const Tensor& values) {
  TROUPE_RETURN_IF_ERROR(CheckEntries(keys, values));
  LookupTable fresh(name(), options_);
  TROUPE_RETURN_IF_ERROR(fresh.Store(context, keys, values));
  const std::lock_guard hold(mutex_);
  if (!options_.is_mutable && is_filled_) {
    if (fresh.rows_.size() == rows_.size()) return absl::OkStatus();
    return FailedPrecondition("the table '", name(),
                              "' was already initialized with other entries");
  }
  rows_.swap(fresh.rows_);
  keys_ = std::move(fresh.keys_);
  values_ = std::move(fresh.values_);
  is_filled_ = true;
  return absl::OkStatus();
}

absl::Status LookupTable::Insert(const KernelContext& context,
                                 const Tensor& keys, const Tensor& values) {
  TROUPE_RETURN_IF_ERROR(CheckEntries(keys, values));
  TROUPE_RETURN_IF_ERROR(CheckMutable());
  const std::lock_guard hold(mutex_);
  return Store(context, keys, values);
}

absl::Status LookupTable::Remove(const Tensor& keys) {
  TROUPE_RETURN_IF_ERROR(CheckTypes(keys.dtype(), options_.value_dtype));
  TROUPE_RETURN_IF_ERROR(CheckMutable());
  const std::lock_guard hold(mutex_);
  for (int64_t i = 0; i < keys.size(); ++i) {
    const auto found = rows_.find(ElementBytes(keys, i));
    if (found == rows_.end()) continue;
    const int64_t hole = found->second;
    rows_.erase(found);
    const int64_t last = std::ssize(rows_);
    if (hole == last) continue;
    rows_.find(ElementBytes(keys_, last))->second = hole;
    MoveRow(keys_, last, hole, 1);
    MoveRow(values_, last, hole, NumElements(options_.value_shape));
  }
  return absl::OkStatus();
}

void LookupTable::Clear() {
  const std::lock_guard hold(mutex_);
  rows_.clear();
  keys_ = values_ = Tensor();
  is_filled_ = false;
}

absl::StatusOr<std::vector<Tensor>> LookupTable::HeldObjects() {
  const std::shared_lock hold(mutex_);
  if (!values_.has_value() || !CanOwnObjects(values_.dtype()))
    return std::vector<Tensor>();
  // A copy, since inserting changes the values in place.
  TROUPE_ASSIGN_OR_RETURN(Tensor values, values_.Clone());
  return std::vector{std::move(values)};
}

absl::Status LookupTable::CheckTypes(DType key_dtype, DType value_dtype) const {
  if (key_dtype == options_.key_dtype && value_dtype == options_.value_dtype)
    return absl::OkStatus();
  return InvalidArgument("the table '", name(), "' maps ", options_.key_dtype,
                         " to ", options_.value_dtype, ", not ", key_dtype,
                         " to ", value_dtype);
}

absl::Status LookupTable::CheckEntries(const Tensor& keys,
                                       const Tensor& values) const {
  TROUPE_RETURN_IF_ERROR(CheckTypes(keys.dtype(), values.dtype()));
  return ExpectShape(values, ShapeOfValues(keys.shape()), "values");
}

absl::Status LookupTable::CheckMutable() const {
  if (options_.is_mutable) return absl::OkStatus();
  return Unimplemented("the table '", name(),
                       "' cannot be changed; use a mutable table");
}

Shape LookupTable::ShapeOfValues(const Shape& keys) const {
  Shape shape = keys;
  for (const int64_t dim : options_.value_shape) shape.push_back(dim);
  return shape;
}

absl::Status LookupTable::MakeRoom(const KernelContext& context,
                                   int64_t count) {
  const int64_t used = std::ssize(rows_);
  if (used + count <= keys_.size()) return absl::OkStatus();
  const int64_t capacity = used + std::max(used, count);
  TROUPE_ASSIGN_OR_RETURN(Tensor keys,
                          context.Allocate(options_.key_dtype, {capacity}));
  TROUPE_ASSIGN_OR_RETURN(
      Tensor values,
      context.Allocate(options_.value_dtype, ShapeOfValues({capacity})));
  TROUPE_RETURN_IF_ERROR(CopyRange(keys_, 0, keys, 0, used));
  TROUPE_RETURN_IF_ERROR(CopyRange(values_, 0, values, 0,
                                   used * NumElements(options_.value_shape)));
  keys_ = std::move(keys);
  values_ = std::move(values);
  return absl::OkStatus();
}

absl::Status LookupTable::Store(const KernelContext& context,
                                const Tensor& keys, const Tensor& values) {
  TROUPE_RETURN_IF_ERROR(MakeRoom(context, keys.size()));
  const int64_t width = NumElements(options_.value_shape);
  for (int64_t i = 0; i < keys.size(); ++i) {
    const auto [entry, is_new] =
        rows_.try_emplace(ElementBytes(keys, i), std::ssize(rows_));
    const int64_t row = entry->second;
    if (!is_new && !options_.is_mutable &&
        ElementBytes(values, i) != ElementBytes(values_, row)) {
      return FailedPrecondition("entry ", i, " gives the table '", name(),
                                "' a second value for one key");
    }
    absl::Status status =
        CopyRange(values, i * width, values_, row * width, width);
    if (is_new && status.ok()) status = CopyRange(keys, i, keys_, row, 1);
    if (status.ok()) continue;
    if (is_new) rows_.erase(entry);
    return status;
  }
  return absl::OkStatus();
}

}  // namespace troupe
