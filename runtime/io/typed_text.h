// Undoing what editors do to protobuf text.
#ifndef TROUPE_RUNTIME_IO_TYPED_TEXT_H_
#define TROUPE_RUNTIME_IO_TYPED_TEXT_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace troupe {

// Whether `bytes` start with UTF-16's byte-order mark.
bool IsUtf16(absl::string_view bytes);

// `encoding` is iconv's name, and needs the byte order if there is no mark.
absl::StatusOr<std::string> Utf16ToUtf8(absl::string_view bytes,
                                        const char* encoding = "UTF-16");

// False if `bytes` are plain text already.
bool MayNeedCleaning(absl::string_view bytes);

// The same lines in UTF-8 and ended by LF, with straight quotes around strings
// and plain spaces between them. Comments go; what is inside a string is kept.
// An error gives `source` and the line.
absl::StatusOr<std::string> AsPlainText(absl::string_view bytes,
                                        const std::string& source);

// The byte that `text` starts with, if that is three characters such as "%2F".
std::optional<char> PercentEscapeAt(absl::string_view text);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_TYPED_TEXT_H_
