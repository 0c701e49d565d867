#include "runtime/io/typed_text.h"

#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <string_view>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "runtime/core/status.h"
#include "runtime/io/utf8.h"

namespace troupe {
namespace {

constexpr std::u32string_view kDoubleQuotes = U"\"“”„";
constexpr std::u32string_view kSingleQuotes = U"'‘’‚";
// Those that web pages and word processors use, and the byte-order mark.
constexpr std::u32string_view kOddSpaces = U"\u00A0\u200B\u202F\u3000\uFEFF";

bool IsAmong(char32_t character, std::u32string_view set) {
  return set.find(character) != std::u32string_view::npos;
}

// No string or comment of protobuf text goes on past its line.
absl::Status AppendPlainLine(absl::string_view line, std::string& text) {
  std::u32string_view closers;  // Of the string that is open, if one is.
  char quote = '\0';
  bool is_escaped = false;
  while (!line.empty() && (!closers.empty() || line.front() != '#')) {
    const char32_t character = TakeUtf8(line).value_or(0);
    if (character == 0)
      return InvalidArgument("this is not UTF-8 text; save the file as UTF-8");
    if (!closers.empty()) {
      if (!is_escaped && IsAmong(character, closers)) closers = {};
      is_escaped = !is_escaped && character == '\\';
      AppendUtf8(closers.empty() ? quote : character, text);
    } else if (IsAmong(character, kDoubleQuotes) ||
               IsAmong(character, kSingleQuotes)) {
      closers =
          IsAmong(character, kDoubleQuotes) ? kDoubleQuotes : kSingleQuotes;
      text += quote = static_cast<char>(closers[0]);
      // Between straight quotes, curly ones are part of the string.
      if (character == closers[0]) closers = closers.substr(0, 1);
    } else if (character < 0x80 || IsAmong(character, kOddSpaces)) {
      text += character < 0x80 ? static_cast<char>(character) : ' ';
    } else {
      std::string shown;
      AppendUtf8(character, shown);
      return InvalidArgument(absl::StrFormat(
          "'%s' (U+%04X) stands outside a string, where only ASCII can; are "
          "the line's quotes all straight, and in pairs?",
          shown, uint32_t{character}));
    }
  }
  if (closers.empty()) return absl::OkStatus();
  return InvalidArgument(
      "a string is not closed; are the line's quotes all straight, and in "
      "pairs?");
}

}  // namespace

bool IsUtf16(absl::string_view bytes) {
  return absl::StartsWith(bytes, "\xFF\xFE") ||
         absl::StartsWith(bytes, "\xFE\xFF");
}

absl::StatusOr<std::string> Utf16ToUtf8(absl::string_view bytes,
                                        const char* encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1)
    return absl::ErrnoToStatus(errno, "cannot read UTF-16; save it as UTF-8");
  const absl::Cleanup close_converter = [converter] { iconv_close(converter); };
  std::string text(bytes.size() / 2 * 3, '\0');
  char* from = const_cast<char*>(bytes.data());
  char* to = text.data();
  size_t left = bytes.size();
  size_t room = text.size();
  iconv(converter, &from, &left, &to, &room);
  if (left > 0) return InvalidArgument("its UTF-16 is cut short or damaged");
  text.resize(text.size() - room);
  return text;
}

bool MayNeedCleaning(absl::string_view bytes) {
  return std::ranges::any_of(bytes, [](unsigned char byte) {
    return byte >= 0x80 || byte == '\r' || byte == '\0';
  });
}

absl::StatusOr<std::string> AsPlainText(absl::string_view bytes,
                                        const std::string& source) {
  absl::StatusOr<std::string> decoded =
      IsUtf16(bytes) ? Utf16ToUtf8(bytes) : std::string(bytes);
  if (!decoded.ok()) return Annotate(decoded.status(), source);
  absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &*decoded);
  std::string text;
  int64_t number = 0;
  for (absl::string_view line : absl::StrSplit(*decoded, '\n')) {
    ++number;
    if (const absl::Status status = AppendPlainLine(line, text); !status.ok())
      return Annotate(status, absl::StrCat(source, ":", number));
    text += '\n';
  }
  text.pop_back();
  return text;
}

std::optional<char> PercentEscapeAt(absl::string_view text) {
  int byte = 0;
  if (text.size() < 3 || text[0] != '%' || !absl::ascii_isxdigit(text[1]) ||
      !absl::ascii_isxdigit(text[2]) ||
      !absl::SimpleHexAtoi(text.substr(1, 2), &byte))
    return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace troupe
