#include "runtime/kernels/state/lookup_table.h"

#include <algorithm>

#include "runtime/device/string_memory.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/dispatch.h"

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

LookupTable::Options LookupTable::Options::Of(absl::string_view op,
                                              const Attributes& attrs) {
  return {attrs.Type("key_dtype"), attrs.Type("value_dtype"),
          attrs.Shape("value_shape").dims(),
          op.find("Mutable") != absl::string_view::npos};
}

absl::Status LookupTable::Options::Check() const {
  if (key_dtype != DType::kString && !IsInteger(key_dtype))
    return UnsupportedType(key_dtype);
  if (value_dtype == DType::kResource || ElementSize(value_dtype) == 0)
    return UnsupportedType(value_dtype);
  if (NumElements(value_shape) < 0)
    return InvalidArgument("value_shape must be fully known");
  return absl::OkStatus();
}

absl::StatusOr<int64_t> LookupTable::size() const {
  const ReaderGuard hold(mutex_);
  TROUPE_RETURN_IF_ERROR(CheckPresent());
  return std::ssize(rows_);
}

bool LookupTable::IsFilled() const {
  const ReaderGuard hold(mutex_);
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

  const ReaderGuard hold(mutex_);
  TROUPE_RETURN_IF_ERROR(CheckPresent());
  if (!options_.is_mutable && !is_filled_) {
    return FailedPrecondition(
        "the table '", name(),
        "' is not initialized; run its initializer first");
  }
  // The tensor that has the value for key `i`, and its place there.
  const auto source = [&](int64_t i) {
    mutex_.AssertReaderHeld();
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
  const ReaderGuard hold(mutex_);
  TROUPE_RETURN_IF_ERROR(CheckPresent());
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
  fresh.mutex_.AssertHeld();  // No other thread knows it.
  TROUPE_RETURN_IF_ERROR(
      fresh.Store(context.device().allocator(), keys, values));
  return TakeEntriesOf(fresh);
}

std::vector<Tensor> LookupTable::Capture() {
  const ReaderGuard hold(mutex_);
  if (is_vacated_ || (!options_.is_mutable && !is_filled_)) return {};
  const int64_t count = std::ssize(rows_);
  if (count > 0) return {keys_.Rows(0, count), values_.Rows(0, count)};
  absl::StatusOr<Tensor> values =
      Tensor::Allocate(options_.value_dtype, ShapeOfValues({0}));
  if (!values.ok()) return {};  // Its rank is so high that it can hold none.
  return {Tensor::Allocate(options_.key_dtype, {0}).value(), *values};
}

void LookupTable::Vacate(int64_t bytes) {
  const LockGuard hold(mutex_);
  if (!options_.is_mutable || rows_.empty() || !keys_.IsSoleOwner() ||
      BytesWithCharacters(keys_) + BytesWithCharacters(values_) < bytes)
    return;
  rows_ = {};
  keys_ = values_ = Tensor();
  is_vacated_ = true;
}

absl::Status LookupTable::Install(std::vector<Tensor> parts,
                                  Allocator& allocator) {
  if (parts.size() != 2)
    return InvalidArgument("a table has keys and values, not ", parts.size(),
                           " tensors");
  const Tensor& keys = parts[0];
  TROUPE_RETURN_IF_ERROR(CheckEntries(keys, parts[1]));
  LookupTable fresh(name(), options_);
  fresh.mutex_.AssertHeld();  // No other thread knows it.
  fresh.rows_.reserve(keys.size());
  for (int64_t i = 0; i < keys.size(); ++i)
    fresh.rows_.try_emplace(ElementBytes(keys, i), i);
  if (std::ssize(fresh.rows_) < keys.size()) {
    fresh.rows_.clear();
    TROUPE_RETURN_IF_ERROR(fresh.Store(allocator, keys, parts[1]));
  } else {
    TROUPE_ASSIGN_OR_RETURN(fresh.keys_, keys.Reshaped({keys.size()}));
    TROUPE_ASSIGN_OR_RETURN(fresh.values_,
                            parts[1].Reshaped(ShapeOfValues({keys.size()})));
  }
  return TakeEntriesOf(fresh);
}

absl::Status LookupTable::TakeEntriesOf(LookupTable& fresh) {
  const LockGuard hold(mutex_);
  if (!options_.is_mutable && is_filled_) {
    if (fresh.rows_.size() == rows_.size()) return absl::OkStatus();
    return FailedPrecondition("the table '", name(),
                              "' was already initialized with other entries");
  }
  rows_.swap(fresh.rows_);
  keys_ = std::move(fresh.keys_);
  values_ = std::move(fresh.values_);
  is_filled_ = true;
  is_vacated_ = false;
  return absl::OkStatus();
}

absl::Status LookupTable::Insert(const KernelContext& context,
                                 const Tensor& keys, const Tensor& values) {
  TROUPE_RETURN_IF_ERROR(CheckEntries(keys, values));
  TROUPE_RETURN_IF_ERROR(CheckMutable());
  const LockGuard hold(mutex_);
  TROUPE_RETURN_IF_ERROR(CheckPresent());
  return Store(context.device().allocator(), keys, values);
}

absl::Status LookupTable::Remove(const KernelContext& context,
                                 const Tensor& keys) {
  TROUPE_RETURN_IF_ERROR(CheckTypes(keys.dtype(), options_.value_dtype));
  TROUPE_RETURN_IF_ERROR(CheckMutable());
  const LockGuard hold(mutex_);
  TROUPE_RETURN_IF_ERROR(CheckPresent());
  TROUPE_RETURN_IF_ERROR(MakeRoom(context.device().allocator(), 0));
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
  const LockGuard hold(mutex_);
  rows_.clear();
  keys_ = values_ = Tensor();
  is_filled_ = is_vacated_ = false;
}

absl::StatusOr<std::vector<Tensor>> LookupTable::HeldObjects() {
  const ReaderGuard hold(mutex_);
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

absl::Status LookupTable::CheckPresent() const {
  if (!is_vacated_) return absl::OkStatus();
  return FailedPrecondition("the table '", name(),
                            "' is being restored, or that was cut short; use "
                            "it when a restore has ended");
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

absl::Status LookupTable::MakeRoom(Allocator& allocator, int64_t count) {
  const int64_t used = std::ssize(rows_);
  const int64_t room = keys_.has_value() ? keys_.size() : 0;
  const bool fits = used + count <= room;
  if (fits && (room == 0 || (keys_.IsSoleOwner() && values_.IsSoleOwner())))
    return absl::OkStatus();
  const int64_t capacity = fits ? room : used + std::max(used, count);
  TROUPE_ASSIGN_OR_RETURN(Tensor keys,
                          allocator.Allocate(options_.key_dtype, {capacity}));
  TROUPE_ASSIGN_OR_RETURN(
      Tensor values,
      allocator.Allocate(options_.value_dtype, ShapeOfValues({capacity})));
  TROUPE_RETURN_IF_ERROR(CopyRange(keys_, 0, keys, 0, used));
  TROUPE_RETURN_IF_ERROR(CopyRange(values_, 0, values, 0,
                                   used * NumElements(options_.value_shape)));
  keys_ = std::move(keys);
  values_ = std::move(values);
  return absl::OkStatus();
}

absl::Status LookupTable::Store(Allocator& allocator, const Tensor& keys,
                                const Tensor& values) {
  TROUPE_RETURN_IF_ERROR(MakeRoom(allocator, keys.size()));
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
