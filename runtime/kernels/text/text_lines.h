#ifndef TROUPE_RUNTIME_KERNELS_TEXT_TEXT_LINES_H_
#define TROUPE_RUNTIME_KERNELS_TEXT_TEXT_LINES_H_

#include <algorithm>
#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace troupe {

// Removes what comes before the first `delimiter` from `text`, and returns it.
inline absl::string_view TakeUntil(absl::string_view& text, char delimiter) {
  const absl::string_view head = text.substr(0, text.find(delimiter));
  text.remove_prefix(std::min(head.size() + 1, text.size()));
  return head;
}

// The lines of a vocabulary file, as TensorFlow reads them: it drops every
// carriage return, wherever it stands. The text must outlive this.
class TextLines {
 public:
  explicit TextLines(absl::string_view text) : rest_(text) {
    while (!rest_.empty() && rest_.back() == '\r') rest_.remove_suffix(1);
    if (!rest_.empty())
      count_ = 1 + std::count(rest_.begin(), rest_.end() - 1, '\n');
  }

  int64_t count() const { return count_; }  // Of all, read or not.

  std::string Next() {
    std::string line(TakeUntil(rest_, '\n'));
    std::erase(line, '\r');
    return line;
  }

 private:
  absl::string_view rest_;
  int64_t count_ = 0;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_TEXT_TEXT_LINES_H_
