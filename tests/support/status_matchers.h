#ifndef TROUPE_TESTS_SUPPORT_STATUS_MATCHERS_H_
#define TROUPE_TESTS_SUPPORT_STATUS_MATCHERS_H_

#include <gtest/gtest.h>

#include <string>

#include "runtime/core/status.h"

namespace troupe {

inline const absl::Status& StatusOf(const absl::Status& status) {
  return status;
}
template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// EXPECT_TRUE(FailsWith(result, absl::StatusCode::kNotFound, "some words"));
template <typename Result>
testing::AssertionResult FailsWith(const Result& result, absl::StatusCode code,
                                   const std::string& mention = "") {
  const absl::Status& status = StatusOf(result);
  if (status.code() == code &&
      status.message().find(mention) != absl::string_view::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "got " << status << "\nexpected "
                                     << code << " with '" << mention << "'";
}

}  // namespace troupe

#define EXPECT_OK(...) \
  EXPECT_EQ(::troupe::StatusOf(__VA_ARGS__), absl::OkStatus())
#define ASSERT_OK(...) \
  ASSERT_EQ(::troupe::StatusOf(__VA_ARGS__), absl::OkStatus())

#define ASSERT_OK_AND_ASSIGN(target, ...)                                     \
  ASSERT_OK_AND_ASSIGN_VIA(TROUPE_PASTE(troupe_result_, __COUNTER__), target, \
                           __VA_ARGS__)
#define ASSERT_OK_AND_ASSIGN_VIA(result, target, ...) \
  auto result = (__VA_ARGS__);                        \
  ASSERT_OK(result);                                  \
  target = *std::move(result)  // NOLINT(bugprone-macro-parentheses)

#endif  // TROUPE_TESTS_SUPPORT_STATUS_MATCHERS_H_
