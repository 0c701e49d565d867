// Statuses, buffers and arrays across the C boundary.
#ifndef TROUPE_CLIENT_C_STATUS_H_
#define TROUPE_CLIENT_C_STATUS_H_

#include <string>

#include "absl/types/span.h"
#include "runtime/core/status.h"
#include "tensorflow/c/c_api.h"

namespace google::protobuf {
class MessageLite;
}  // namespace google::protobuf

struct TSL_Status {
  absl::Status value;
  mutable std::string message;  // What TF_Message last returned.
};

namespace troupe::c {

// Stores `value`, and says whether it is OK.
inline bool Report(absl::Status value, TF_Status* status) {
  status->value = std::move(value);
  return status->value.ok();
}

// The value, or `fallback` after an error.
template <typename T>
T ValueOr(absl::StatusOr<T> result, TF_Status* status, T fallback = {}) {
  return Report(result.status(), status) ? *std::move(result) : fallback;
}

// For a function that is left out. Without a status, it tells standard error.
std::nullptr_t Refuse(const char* reason, TF_Status* status,
                      const char* function = __builtin_FUNCTION());

// A C array, which is empty if its count is negative.
template <typename T>
absl::Span<T> Array(T* items, int count) {
  return {items, static_cast<size_t>(count > 0 ? count : 0)};
}

template <typename Container>
int Count(const Container& items) {
  return static_cast<int>(items.size());
}

// Writes as many of `items` as fit, and returns how many there are.
template <typename Container, typename T>
int CopyOut(const Container& items, T* array, int capacity) {
  for (int i = 0; i < capacity && i < Count(items); ++i)
    array[i] = static_cast<T>(items[i]);
  return Count(items);
}

inline absl::string_view Bytes(const void* data, size_t length) {
  return {static_cast<const char*>(data), length};
}

// `what` names the kind of message, for the error.
absl::Status Parse(absl::string_view bytes, const char* what,
                   google::protobuf::MessageLite& message);
absl::Status Parse(const TF_Buffer* buffer, const char* what,
                   google::protobuf::MessageLite& message);

// INVALID_ARGUMENT unless the buffer is there and empty.
absl::Status CheckEmpty(const TF_Buffer* buffer);

// The same message always gives the same bytes.
absl::Status Serialize(const google::protobuf::MessageLite& message,
                       TF_Buffer* buffer);
absl::StatusOr<TF_Buffer*> NewBuffer(
    const google::protobuf::MessageLite& message);

}  // namespace troupe::c

#endif  // TROUPE_CLIENT_C_STATUS_H_
