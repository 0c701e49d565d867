// Making and passing on errors. The makers join their arguments, which may be
// strings, numbers, types and shapes:
//
//   return InvalidArgument("cannot add ", a.shape(), " and ", b.shape());
#ifndef TROUPE_RUNTIME_CORE_STATUS_H_
#define TROUPE_RUNTIME_CORE_STATUS_H_

#include <initializer_list>
#include <string>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "runtime/core/dtype.h"
#include "runtime/core/shape.h"

namespace troupe {
namespace internal {

template <typename T>
std::string ErrorPiece(const T& value) {
  if constexpr (std::is_same_v<T, DType>) {
    return DTypeName(value);
  } else if constexpr (std::is_same_v<T, PartialShape>) {
    return value.ToString();
  } else if constexpr (std::is_convertible_v<T, absl::Span<const int64_t>>) {
    return ShapeText(value);
  } else {
    return absl::StrCat(value);
  }
}

absl::Status JoinError(absl::StatusCode code,
                       std::initializer_list<std::string> pieces);

// Taking string literals as pointers keeps the instantiations few.
template <typename T>
using ErrorArgument =
    std::conditional_t<std::is_array_v<T>, const char*, const T&>;

template <typename... Args>
[[gnu::cold, gnu::noinline]] absl::Status MakeError(absl::StatusCode code,
                                                    Args... args) {
  return JoinError(code, {ErrorPiece(args)...});
}

}  // namespace internal

#define TROUPE_DEFINE_ERROR_MAKER(Code)                           \
  template <typename... Args>                                     \
  absl::Status Code(const Args&... args) {                        \
    return internal::MakeError<internal::ErrorArgument<Args>...>( \
        absl::StatusCode::k##Code, args...);                      \
  }
TROUPE_DEFINE_ERROR_MAKER(Aborted)
TROUPE_DEFINE_ERROR_MAKER(AlreadyExists)
TROUPE_DEFINE_ERROR_MAKER(Cancelled)
TROUPE_DEFINE_ERROR_MAKER(DataLoss)
TROUPE_DEFINE_ERROR_MAKER(DeadlineExceeded)
TROUPE_DEFINE_ERROR_MAKER(FailedPrecondition)
TROUPE_DEFINE_ERROR_MAKER(Internal)
TROUPE_DEFINE_ERROR_MAKER(InvalidArgument)
TROUPE_DEFINE_ERROR_MAKER(NotFound)
TROUPE_DEFINE_ERROR_MAKER(OutOfRange)
TROUPE_DEFINE_ERROR_MAKER(PermissionDenied)
TROUPE_DEFINE_ERROR_MAKER(ResourceExhausted)
TROUPE_DEFINE_ERROR_MAKER(Unauthenticated)
TROUPE_DEFINE_ERROR_MAKER(Unavailable)
TROUPE_DEFINE_ERROR_MAKER(Unimplemented)
#undef TROUPE_DEFINE_ERROR_MAKER

// `status` with "context: " before its message. OK stays OK.
absl::Status Annotate(const absl::Status& status, absl::string_view context);

}  // namespace troupe

#define TROUPE_RETURN_IF_ERROR(expression)                              \
  do {                                                                  \
    if (absl::Status troupe_status = (expression); !troupe_status.ok()) \
        [[unlikely]]                                                    \
      return troupe_status;                                             \
  } while (false)

// TROUPE_ASSIGN_OR_RETURN(Tensor* sum, context.AllocateOutput(0, shape));
#define TROUPE_ASSIGN_OR_RETURN(target, ...)                             \
  TROUPE_ASSIGN_OR_RETURN_VIA(TROUPE_PASTE(troupe_result_, __COUNTER__), \
                              target, __VA_ARGS__)
#define TROUPE_ASSIGN_OR_RETURN_VIA(result, target, ...) \
  auto result = (__VA_ARGS__);                           \
  if (!(result).ok()) [[unlikely]]                       \
    return std::move(result).status();                   \
  target = *std::move(result)  // NOLINT(bugprone-macro-parentheses)
#define TROUPE_PASTE(a, b) TROUPE_PASTE_EXPANDED(a, b)
#define TROUPE_PASTE_EXPANDED(a, b) a##b

#endif  // TROUPE_RUNTIME_CORE_STATUS_H_
