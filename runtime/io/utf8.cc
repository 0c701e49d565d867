#include "runtime/io/utf8.h"

namespace troupe {
namespace {

// Whether any number from `least` to `most` is a character that needs so many
// continuation bytes.
bool HoldsCharacter(uint32_t least, uint32_t most, int continuations) {
  constexpr uint32_t kFirst[] = {0, 0x80, 0x800, 0x10000};
  return most >= kFirst[continuations] && least <= 0x10FFFF &&
         (least < 0xD800 || most > 0xDFFF);
}

}  // namespace

bool AppendUtf8(uint32_t code, std::string& text) {
  if (!HoldsCharacter(code, code, 0)) return false;
  constexpr uint32_t kLead[] = {0, 0xC0, 0xE0, 0xF0};
  int continuations = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  text.push_back(
      static_cast<char>(kLead[continuations] | code >> 6 * continuations));
  while (continuations-- > 0)
    text.push_back(
        static_cast<char>(0x80 | (code >> 6 * continuations & 0x3F)));
  return true;
}

std::optional<uint32_t> TakeUtf8(absl::string_view& text) {
  uint32_t code = static_cast<uint8_t>(text.front());
  text.remove_prefix(1);
  if (code < 0x80) return code;
  if (code < 0xC0 || code >= 0xF8) return std::nullopt;
  const int continuations = 1 + (code >= 0xE0) + (code >= 0xF0);
  code &= 0x3F >> continuations;
  for (int shift = 6 * (continuations - 1); shift >= 0; shift -= 6) {
    if (text.empty() || (text.front() & 0xC0) != 0x80) return std::nullopt;
    code = code << 6 | (text.front() & 0x3F);
    if (!HoldsCharacter(code << shift, ((code + 1) << shift) - 1,
                        continuations))
      return std::nullopt;
    text.remove_prefix(1);
  }
  return code;
}

}  // namespace troupe
