#ifndef TROUPE_ACTORS_LOG_H_
#define TROUPE_ACTORS_LOG_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace spdlog {
class logger;  // NOLINT(readability-identifier-naming)
}  // namespace spdlog

namespace troupe {

// Writes lines for an operator to standard error, each with the time, the level
// and the name of whoever speaks. Only log.cc sees spdlog, and nothing is
// global: a log is a value, which is passed to those who need it.
//
// A message always stays on one line, whatever text of a user's it holds.
// Handlers must not block, so a line that standard error has no room for is
// dropped, and a later one says how many were. Thread-safe.
class Log {
 public:
  Log() = default;  // One that is off, and costs nothing.

  // `level` is "debug", "info", "warning", "error" or "off".
  static absl::StatusOr<Log> Open(absl::string_view level);

  // The same log for another speaker.
  Log Named(const std::string& name) const;

  // These join their arguments as absl::StrCat does.
  template <typename... Parts>
  void Debug(const Parts&... parts) const {
    if (level_ <= kDebug) Write(kDebug, absl::StrCat(parts...));
  }
  template <typename... Parts>
  void Info(const Parts&... parts) const {
    if (level_ <= kInfo) Write(kInfo, absl::StrCat(parts...));
  }
  template <typename... Parts>
  void Warning(const Parts&... parts) const {
    if (level_ <= kWarning) Write(kWarning, absl::StrCat(parts...));
  }
  template <typename... Parts>
  void Error(const Parts&... parts) const {
    if (level_ <= kError) Write(kError, absl::StrCat(parts...));
  }

 private:
  enum Level : uint8_t { kDebug, kInfo, kWarning, kError, kOff };

  void Write(Level level, absl::string_view message) const;

  Level level_ = kOff;
  std::shared_ptr<spdlog::logger> logger_;  // Null if it is off.
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_LOG_H_
