#ifndef TROUPE_RUNTIME_IO_UTF8_H_
#define TROUPE_RUNTIME_IO_UTF8_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace troupe {

// False, with nothing appended, for a surrogate or a number beyond Unicode.
bool AppendUtf8(uint32_t code, std::string& text);

// Removes the first character of `text`, which must have one. If it is
// malformed, gives nothing and removes the longest start of a valid one, or
// else one byte, as the Unicode standard advises.
std::optional<uint32_t> TakeUtf8(absl::string_view& text);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_UTF8_H_
