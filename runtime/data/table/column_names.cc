#include "runtime/data/table/column_names.h"

#include <algorithm>
#include <clocale>
#include <cwctype>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "runtime/core/near_names.h"
#include "runtime/core/status.h"
#include "runtime/io/utf8.h"

namespace troupe {
namespace {

constexpr std::u32string_view kBlanks =
    U" \t\r\n\u00A0\u200B\u202F\u3000\uFEFF";
constexpr size_t kMostListedNames = 30;
constexpr size_t kMostQuotedBytes = 60;

uint32_t Lowered(uint32_t character) {
  if (character < 0x80) return absl::ascii_tolower(character);
  static const locale_t kUnicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  return kUnicode != nullptr ? towlower_l(character, kUnicode) : character;
}

std::string KeyOf(absl::string_view name, int level) {
  std::string key = level == 0 ? std::string(name) : FoldName(name);
  if (level == 2)
    std::erase_if(key, [](char c) { return c == '_' || c == '-'; });
  return key;
}

}  // namespace

std::string FoldName(absl::string_view name) {
  std::string folded;
  while (!name.empty()) {
    const absl::string_view before = name;
    const std::optional<uint32_t> character = TakeUtf8(name);
    if (!character) {
      folded.append(before.data(), before.size() - name.size());
    } else if (kBlanks.find(*character) == std::u32string_view::npos) {
      AppendUtf8(Lowered(*character), folded);
    }
  }
  return folded;
}

std::string Quoted(absl::string_view text) {
  std::string shown = "'";
  while (!text.empty() && shown.size() <= kMostQuotedBytes) {
    const auto first = static_cast<unsigned char>(text.front());
    const uint32_t character = TakeUtf8(text).value_or(0);
    if (character < ' ' || (character >= 0x7F && character < 0xA0)) {
      absl::StrAppendFormat(&shown, "\\x%02X", first);
    } else {
      AppendUtf8(character, shown);
    }
  }
  return absl::StrCat(shown, text.empty() ? "'" : "...'");
}

bool IsUtf8(absl::string_view text) {
  while (!text.empty()) {
    if (absl::ascii_isascii(text.front())) {
      text.remove_prefix(1);
    } else if (!TakeUtf8(text)) {
      return false;
    }
  }
  return true;
}

std::string CellName(int64_t row_number, absl::string_view column) {
  return absl::StrCat("row ", row_number, ", column ", Quoted(column));
}

ColumnNames::ColumnNames(std::vector<std::string> names)
    : names_(std::move(names)) {
  for (int level = 0; level < kLevels; ++level) {
    for (int place = 0; place < std::ssize(names_); ++place) {
      if (std::string key = KeyOf(names_[place], level); !key.empty())
        places_[level][std::move(key)].push_back(place);
    }
  }
}

const std::vector<int>* ColumnNames::Matches(absl::string_view name) const {
  for (int level = 0; level < kLevels; ++level) {
    const auto found = places_[level].find(KeyOf(name, level));
    if (found != places_[level].end()) return &found->second;
  }
  return nullptr;
}

absl::StatusOr<int> ColumnNames::Find(absl::string_view name) const {
  const std::vector<int>* places = Matches(name);
  if (places == nullptr)
    return NotFound("it has no column ", Quoted(name), "; its columns are ",
                    List(), SuggestNames(name, {names_.begin(), names_.end()}));
  const int first = places->front();
  if (places->size() == 1) return first;
  const int second = (*places)[1];
  return InvalidArgument("the name ", Quoted(name), " is ambiguous: column ",
                         first + 1, " is called ", Quoted(names_[first]),
                         " and column ", second + 1, " ",
                         Quoted(names_[second]), "; rename the duplicate");
}

std::string ColumnNames::List() const {
  std::string list;
  for (size_t i = 0; i < std::min(names_.size(), kMostListedNames); ++i)
    absl::StrAppend(&list, i > 0 ? ", " : "", Quoted(names_[i]));
  if (names_.size() > kMostListedNames)
    absl::StrAppend(&list, " and ", names_.size() - kMostListedNames, " more");
  if (!std::ranges::all_of(names_, IsUtf8))
    list += " (the header is not UTF-8 text; save the file as \"CSV UTF-8\")";
  if (std::ranges::all_of(names_, [](absl::string_view name) {
        double number = 0;
        return absl::SimpleAtod(name, &number);
      }))
    list += " (a table needs a header row that names its columns)";
  return list;
}

}  // namespace troupe
