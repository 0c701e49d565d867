// Protobuf text as a sequence of words, whatever message it holds.
#ifndef TROUPE_RUNTIME_IO_TEXT_TOKENS_H_
#define TROUPE_RUNTIME_IO_TEXT_TOKENS_H_

#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "runtime/io/crc32c.h"

namespace troupe {

// Both take text as AsPlainText gives it, which the parser has accepted.

// Refuses an integer such as 010, which protobuf reads as 8 and a person as 10.
// The error gives `source` and the line.
absl::Status CheckNoOctal(absl::string_view text, const std::string& source);

// Adds what the text says, but not its spaces, comments, separators, kinds of
// quote or escapes. Stored checksums depend on this never changing.
void AddTokens(absl::string_view text, Crc32c& checksum);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_TEXT_TOKENS_H_
