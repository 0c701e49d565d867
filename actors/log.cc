#include "actors/log.h"

#include <poll.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

// In the order of Log::Level.
constexpr std::array<absl::string_view, 5> kLevelNames = {
    "debug", "info", "warning", "error", "off"};
constexpr std::array kSpdlogLevels = {spdlog::level::debug, spdlog::level::info,
                                      spdlog::level::warn, spdlog::level::err};

// With its prefix, a line is then under PIPE_BUF. So it is written whole, and
// not mixed with those of other processes.
constexpr size_t kLongestMessage = 3800;

// How many bytes at the start of `text` are a character that could end a line
// or command a terminal.
size_t ControlBytes(absl::string_view text) {
  if (absl::ascii_iscntrl(text[0])) return 1;
  if (text >= "\u0080" && text < "\u00a0")
    return std::min<size_t>(text.size(), 2);
  return absl::StartsWith(text, "\u2028") || absl::StartsWith(text, "\u2029")
             ? 3
             : 0;
}

std::string OnOneLine(absl::string_view text) {
  std::string line;
  while (!text.empty()) {
    const bool is_within_character = (text[0] & 0xc0) == 0x80;
    if (line.size() >= kLongestMessage + (is_within_character ? 3 : 0))
      return line + "...";
    const size_t control = ControlBytes(text);
    if (control > 0) {
      line += absl::CHexEscape(text.substr(0, control));
    } else {
      line += text[0];
    }
    text.remove_prefix(std::max<size_t>(control, 1));
  }
  return line;
}

// Standard error, which it never waits for.
class ImpatientSink final : public spdlog::sinks::base_sink<std::mutex> {
 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    if (dropped_ > 0) {
      const std::string note = absl::StrCat(
          dropped_, " lines were dropped, because the log was not being read");
      if (TryToWrite({message.logger_name, spdlog::level::warn, note}))
        dropped_ = 0;
    }
    if (dropped_ > 0 || !TryToWrite(message)) ++dropped_;
  }

  void flush_() override {}

  bool TryToWrite(const spdlog::details::log_msg& message) {
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    pollfd room = {STDERR_FILENO, POLLOUT};
    return poll(&room, 1, 0) == 1 && room.revents == POLLOUT &&
           write(STDERR_FILENO, line.data(), line.size()) > 0;
  }

  int64_t dropped_ = 0;  // The base class's lock guards it.
};

}  // namespace

absl::StatusOr<Log> Log::Open(absl::string_view level) {
  const auto* const name = std::ranges::find(kLevelNames, level);
  if (name == kLevelNames.end()) {
    return InvalidArgument("there is no log level '", level,
                           "'; choose one of ",
                           absl::StrJoin(kLevelNames, ", "));
  }
  Log log;
  log.level_ = static_cast<Level>(name - kLevelNames.begin());
  if (log.level_ == kOff) return log;
  log.logger_ = std::make_shared<spdlog::logger>(
      "troupe", std::make_shared<ImpatientSink>());
  log.logger_->set_pattern("%Y-%m-%dT%H:%M:%S.%e%z %l %n: %v");
  log.logger_->set_level(kSpdlogLevels[log.level_]);
  return log;
}

Log Log::Named(const std::string& name) const {
  Log log = *this;
  if (logger_ != nullptr) log.logger_ = logger_->clone(name);
  return log;
}

void Log::Write(Level level, absl::string_view message) const {
  logger_->log(kSpdlogLevels[level], spdlog::string_view_t(OnOneLine(message)));
}

}  // namespace troupe
